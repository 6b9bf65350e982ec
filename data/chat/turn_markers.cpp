#include "data/chat/turn_markers.h"

#include "core/error.h"
#include "core/io/utf8.h"
#include "data/chat/operations.h"
#include "data/chat/tool_calls.h"

namespace lockstep {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
// The trial messages, which no template has in its own text.
constexpr const char* kQuestion = "Qzq1";
constexpr const char* kAnswer = "Qzq2";
constexpr const char* kSecondQuestion = "Qzq3";
constexpr const char* kLastAnswer = "Qzq4";
constexpr const char* kToolResult = "Qzq5";
constexpr const char* kToolName = "Qzq6";

/// What follows `from` in `text`, up to `to` or the end. Empty if `from` is not there.
std::string text_between(std::string_view text, std::string_view from, std::string_view to = "\xFF") {
  const size_t begin = text.find(from);
  if (begin == kNowhere) return "";
  text.remove_prefix(begin + from.size());
  return std::string(text.substr(0, text.find(to)));
}

Message trial_call(size_t calls) {
  using jinja::Value;
  const Value function =
      Value::mapping({{"name", Value::string(kToolName)}, {"arguments", Value::mapping({{"a", Value::integer(1)}})}});
  const Value call =
      Value::mapping({{"id", Value::string("abcdefghi")}, {"type", Value::string("function")}, {"function", function}});
  return {"assistant", "", {{"tool_calls", Value::list(jinja::List(calls, call))}}, false};
}

}  // namespace

/// Renders trial conversations, and reads markers off them.
class TurnMarkers::Trials {
 public:
  Trials(Render render, const AddedTokenIds& added_tokens) : render_(render), added_tokens_(added_tokens) {}

  /// The text of the conversation, in a form whose tool calls the template writes if there is one. Empty if the
  /// template takes no form of it.
  std::string text_of(std::vector<Message> messages, bool add_generation_prompt = false) const {
    std::string first;
    for (const Chat& form : forms_of({std::move(messages)})) {
      try {
        std::string text = render_(form, add_generation_prompt);
        if (text.find(kToolName) != kNowhere) return text;
        if (first.empty()) first = std::move(text);
      } catch (const InputError&) {
        continue;
      }
    }
    return first;
  }

  /// What the generation prompt puts after the last of `messages`; nothing if the template has no such prompt.
  std::optional<std::string> prompt_after(const std::vector<Message>& messages) const {
    const std::string prompt = text_of(messages, true);
    if (prompt.empty() || prompt == text_of(messages)) return std::nullopt;
    return text_between(prompt, messages.back().content);
  }

  /// The opening in `text` between the messages `from` and `to`. It is the shortest end of their gap, from an added
  /// token or a line's start on, that `text` does not have earlier. The gap ends where one of `others` differs.
  std::string opening(std::string_view text, std::string_view from, std::string_view to,
                      const std::vector<std::string>& others) const {
    std::string gap = text_between(text, from, to);
    size_t shared = gap.size();
    for (const std::string& other : others)
      shared = std::min<size_t>(shared, std::ranges::mismatch(gap, other).in1 - gap.begin());
    for (size_t at = 0; at < shared; ++at) {
      if (const auto token = token_at(gap, at); token && at + token->text.size() > shared) shared = at;
    }
    gap.resize(utf8::start_of(gap, shared));
    gap.resize(gap.find_last_not_of(" <") + 1);  // a space belongs to the answer's first token, and `<` to a tag

    const size_t start = text.find(from) + from.size();
    const size_t first = std::min(gap.find_first_not_of(' '), gap.size());
    for (size_t at = gap.size(); at-- > first;) {
      const bool may_begin = at == first || gap[at - 1] == '\n' || token_at(gap, at);
      if (may_begin && !jinja::is_blank(gap.substr(at)) && text.find(gap.substr(at)) == start + at)
        return gap.substr(at);
    }
    return "";
  }

  /// The added tokens of `text`, in order.
  std::vector<Closing> tokens_in(std::string_view text) const {
    std::vector<Closing> tokens;
    for (size_t at = 0; at < text.size();) {
      const std::optional<Closing> token = token_at(text, at);
      if (token) tokens.push_back(*token);
      at += token ? token->text.size() : 1;
    }
    return tokens;
  }

 private:
  /// The longest added token that starts there, white space aside.
  std::optional<Closing> token_at(std::string_view text, size_t at) const {
    std::optional<Closing> longest;
    for (auto token = added_tokens_.lower_bound(std::string(1, text[at]));
         token != added_tokens_.end() && token->first[0] == text[at]; ++token) {
      if (text.substr(at).starts_with(token->first) && !jinja::is_blank(token->first))
        longest = {token->first, token->second};
    }
    return longest;
  }

  Render render_;
  const AddedTokenIds& added_tokens_;
};

TurnMarkers::TurnMarkers(Render render, const AddedTokenIds& added_tokens, const std::string& eos_token) {
  const Trials trials(render, added_tokens);
  const Message question{"user", kQuestion};
  const Chat chat{{question, {"assistant", kAnswer}, {"user", kSecondQuestion}, {"assistant", kLastAnswer}}};
  const std::string text = render(chat, false);

  // Whatever some answers have before them and others do not, such as reasoning, is part of the response.
  std::vector<std::string> others = {text_between(text, kSecondQuestion)};
  if (const std::optional<std::string> prompt = trials.prompt_after({question})) others.push_back(*prompt);
  const Message reasons{"assistant", kAnswer, {{"reasoning_content", jinja::Value::string(kToolResult)}}};
  for (const Message& answer : {reasons, trial_call(1)}) {
    const std::string other = text_between(trials.text_of({question, answer}), kQuestion);
    if (other.find(answer.has_content ? kAnswer : kToolName) != kNowhere) others.push_back(other);
  }
  openings_ = {trials.opening(text, kQuestion, kAnswer, others)};
  if (openings_[0].empty()) refuse("nothing in it marks where the assistant's turn begins");

  const std::vector<Closing> middle = trials.tokens_in(text_between(text, kAnswer, kSecondQuestion));
  const std::vector<Closing> last = trials.tokens_in(text_between(text, kLastAnswer));
  if (middle.empty() || last.empty())
    refuse("it does not end the assistant's turn with an added token, so a model could not learn to stop");
  // A turn may end with two tokens, of which the second is the one that stops generation.
  const bool ends_twice =
      middle.size() > 1 && last.size() > 1 && middle[1].text == eos_token && last[1].text == eos_token;
  closings_ = {last[ends_twice ? 1 : 0]};
  if (!ends_twice && middle[0].token != last[0].token) closings_.push_back(middle[0]);

  const std::vector<Response> responses = responses_in(text, chat);
  const auto holds = [&](size_t response, const char* message) {
    return responses[response].bytes.contains(static_cast<int64_t>(text.find(message)));
  };
  if (responses.size() != 2 || !holds(0, kAnswer) || holds(0, kSecondQuestion) || !holds(1, kLastAnswer))
    refuse("the assistant's turns cannot be told from the others in what it writes");
  learn_from_tool_calls(trials);
}

void TurnMarkers::learn_from_tool_calls(const Trials& trials) {
  const Message question{"user", kQuestion};
  const std::string after_call = text_between(trials.text_of({question, trial_call(1)}), kToolName);
  if (!close(after_call, false)) {
    for (const std::string& text : {after_call, text_between(trials.text_of({question, trial_call(2)}), kToolName)}) {
      if (const std::vector<Closing> tokens = trials.tokens_in(text); !tokens.empty())
        call_closings_.push_back(tokens.back());
    }
  }

  std::vector<Message> messages = {
      question,
      trial_call(1),
      {"tool",
       kToolResult,
       {{"tool_call_id", jinja::Value::string("abcdefghi")}, {"name", jinja::Value::string(kToolName)}}}};
  std::vector<std::string> others;
  if (const std::optional<std::string> prompt = trials.prompt_after(messages)) others.push_back(*prompt);
  messages.push_back({"assistant", kLastAnswer});
  const std::string text = trials.text_of(messages);
  const std::string gap = text_between(text, kToolResult, kLastAnswer);
  if (gap.empty() || gap.find(openings_[0]) != kNowhere) return;
  if (std::string opening = trials.opening(text, kToolResult, kLastAnswer, others); !opening.empty())
    openings_.push_back(std::move(opening));
}

std::optional<TurnMarkers::Response> TurnMarkers::close(std::string_view window, bool has_tool_calls) const {
  const bool is_own_kind = has_tool_calls && !call_closings_.empty();
  std::optional<Response> chosen;
  for (const Closing& closing : is_own_kind ? call_closings_ : closings_) {
    // A call's closing may follow each of several calls.
    const size_t at = is_own_kind ? window.rfind(closing.text) : window.find(closing.text);
    const auto end = static_cast<int64_t>(at + closing.text.size());
    if (at != kNowhere && (!chosen || (end > chosen->bytes.end) == is_own_kind)) chosen = {{0, end}, &closing};
  }
  return chosen;
}

std::vector<TurnMarkers::Response> TurnMarkers::responses_in(std::string_view text, const Chat& chat) const {
  std::vector<Range> openings;
  for (const std::string& opening : openings_) {
    for (size_t at = text.find(opening); at != kNowhere; at = text.find(opening, at + opening.size()))
      openings.push_back({static_cast<int64_t>(at), static_cast<int64_t>(at + opening.size())});
  }
  std::ranges::sort(openings, {}, &Range::begin);
  std::vector<const Message*> answers;
  for (const Message& message : chat.messages) {
    if (message.role == "assistant") answers.push_back(&message);
  }

  const auto is_followed_by_an_answer = [&](const Message* message) {
    return message != &chat.messages.back() && (message + 1)->role == "assistant";
  };

  // An opening that no closing follows has no response: Mistral's also ends a last question, and each tool's result.
  std::vector<Response> responses;

  for (size_t i = 0; i < openings.size(); ++i) {
    const int64_t begin = openings[i].end;
    const int64_t end = i + 1 < openings.size() ? std::max(openings[i + 1].begin, begin) : std::ssize(text);
    // gpt-oss writes a message's reasoning and its answer as two turns in a row.
    const bool goes_on = !responses.empty() && responses.back().bytes.end == openings[i].begin &&
                         responses.size() <= answers.size() && !is_followed_by_an_answer(answers[responses.size() - 1]);
    const size_t answer = responses.size() - (goes_on ? 1 : 0);
    const bool calls = answer < answers.size() && answers[answer]->tool_calls().is_true();
    const std::string_view window = text.substr(begin, end - begin);
    std::optional<Response> found = close(window, calls);
    if (!found && calls) found = close(window, false);
    if (!found) continue;
    if (!goes_on) responses.push_back({{begin, begin}});
    responses.back() = {{responses.back().bytes.begin, begin + found->bytes.end}, found->closing};
  }
  return responses;
}

}  // namespace lockstep
