// Tokenizes files of text or of records into documents.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "core/function_ref.h"
#include "data/ingest/file_format.h"
#include "data/ingest/remarks.h"
#include "data/ingest/renames.h"
#include "data/tokenizer/tokenizer.h"

namespace lockstep {

/// Versions of the reading rules, by which files become tokens. Checkpoints store the version. A fix that changes any
/// file's tokens needs a new version, and the old rules stay for the runs that began with them. Version 1 matches a
/// separator literally, keeps blank documents, recognises JSONL only by the file's name, and ignores loss marks and the
/// field `system`. Versions 1 and 2 take only plain conversations, and learn a response's start even if the generation
/// prompt gives it.
inline constexpr int kFirstReading = 1;
inline constexpr int kCurrentReading = 3;

/// What a dataset's documents are. An example's segments alternate: context, response, context and so on. A pair has
/// four: the prompt, the chosen completion, the prompt again, and the rejected completion.
enum class DocumentKind : std::uint8_t { text, example, pair };

/// "plain text", "an instruction example" or "a preference pair".
std::string_view name_of(DocumentKind kind);
/// "document", "example" or "pair", for counts.
inline const char* noun_for(DocumentKind kind) {
  return kind == DocumentKind::text ? "document" : kind == DocumentKind::pair ? "pair" : "example";
}

/// Which records are read as preference pairs. Published ones often have a conversation for instruction tuning too.
enum class Pairs : std::uint8_t { none, those_with_no_other_shape, all };

struct DocumentFormat {
  std::string separator;          ///< ends a document in a text file, and is dropped; empty: the file is one document
  std::string text_key;           ///< a record's field that holds the document
  bool skip_bad_records = false;  ///< count a record that cannot be used, instead of refusing the file
  FileFormat file_format = FileFormat::detect;  ///< `detect` goes by each file's name, then by its first bytes
  int reading = kCurrentReading;                ///< the version of the reading rules
  Renames columns = {};                         ///< those renamed to `role` or `content` are a message's fields
  Renames roles = {};
  Pairs pairs = Pairs::those_with_no_other_shape;
};

/// Receives documents a piece at a time, so that none has to fit in memory.
class DocumentSink {
 public:
  virtual ~DocumentSink() = default;
  virtual void append(std::span<const int32_t> ids) = 0;
  /// Called after each segment of an instruction example or a preference pair.
  virtual void end_sequence() = 0;
  virtual void end_document() = 0;
};

/// How much has been read so far.
struct ReadProgress {
  int64_t file_bytes = 0;
  int64_t text_bytes = 0;  ///< after decompression
};

struct DocumentCounts {
  DocumentKind kind = DocumentKind::text;
  int64_t response_tokens = 0;
  int64_t empty_documents = 0;  ///< they are skipped
  int64_t hidden_examples = 0;  ///< records that were read as text, but have an example's keys too
  int64_t bad_records = 0;
  std::string first_bad_record;  ///< the file, line and error of the first bad record
  int64_t text_files = 0;
  int64_t record_files = 0;
  RemarkCounts remarks;
  std::vector<std::filesystem::path> passed_over;  ///< these two are as in `InputFiles`
  std::vector<std::filesystem::path> held_out;
};

/// Turns \n, \t and \\ into those characters, because a separator is hard to type on a command line otherwise.
/// Its line ends become LF, as the files' do.
std::string unescape_separator(std::string_view typed);

/// Tokenizes the files, and feeds their documents to `sink`, in order and on the calling thread. `threads` affects only
/// the speed. Refuses a mix of documents of several kinds, and input in which every record is bad.
DocumentCounts tokenize_files(std::span<const std::filesystem::path> paths, const DocumentFormat& format,
                              const Tokenizer& tokenizer, int threads, DocumentSink& sink,
                              FunctionRef<void(const ReadProgress&)> report);

/// The default number of tokenizing threads: one for each core that this process may use.
int tokenizing_threads();

}  // namespace lockstep
