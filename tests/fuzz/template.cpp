// The input is a chat template, a zero byte, and a message.
#include "core/error.h"
#include "core/io/utf8.h"
#include "data/chat/chat_format.h"
#include "tests/fuzz/fuzz.h"

namespace lockstep::test {

void fuzz(std::string_view input) {
  const std::string_view source = next_part(input);
  if (utf8::valid_length(source) < source.size()) return;  // read_settings refuses it
  const ChatFormat format(source, {{"bos_token", "<s>"}, {"eos_token", "</s>"}},
                          {{"</s>", 0}, {"<|im_end|>", 1}, {"<|eot_id|>", 2}});
  const std::string text(input);
  const Chat chat{{{"system", text}, {"user", text}, {"assistant", text}}};
  format.prompt(chat);
  ChatFormat::Transcript transcript = format.transcript(chat);
  format.drop_prompted_starts(chat, transcript);
  require(utf8::valid_length(transcript.text) == transcript.text.size(), "it wrote broken UTF-8");
  const auto& [bytes, closing] = transcript.responses.at(0);
  require(transcript.text.substr(bytes.begin, bytes.size()).ends_with(closing->text), "no marker");
}

}  // namespace lockstep::test
