// Reads the chat messages of a record, and decides which of them the loss covers.
#pragma once

#include "data/chat/chat_format.h"
#include "data/ingest/record_view.h"
#include "data/ingest/remarks.h"

namespace lockstep {

struct Conversation {
  Chat chat;
  std::vector<bool> is_learnt;    ///< for each assistant message, whether the loss covers it
  bool has_added_system = false;  ///< the first message was made from the record's `system` or `system_prompt` field
  /// Of a pair's side: how many of the messages are the record's prompt; 0 if the side holds its own.
  int64_t prompt_messages = 0;
};

/// The field that has a record's whole conversation; null if none does.
inline JsonValue messages_of(const RecordView& record) {
  return record.first_of({"messages", "conversations", "conversation"});
}

/// Reads a conversation in any of its shapes: one list of messages, a `prompt` and a `completion` that are lists, or
/// Alpaca's fields. docs/data.md describes them.
Conversation read_conversation(const RecordView& record, const DocumentFormat& format, const ChatFormat& chat_format,
                               Remarks& remarks);

/// Reads one side of a preference pair, after the record's prompt. `side` is a list of messages, one message, or the
/// text of an answer.
Conversation read_side(const RecordView& record, const JsonValue& side, const DocumentFormat& format,
                       const ChatFormat& chat_format, Remarks& remarks);

/// What a pair without a prompt asks: Orca's `question`, or Alpaca's `instruction` and `input`. Empty if it has none.
std::string question_of(const RecordView& record);

}  // namespace lockstep
