// Reads the prompt and the two sides of a preference pair, in TRL's shapes. docs/preferences.md describes them.
#pragma once

#include <array>

#include "data/ingest/conversation.h"

namespace lockstep {

/// Whether the record has a field 'chosen' or 'rejected'.
bool has_sides(const RecordView& record);
void require_both_sides(const RecordView& record);
/// Whether the pair goes through the chat template, as it does if any part of it is made of messages, or it has a
/// question in place of a prompt.
bool is_a_pair_of_chats(const RecordView& record);
/// The data's names for the fields that a pair is made of.
std::vector<std::string_view> keys_of_pair(const RecordView& record);

/// Refuses a pair from which nothing can be learnt.
[[noreturn]] void refuse_pair(std::string_view reason);

// In both of these the chosen side comes first. A record without a prompt has the sides' common beginning for one.

struct TextPair {
  std::string_view prompt;
  std::array<std::string_view, 2> sides;  ///< without the prompt
};
TextPair read_text_pair(const RecordView& record);

struct ChatPair {
  Chat prompt;
  std::array<Conversation, 2> sides;  ///< with the prompt
};
ChatPair read_chat_pair(const RecordView& record, const DocumentFormat& format, const ChatFormat& chat_format,
                        Remarks& remarks);

}  // namespace lockstep
