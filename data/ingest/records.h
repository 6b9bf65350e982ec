// Tokenizes records, and finds the responses in instruction examples.
#pragma once

#include "core/error.h"
#include "core/io/json.h"
#include "data/chat/chat_format.h"
#include "data/ingest/chunks.h"
#include "data/ingest/conversation.h"
#include "data/ingest/record_view.h"
#include "data/ingest/special_tokens.h"
#include "data/tokenizer/tokenizer.h"

namespace lockstep {

/// One record as tokens.
struct Record {
  std::vector<int32_t> ids;  ///< empty for an empty text
  /// Where each segment of `ids` ends; see `DocumentKind`. An example's first may be empty. Plain text has no segments.
  std::vector<int64_t> segment_ends;
  bool hides_example = false;  ///< the record was read as text, but has an instruction example's keys too
  bool is_left_out = false;    ///< a loss mark excludes the record from training, so it has no ids
  bool is_a_pair = false;
  Remarks remarks;

  DocumentKind kind() const {
    return is_a_pair ? DocumentKind::pair : segment_ends.empty() ? DocumentKind::text : DocumentKind::example;
  }
};

/// Thrown when a conversation meets a tokenizer without a usable chat template. Skipping the record cannot help.
class NoChatFormat : public InputError {
 public:
  using InputError::InputError;
};

/// Tokenizes records on one thread: text, prompt and completion, conversations, preference pairs, or ready ids.
/// docs/data.md describes them.
class RecordEncoder {
 public:
  /// `tokenizer` and `encoder` must outlive this object.
  RecordEncoder(const Tokenizer& tokenizer, Encoder& encoder, const DocumentFormat& format);

  /// Tokenizes one line of JSONL. A bad record is refused; the caller adds its file and line to the message.
  Record encode(std::string_view line);
  /// Tokenizes a piece of a text file's document.
  Record encode_piece(const TextPiece& piece);

 private:
  void encode_text(std::string_view text, TextPlace place, Record& record);

  void encode_completion(std::string prompt, std::string_view completion, const RecordView& view, Record& record);
  void encode_conversation(const RecordView& view, Record& record);
  /// Sets `record.ids` to the conversation's, and returns its text.
  ChatFormat::Transcript encode_chat(const Conversation& conversation, const ChatFormat& format, Record& record);
  Record encode_pair(const RecordView& view);
  /// Sets `record.segment_ends` for a conversation whose `record.ids` are complete.
  void find_responses(const ChatFormat::Transcript& transcript, const std::vector<bool>& is_learnt, Record& record);
  /// The length of the common prefix of `ids` and the ids of `text` encoded alone.
  int64_t shared_tokens(std::string_view text, std::span<const int32_t> ids);

  const Tokenizer& tokenizer_;
  Encoder& encoder_;
  DocumentFormat format_;
  bool has_template_;
  SpecialTokenFinder special_tokens_;
  std::vector<int32_t> begin_tokens_;
  JsonParser parser_;
};

}  // namespace lockstep
