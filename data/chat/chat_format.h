#pragma once

#include <map>

#include "data/chat/template.h"
#include "data/chat/turn_markers.h"

namespace lockstep {

/// A chat template with its turn markers, so that the assistant's responses can be located in the rendered text for the
/// loss mask. The text is the same as transformers' `apply_chat_template` gives. Thread-safe.
class ChatFormat {
 public:
  struct Transcript {
    std::string text;
    std::vector<TurnMarkers::Response> responses;  ///< one for each assistant message
  };

  /// `named_tokens` are variables such as `bos_token`. A template whose turns cannot be found is refused.
  ChatFormat(std::string_view source, const std::map<std::string, std::string>& named_tokens,
             const AddedTokenIds& added_tokens);

  /// The tokens that close an answer. `end_of_turn` is the one that closes the last.
  const std::vector<TurnMarkers::Closing>& closings() const { return markers_.closings(); }
  int32_t end_of_turn() const { return closings().front().token; }
  /// Whether the template writes messages of the role "developer".
  bool knows_developers() const { return knows_developers_; }
  /// Whether the template's source names a field at all.
  bool mentions(std::string_view field) const { return source_.find(field) != std::string::npos; }

  /// Renders the conversation with the generation prompt, which opens the assistant's next turn.
  std::string prompt(const Chat& chat) const { return render(chat, true); }
  /// Renders the conversation for training. Refuses it if its responses cannot be located, as when a message contains a
  /// turn marker, or if the template leaves its tool calls out.
  Transcript transcript(const Chat& chat) const;
  /// Takes from the start of each response what the generation prompt would have given the model, such as `<think>`.
  void drop_prompted_starts(const Chat& chat, Transcript& transcript) const;

 private:
  std::string render(const Chat& chat, bool add_generation_prompt) const;
  /// Renders a conversation that has tool calls, in the first of their forms that suits the template.
  std::string render_with_calls(const Chat& chat) const;
  void refuse_spelt_markers(const Chat& chat) const;
  bool writes_developers() const;

  std::string source_;
  jinja::Template template_;
  jinja::Fields named_tokens_;
  TurnMarkers markers_;
  bool knows_developers_;
};

}  // namespace lockstep
