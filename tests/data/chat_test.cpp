#include <nlohmann/json.hpp>

#include "data/chat/template.h"
#include "data/dataset/open_corpus.h"
#include "tests/data/text_test.h"

namespace lockstep::test {
namespace {

using jinja::Value;
using Json = nlohmann::json;

std::string render(const std::string& source) {
  const auto message = [](const char* role, const char* content) {
    return Value::mapping({{"role", Value::string(role)}, {"content", Value::string(content)}});
  };
  const Value messages = Value::list({message("user", "Is it raining?"), message("assistant", "No.")});
  return jinja::Template(source).render({{"messages", messages}, {"tools", Value::none()}});
}

std::string messages(std::initializer_list<std::pair<const char*, const char*>> turns) {
  Json list;
  for (const auto& [role, content] : turns) list.push_back({{"role", role}, {"content", content}});
  return list.dump();
}

std::string conversation(std::initializer_list<std::pair<const char*, const char*>> turns) {
  return "{\"messages\": " + messages(turns) + "}\n";
}

TEST(Template, WritesWhatJinjaDoes) {
  for (const Json& test : Json::parse(read_bytes(fixture_path("templates/expected.json")))) {
    EXPECT_EQ(render(test[0]), test[1].get<std::string>()) << test[0];
  }
}

TEST(Template, HasAFixedDate) { EXPECT_EQ(render("{{ strftime_now('%d %b %Y') }}"), "26 Jul 2024"); }

TEST(Template, RefusesTheRestByNameAndLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\n{% call f() %}{% endcall %}", "line 2: the statement 'call' is not supported"},
      {"{% include 'x' %}", "'include'"},
      {"{% break %}", "'break'"},
      {"{% if true %}\n\n{{ messages | random }}{% endif %}", "line 3: the filter 'random' is not supported"},
      {"{{ 'a'.zfill(2) }}", "the method 'zfill'"},
      {"{{ 'a b c'.split(' ', 1, 2) }}", "not with these arguments"},
      {"{{ 1 is callable }}", "the test 'callable'"},
      {"{{ 1 / 2 }}", "the operator '/'"},
      {"{{ 1e5 }}", "no decimal fraction or 32-bit integer"},
      {"{{ 'a' + nothing }}", "an undefined value"},
      {"{% for m in messages %}{{ loop.cycle('a') }}{% endfor %}", "'cycle'"},

      {"{{ raise_exception('no') }}", "rejects the conversation: no"},
      {"{% if true %}", "expected 'endif'"},
      {"{% endfor %}", "closes nothing"},
      {"{{ 'a", "not closed"},
      {"{# a", "not closed"},
  };
  for (const auto& refusal : cases) EXPECT_TRUE(is_refused([&] { render(refusal.first); }, refusal.second));
}

TEST(Template, ItsWorkAndItsDepthAreBounded) {
  const std::string loop = "{% set n = namespace(a='x') %}{% for i in range(1000) %}";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {loop + "{% set n.a = n.a + n.a %}{% endfor %}", "far more work"},
      {loop + repeated("{% for i in range(1000) %}", 4) + repeated("{% endfor %}", 5), "far more work"},
      {loop + "{% set n.a = [n.a] %}{% endfor %}", "64 levels"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "24"},
      {"{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(20) }}",
       "far more work"},
      {loop + "{% set n.a = n.a | tojson %}{% endfor %}", "far more work"},
      {"{{ 'a' * 2000000000 }}", "limited to 65536 bytes"},
      {loop + "{% set n.a = n %}{% endfor %}", "a namespace within"},
      {"{{ 2000000000 * 2000000000 * 2 }}", "32 bits"},
      {"{{ " + repeated("(", 5000), "512 tokens"},
      {repeated("{% if 1 %}", 5000), "64 levels"},
      {repeated("a", 70000), "the limit is 65536"},
  };
  for (const auto& refusal : cases) EXPECT_TRUE(is_refused([&] { render(refusal.first); }, refusal.second));
}

TEST(Conversation, HasApplyChatTemplatesIds) {
  for (const std::string name : {"llama2", "mistral", "llama3", "qwen2", "qwen3"}) {
    const Json expected = Json::parse(read_bytes(fixture_path("tokenizers/" + name + "/expected.json")));
    std::string lines;
    Documents ids;
    for (const Json& example : expected["conversations"]) {
      lines += example.dump() + "\n";
      ids.push_back(example["ids"]);
    }
    EXPECT_EQ(documents_of(*open_records(lines, family(name))), ids) << name;
  }
}

TEST(Conversation, OnlyTheAnswersAndTheirEndsAreResponses) {
  const std::string line = conversation({{"user", "a"}, {"assistant", "b"}, {"user", "c"}, {"assistant", "d"}});
  const auto text = [&](const std::string& name) { return marked(*open_records(line, family(name))); };
  EXPECT_EQ(text("llama2"), "<s> [INST] a [/INST]« b </s>»<s> [INST] c [/INST]« d </s>»");
  EXPECT_EQ(text("mistral"), "<s>[INST] a[/INST]« b</s>»[INST] c[/INST]« d</s>»");
  EXPECT_TRUE(contains(text("llama3"), "assistant<|end_header_id|>\n\n«b<|eot_id|>»<|start_header_id|>user"));
  EXPECT_EQ(text("qwen3"),
            "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n«b<|im_end|>»\n<|im_start|>user\nc<|im_end|>\n"
            "<|im_start|>assistant\n«<think>\n\n</think>\n\nd<|im_end|>»\n");

  const std::string split = "{\"prompt\": " + messages({{"user", "a</s>"}, {"assistant", "b"}, {"user", "c"}}) +
                            ", \"completion\": " + messages({{"assistant", "d"}}) + "}";
  EXPECT_EQ(marked(*open_records(split, family("mistral"))), "<s>[INST] a</s>[/INST] b</s>[INST] c[/INST]« d</s>»");
  const std::string thinks = R"({"tools": [], "messages": [{"role": "user", "content": "a", "tool_calls": null},)"
                             R"( {"role": "assistant", "content": "b", "reasoning_content": "hm", "weight": 1}]})";
  EXPECT_TRUE(contains(marked(*open_records(thinks, family("qwen3"))), "«<think>\nhm\n</think>\n\nb<|im_end|>»"));
}

TEST(Conversation, ALongOneIsNoRunaway) {
  const std::string exchange = R"({"role": "user", "content": "a"}, {"role": "assistant", "content": "b"})";
  const std::string line = "{\"messages\": [" + repeated(exchange + ",", 1500) + exchange + "]}";
  for (const char* name : {"llama2", "mistral", "llama3", "qwen3"})
    EXPECT_EQ(open_records(line, family(name))->documents(), 1);
}

TEST(Conversation, WhatCannotBeRenderedExactlyIsABadRecord) {
  const std::string good = conversation({{"user", "a"}, {"assistant", "b"}});
  const std::vector<std::pair<std::string, std::string>> cases = {
      {conversation({{"user", "a"}}), "there is no message from the assistant"},
      {conversation({{"user", "a"}, {"critic", "b"}}), "message 2: the role 'critic' is none of"},
      {conversation({{"user", "[/INST]"}, {"assistant", "b"}}), "message 1 spells the turn marker [/INST]"},
      {conversation({{"user", "a"}, {"assistant", "</s>"}}), "message 2 spells the turn marker </s>"},
      {conversation({{"assistant", "b"}}), "in the chat template: line 5: it rejects the conversation: user and"},
      {R"({"messages": [{"role": "assistant", "tool_calls": [{}]}]})",
       "message 1: the field 'tool_calls' must be a list of"},

      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})",
       "message 1: its content has a part of the type 'image'"},
      {R"({"messages": [{"role": "user", "content": "", "weight": 2}]})", "message 1: the field 'weight'"},
      {R"({"messages": [{"speaker": "human"}]})", "message 1: the field 'role' is missing"},
      {R"({"messages": "hello"})", "the field 'messages' is string, not an array"},
  };
  const auto tokenizer = family("llama2");
  for (const auto& refusal : cases) {
    EXPECT_TRUE(is_refused([&] { open_records(good + refusal.first, tokenizer); }, "a.jsonl:2: " + refusal.second));
    EXPECT_EQ(open_records(good + refusal.first, tokenizer, true)->counts().bad_records, 1);
  }
}

TEST(Conversation, AnUnknownTemplateIsRefusedOnlyWhenItIsNeeded) {
  const std::string line = conversation({{"user", "a"}, {"assistant", "b"}});
  const std::vector<std::pair<std::shared_ptr<const Tokenizer>, std::string>> cases = {
      {make_tokenizer("bytes"), "'bytes' has none"},
      {family("unusual"), "it has none"},
      {with_template("{% for m in messages %}### {{ m.role }}: {{ m.content }}{% endfor %}"),
       "could not learn to stop"},
      {with_template(read_bytes(fixture_path("templates/llama3.jinja"))),
       "does not end the assistant's turn with an added token"},
      {with_template("{% import 'a' as b %}"), "line 1: the statement 'import'"},
  };
  for (const auto& refusal : cases) {
    EXPECT_EQ(open_records(R"({"text": "a"})", refusal.first)->documents(), 1);
    EXPECT_TRUE(is_refused(
        [&] {
          open_records(R"({"prompt": "a", "completion": "b"})"
                       "\n" +
                           line,
                       refusal.first, true);
        },
        refusal.second));
  }
}

TEST(Completion, FollowsItsPromptAndEndsTheDocument) {
  const auto text = [](const std::string& line, const std::string& name) {
    return marked(*open_records(line, name == "bytes" ? nullptr : family(name)));
  };
  EXPECT_EQ(text(R"({"prompt": "a", "completion": "b"})", "bytes"), "a«b<|endoftext|>»");
  EXPECT_EQ(text(R"({"prompt": "", "completion": "b"})", "bytes"), "«b<|endoftext|>»");
  EXPECT_EQ(text(R"({"prompt": "a", "completion": ""})", "llama2"), "<s> a«</s>»");
  EXPECT_EQ(text(R"({"prompt": "<s>a:", "completion": " b</s>"})", "llama2"), "<s> a:« b</s>»");
  EXPECT_EQ(text(R"({"prompt": "", "completion": "<s>b"})", "llama2"), "<s>« b</s>»");
  EXPECT_EQ(text(R"({"prompt": "a: ", "completion": "the"})", "llama3"), "<|begin_of_text|>a:« the<|end_of_text|>»");
  EXPECT_TRUE(is_refused([&] { text("{\"prompt\": \"a\", \"completion\": \"b\"}\n{\"text\": \"c\"}", "bytes"); },
                         "a.jsonl:1 is an instruction example, but"));
}

}  // namespace
}  // namespace lockstep::test
