// Cuts input files into chunks that threads can tokenize independently. The cuts depend only on the files, never on the
// number of threads.
#pragma once

#include <functional>

#include "core/io/text_reader.h"
#include "data/ingest/documents.h"
#include "data/ingest/separator.h"

namespace lockstep {

/// All or part of a text file's document.
struct TextPiece {
  std::string text;
  TextPlace place = TextPlace::start;
  bool ends_document = true;
};

/// The file that a chunk comes from.
struct Source {
  std::string path;
  FileFormat format = FileFormat::text;

  /// For a message: the file, with the line, item or row of a record. Those count from 1; 0 stands for none.
  std::string place_of(int64_t record) const;
};

/// One unit of tokenizing work from one file: either `pieces` of a text file, or records as `lines`.
struct Chunk {
  Source source;
  std::vector<TextPiece> pieces;
  std::string lines;  ///< whole lines of JSONL, whatever the file's format
  int64_t first_line = 1;
  std::string_view advice = {};  ///< appended to the error message about a bad line
};

/// Whether ChunkReader would read records from the file. It may read the file's beginning, so this is not for a pipe.
bool holds_records(const std::filesystem::path& path, const DocumentFormat& format);

class ChunkReader {
 public:
  /// `deliver` gets the chunks in order, and `report` is called after each block that is read.
  ChunkReader(const DocumentFormat& format, const Tokenizer& tokenizer, std::function<void(Chunk)> deliver,
              std::function<void(const ReadProgress&)> report);

  /// Delivers all of the file's chunks. Returns whether it held records, and not text.
  bool read(const std::filesystem::path& path);

 private:
  void for_each_block(FunctionRef<void(std::string_view block, int64_t first_line)> visit);
  void read_json(std::string_view advice);
  void read_table(FileFormat format);
  void read_text();
  void extend_document(std::string_view text);
  void add_piece(size_t length, bool ends_document);
  void flush();

  DocumentFormat format_;
  Separator separator_;
  bool needs_utf8_;
  std::unique_ptr<Encoder> encoder_;
  std::function<void(Chunk)> deliver_;
  std::function<void(const ReadProgress&)> report_;
  ReadProgress progress_;

  std::string path_;
  std::unique_ptr<TextReader> reader_;
  std::string first_block_;  ///< read ahead, to detect the format
  std::vector<TextPiece> pieces_;
  int64_t bytes_in_pieces_ = 0;
  std::string open_text_;  ///< the current document's text that is in no piece yet
  TextPlace open_place_ = TextPlace::start;
  int64_t size_when_uncut_ = 0;  ///< the size of `open_text_` at the last search that found no cut
};

}  // namespace lockstep
