// The shapes that records come in.
#include "tests/data/text_test.h"

namespace lockstep::test {
namespace {

std::string marked_record(const std::string& line, const DocumentFormat& format = {"", "text"}) {
  const TemporaryFolder folder;
  return marked(*open_corpus(folder.write("a.jsonl", line), format, with_tools()));
}

TEST(Shapes, OfOneExchangeGiveTheSameExample) {
  const std::string expected =
      "<|im_start|>system\ns<|im_end|>\n<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n«a<|im_end|>»\n";
  for (
      const char* line : {
          R"({"system": "s", "conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]})",
          R"({"system": "s", "conversations": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]})",
          R"({"system": "s", "instruction": "q", "input": "", "output": "a"})",
          R"({"system": "s", "messages": [{"role": "user", "content": [{"type": "text", "text": "q"}]},)"
          R"( {"role": "assistant", "content": ["a"], "weight": 1}]})",
          R"({"system": "s", "messages": "[{\"role\": \"user\", \"content\": \"q\"},)"
          R"( {\"role\": \"assistant\", \"content\": \"a\"}]"})",
      }) {
    EXPECT_EQ(marked_record(line), expected) << line;
  }
  const DocumentFormat renamed{.text_key = "text",
                               .columns = {{"dialog", "messages"}, {"who", "role"}, {"said", "content"}},
                               .roles = {{"customer", "user"}, {"agent", "assistant"}}};
  EXPECT_EQ(
      marked_record(R"({"system": "s", "dialog": [{"who": "customer", "said": "q"}, {"who": "agent", "said": "a"}]})",
                    renamed),
      expected);
}

TEST(Shapes, OfAToolCallGiveTheSameExample) {
  const std::string expected =
      "<|im_start|>system\nYour tools:\n{\"name\": \"f\"}<|im_end|>\n<|im_start|>user\nq<|im_end|>\n"
      "<|im_start|>assistant\n«<tool_call>{\"name\": \"f\", \"arguments\": {\"x\": 1.5}}</tool_call><|im_end|>»\n"
      "<|im_start|>tool\nr<|im_end|>\n<|im_start|>assistant\n«a<|im_end|>»\n";
  const auto with_call = [](const std::string& call) {
    return R"({"tools": [{"type": "function", "function": {"name": "f"}}], "messages": [{"role": "user", "content": "q"}, )" +
           call + R"(, {"role": "tool", "content": "r"}, {"role": "assistant", "content": "a"}]})";
  };
  for (
      const char* call : {
          R"({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1.5}}}]})",
          R"({"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": "{\"x\":1.5}"}}]})",
          R"({"role": "assistant", "content": "", "function_call": {"name": "f", "arguments": {"x": 1.5}}})",
          R"({"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": 1.5}}"})",
      }) {
    EXPECT_EQ(marked_record(with_call(call)), expected) << call;
  }
}

TEST(Shapes, ATemplateGetsTheRecordsOptionsAndKeepsWhatItsPromptGives) {
  const auto tokenizer = with_template(
      "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ lead if m.role == 'assistant' }}{{ m.content }}<|im_end|>"
      "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{{ lead }}{% endif %}");
  const std::string chat = R"("messages": [{"role": "developer", "content": "d"}, {"role": "user", "content": "q"},)"
                           R"( {"role": "assistant", "content": "a"}]})";
  EXPECT_EQ(
      marked(*open_records(R"({"chat_template_kwargs": {"lead": "<think>"}, )" + chat, tokenizer)),
      "<|im_start|>developer\nd<|im_end|><|im_start|>user\nq<|im_end|><|im_start|>assistant\n<think>«a<|im_end|>»");
}

TEST(Shapes, ReadyIdsKeepTheirLabels) {
  const auto text = [](const std::string& line) { return marked(*open_records(line, nullptr)); };
  EXPECT_EQ(text(R"({"input_ids": [97, 98, 99, 100, 101], "labels": [97, -100, 99, -100, 101]})"), "ab«c»d«e»");
  EXPECT_EQ(text(R"({"input_ids": [97, 98, 0], "labels": [-100, 98, 0], "attention_mask": [1, 1, 0]})"), "a«b»");
  EXPECT_TRUE(is_refused([&] { text(R"({"input_ids": [97, 98], "labels": [98, -100]})"); }, "labels are not shifted"));
  EXPECT_TRUE(is_refused([&] { text(R"({"input_ids": [97, 300]})"); }, "a.jsonl:1: it has the id 300"));
  EXPECT_TRUE(is_refused([&] { text(R"({"input_ids": [97, 98], "labels": [97]})"); }, "has 1 items"));
}

TEST(Shapes, ARecordOfNoneIsToldWhatWouldDo) {
  const auto read = [] { marked_record(R"({"question": "q", "answer": "a"})"); };
  for (const char* part : {"a.jsonl:1", "question", "messages", "data.columns"}) EXPECT_TRUE(is_refused(read, part));
}

}  // namespace
}  // namespace lockstep::test
