#include "data/ingest/documents.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/io/text_reader.h"
#include "core/system/host.h"
#include "data/ingest/chunks.h"
#include "data/ingest/ordered_pool.h"
#include "data/ingest/record_view.h"
#include "data/ingest/records.h"

namespace lockstep {
namespace {

/// A tokenized chunk.
struct EncodedChunk {
  struct Item {
    Record record;
    int64_t line = 0;  ///< 0 in a text file
    bool ends_document = true;
    std::string fault = {};  ///< why the record cannot be used; empty for a good record
  };
  Source source;
  std::vector<Item> items;
};

/// Tokenizes chunks. Each worker thread has its own.
class ChunkEncoder {
 public:
  ChunkEncoder(const Tokenizer& tokenizer, const DocumentFormat& format)
      : skips_(format.skip_bad_records), encoder_(tokenizer.make_encoder()), records_(tokenizer, *encoder_, format) {}

  EncodedChunk encode(const Chunk& chunk) {
    EncodedChunk result{chunk.source};
    for (const TextPiece& piece : chunk.pieces) {
      result.items.push_back(
          {with_context(chunk.source.path, [&] { return records_.encode_piece(piece); }), 0, piece.ends_document});
    }
    std::string_view rest = chunk.lines;
    for (int64_t number = chunk.first_line; !rest.empty(); ++number) {
      std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(rest.size(), line.size() + 1));
      if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);  // byte-order mark of a concatenated file
      if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
      try {
        result.items.push_back({records_.encode(line), number});
      } catch (const NoChatFormat& error) {
        refuse("{}: {}", chunk.source.place_of(number), error.what());
      } catch (const InputError& error) {
        result.items.push_back({.line = number, .fault = std::string(error.what()).append(chunk.advice)});
        if (!skips_) break;
      }
    }
    return result;
  }

 private:
  bool skips_;
  std::unique_ptr<Encoder> encoder_;
  RecordEncoder records_;
};

/// Takes the tokenized chunks in order, feeds the sink, and keeps the DocumentCounts.
class Collector {
 public:
  Collector(DocumentSink& sink, const DocumentFormat& format) : sink_(sink), skips_(format.skip_bad_records) {}

  void add(const EncodedChunk& chunk) {
    for (const EncodedChunk::Item& item : chunk.items) {
      count_remarks(chunk.source, item);
      if (!item.fault.empty()) {
        add_bad_record(chunk.source.place_of(item.line) + ": " + item.fault);
      } else if (item.record.is_left_out) {
        if (first_left_out_.empty()) first_left_out_ = chunk.source.place_of(item.line);
      } else if (item.record.ids.empty()) {
        counts_.empty_documents += static_cast<int64_t>(item.ends_document);
      } else {
        check_kind(chunk.source, item);
        write(item.record);
        if (item.ends_document) sink_.end_document();
      }
    }
  }

  DocumentCounts finish() const {
    if (first_document_.empty() && counts_.bad_records > 0) {
      refuse("none of the records can be used. The first is {}", counts_.first_bad_record);
    }
    if (first_document_.empty() && !first_left_out_.empty()) {
      refuse("every record is marked as not to be learnt, by a field such as 'label' or 'train'. The first is {}",
             first_left_out_);
    }
    return counts_;
  }

 private:
  void count_remarks(const Source& source, const EncodedChunk::Item& item) {
    const std::vector<Remark>& remarks = item.record.remarks.all();
    const bool is_counted = is_open_document_counted_;
    is_open_document_counted_ = !item.ends_document && (is_counted || !remarks.empty());
    if (is_counted) return;
    for (const Remark& remark : remarks) {
      RemarkCount& count = count_for(remark, counts_.remarks);
      if (count.documents++ == 0) count.first_place = source.place_of(item.line);
    }
  }

  void add_bad_record(const std::string& message) {
    if (!skips_) refuse("{}", message);
    if (counts_.bad_records++ == 0) counts_.first_bad_record = message;
  }

  void check_kind(const Source& source, const EncodedChunk::Item& item) {
    if (first_document_.empty()) {
      first_document_ = source.place_of(item.line);
      counts_.kind = item.record.kind();
    }
    if (item.record.kind() == counts_.kind) return;
    std::array places = {std::pair(item.record.kind(), source.place_of(item.line)),
                         std::pair(counts_.kind, first_document_)};
    std::ranges::sort(places, std::greater());
    refuse("{} is {}, but {} is {}; a dataset holds one kind, so keep them apart", places[0].second,
           name_of(places[0].first), places[1].second, name_of(places[1].first));
  }

  void write(const Record& record) {
    counts_.hidden_examples += static_cast<int64_t>(record.hides_example);
    if (record.segment_ends.empty()) sink_.append(record.ids);
    for (size_t i = 0; i < record.segment_ends.size(); ++i) {
      const Range segment{i == 0 ? 0 : record.segment_ends[i - 1], record.segment_ends[i]};
      sink_.append(std::span(record.ids).subspan(segment.begin, segment.size()));
      sink_.end_sequence();
      if (i % 2 == 1) counts_.response_tokens += segment.size();
    }
  }

  DocumentSink& sink_;
  bool skips_;
  DocumentCounts counts_;
  std::string first_document_;  ///< the file and line of the first usable document
  std::string first_left_out_;
  bool is_open_document_counted_ = false;  ///< an earlier piece of the current document had remarks
};

}  // namespace

std::string_view name_of(DocumentKind kind) {
  return kind == DocumentKind::text   ? "plain text"
         : kind == DocumentKind::pair ? "a preference pair"
                                      : "an instruction example";
}

std::string unescape_separator(std::string_view typed) {
  constexpr std::string_view kLetters = "nrt\\";
  constexpr std::string_view kMeanings = "\n\r\t\\";
  std::string text;
  LineEnds line_ends;
  for (size_t i = 0; i < typed.size(); ++i) {
    const size_t escape = typed[i] == '\\' && i + 1 < typed.size() ? kLetters.find(typed[i + 1]) : std::string::npos;
    line_ends.append(text, escape == std::string::npos ? typed.substr(i, 1) : kMeanings.substr(escape, 1));
    if (escape != std::string::npos) ++i;
  }
  return text;
}

DocumentCounts tokenize_files(std::span<const std::filesystem::path> paths, const DocumentFormat& format,
                              const Tokenizer& tokenizer, int threads, DocumentSink& sink,
                              FunctionRef<void(const ReadProgress&)> report) {
  check_renames(format);
  Collector collector(sink, format);
  std::vector<std::unique_ptr<ChunkEncoder>> encoders(threads);
  OrderedPool<EncodedChunk> pool(threads, [&](const EncodedChunk& chunk) { collector.add(chunk); });
  const auto deliver = [&](Chunk chunk) {
    pool.add(OrderedPool<EncodedChunk>::Task([&, work = std::move(chunk)](int thread) {
      if (!encoders[thread]) encoders[thread] = std::make_unique<ChunkEncoder>(tokenizer, format);
      return encoders[thread]->encode(work);
    }));
  };
  ChunkReader reader(format, tokenizer, deliver, report);
  int64_t record_files = 0;
  try {
    for (const std::filesystem::path& path : paths) record_files += reader.read(path) ? 1 : 0;
  } catch (const InputError&) {
    pool.finish();  // so that an error in an earlier chunk is reported first, with any number of threads
    throw;
  }
  pool.finish();
  DocumentCounts counts = collector.finish();
  counts.record_files = record_files;
  counts.text_files = std::ssize(paths) - record_files;
  return counts;
}

int tokenizing_threads() {
  return std::max(1, std::min(static_cast<int>(allowed_cores().size()), usable_core_count()));
}

}  // namespace lockstep
