#pragma once

#include <map>
#include <optional>

#include "core/function_ref.h"
#include "core/integer.h"
#include "data/chat/chat.h"

namespace lockstep {

/// A tokenizer's added tokens, by their text.
using AddedTokenIds = std::map<std::string, int32_t>;

/// The text by which a chat template opens and closes the assistant's turns. It is learnt from the template itself, by
/// rendering trial conversations whose messages can be found again.
///
/// An opening is the end of what stands before every answer, the generation prompt's included. A closing is the added
/// token that follows an answer. Some templates open otherwise after a tool's result, or close otherwise at the end of
/// the conversation or after a tool call.
class TurnMarkers {
 public:
  struct Closing {
    std::string text;
    int32_t token = 0;
  };
  struct Response {
    Range bytes;  ///< after the opening, through the closing
    const Closing* closing = nullptr;
  };
  /// Renders a conversation, with the generation prompt or without.
  using Render = FunctionRef<std::string(const Chat&, bool)>;

  /// Refuses a template in which the turns cannot be told apart, or do not end with an added token.
  TurnMarkers(Render render, const AddedTokenIds& added_tokens, const std::string& eos_token);

  const std::vector<std::string>& openings() const { return openings_; }
  /// The first ends a conversation's last answer.
  const std::vector<Closing>& closings() const { return closings_; }

  /// The responses in a rendered conversation. If all is well there is one for each of its assistant messages.
  std::vector<Response> responses_in(std::string_view text, const Chat& chat) const;

 private:
  class Trials;

  void learn_from_tool_calls(const Trials& trials);
  /// The closing that ends a response whose turn lies in `window`; its `bytes` count from the window's start.
  std::optional<Response> close(std::string_view window, bool has_tool_calls) const;

  std::vector<std::string> openings_;
  std::vector<Closing> closings_;
  std::vector<Closing> call_closings_;  ///< empty if tool calls end as answers do
};

}  // namespace lockstep
