// No text or record is misread in silence.
#include <fmt/core.h>

#include <random>

#include "data/ingest/input_files.h"
#include "tests/data/text_test.h"

namespace lockstep::test {
namespace {

using Kind = Remark::Kind;
using Texts = std::vector<std::string>;
using Counts = std::map<std::pair<Kind, std::string>, int64_t>;

Counts remarks_of(const Corpus& corpus) {
  Counts counts;
  for (const auto& [remark, seen] : corpus.counts().remarks) counts[{remark.kind, remark.subject}] = seen.documents;
  return counts;
}

/// The documents of a file that is read as bytes.
Texts texts_in(const std::string& name, const std::string& contents, const DocumentFormat& format) {
  const TemporaryFolder folder;
  Texts texts;
  for (const auto& ids : documents_of(*open_corpus(folder.write(name, contents), format)))
    texts.emplace_back(ids.begin(), ids.end() - 1);
  return texts;
}

/// Two exchanges, with more fields for the record, its first question and its first answer.
std::string exchanges(const std::string& of_record, const std::string& of_question, const std::string& of_answer) {
  return fmt::format(
      R"({{{} "messages": [{{{} "role": "user", "content": "a"}}, {{{} "role": "assistant", "content": "b"}},)"
      R"( {{"role": "user", "content": "c"}}, {{"role": "assistant", "content": "d"}}]}})"
      "\n",
      of_record, of_question, of_answer);
}

TEST(Separator, MatchesLinesThatEndInSpacesAndLeavesNoBlankDocument) {
  EXPECT_EQ(texts_in("a", "\na\n \t\n  b\n\n\nc\n\n\n \n", {"\n\n"}), (Texts{"a", "  b", "c"}));
  EXPECT_EQ(texts_in("a", "a\n\nb\n", {"\n\n"}), (Texts{"a", "b\n"}));
  EXPECT_EQ(texts_in("a", "a \n  \nb", {"\n"}), (Texts{"a ", "b"}));
  EXPECT_EQ(texts_in("a", "a\n% \nb\n%\n\n", {"\n%\n"}), (Texts{"a", "b"}));
  EXPECT_EQ(texts_in("a", "a\n%\nb\n%", {"\n%\n"}), (Texts{"a", "b"}));
  EXPECT_EQ(texts_in("a", "\n a\n", {}), (Texts{"\n a\n"}));
}

TEST(Separator, FindsTheSameParagraphsWhereverTheBlocksEnd) {
  std::mt19937 random(1);
  Texts paragraphs;
  std::string file;
  while (file.size() < 2'000'000) {
    file += paragraphs.emplace_back(fmt::format(" {}\nend ", random())) + "\n";
    for (size_t lines = 1 + random() % 3; lines > 0; --lines) file += std::string(random() % 1000, ' ') + "\n";
  }
  EXPECT_TRUE(texts_in("a", file, {"\n\n"}) == paragraphs);
}

TEST(FileFormat, JsonlIsKnownByItsFirstBytesUnderAnyName) {
  const std::string lines = "\n{ \"text\": \"a\"}\n{\"text\": \"b\"}\n";
  for (const char* name : {"shard-000", "x.jl", "x.jsonl.txt"})
    EXPECT_EQ(texts_in(name, lines, {"", "text"}), (Texts{"a", "b"}));
  EXPECT_EQ(texts_in("x.jsonl", lines, {.file_format = FileFormat::text}), Texts{lines});
  for (const char* prose : {"{a} is a set", "[1] a note", "{"}) EXPECT_EQ(texts_in("x", prose, {}), Texts{prose});
  EXPECT_TRUE(is_refused([&] { texts_in("x.jsonl.txt", "# header" + lines, {"", "text"}); }, "x.jsonl.txt:1"));
  for (const char* json : {"{}\n{\"text\": \"a\"}", "[\n {\"text\": \"a\"}\n] and prose", "{\n \"text\": \"a\"\n}",
                           "{\"text\": \"a\"}\nprose"})
    EXPECT_TRUE(is_refused([&] { texts_in("x.txt", json, {"", "text"}); }, "--format text` reads it as text"));
}

TEST(InputFolder, OneWithSeveralSplitsIsRefused) {
  const auto list = [](const Texts& names) {
    const TemporaryFolder folder;
    for (const std::string& name : names) folder.write("test/" + name, "");
    return list_input_files(std::array{folder.path("test")});
  };
  for (const Texts& names :
       {Texts{"c4-train.00000.json.gz", "c4-validation.00000.json.gz"},
        Texts{"train/a.txt", "train/b.txt", "Test/a.txt"}, Texts{"split=train/a.jsonl", "split=test/a.jsonl"},
        Texts{"train/dev.jsonl", "validation/dev.jsonl"}, Texts{"x_train1.jsonl", "dev.jsonl", "b.txt"}})
    EXPECT_TRUE(is_refused([&] { list(names); }, "holds several splits"));
  EXPECT_TRUE(list({"valid-0.jsonl", "valid-1.jsonl"}).held_out.empty());
  EXPECT_TRUE(list({"contest.txt", "trains.txt"}).held_out.empty());
  EXPECT_EQ(list({"a.txt", "b.txt", "c.txt", "night-train.txt", "turing-test.txt"}).held_out.size(), 1);
  EXPECT_EQ(list_input_files(Texts{"dev/train.txt", "dev/more.txt", "dev/val.txt"}).held_out.size(), 1);
}

TEST(LossMarks, AnAnswerThatIsMarkedIsOnlyContext) {
  const auto tokenizer = family("mistral");
  const auto read = [&](const std::string& mark) { return open_records(exchanges("", "", mark + ","), tokenizer); };
  for (const char* mark : {R"("train": false)", R"("training": false)", R"("loss": false)", R"("loss_weight": 0.0)",
                           R"("weight": 0)", R"("loss_mask": 0)", R"("masked": true)", R"("train": "False")",
                           R"("weight": "0")", R"("label": false)", R"("train": true, "weight": 0)"})
    EXPECT_EQ(marked(*read(mark)), "<s>[INST] a[/INST] b</s>[INST] c[/INST]« d</s>»") << mark;
  for (const char* mark : {R"("train": true)", R"("weight": 1.0)", R"("masked": false)", R"("loss": null)"})
    EXPECT_EQ(marked(*read(mark)), "<s>[INST] a[/INST]« b</s>»[INST] c[/INST]« d</s>»") << mark;
  for (const char* mark :
       {R"("loss_weight": 0.5)", R"("train": "no")", R"("loss_mask": [0, 1])", R"("train_detail": [{}])"})
    EXPECT_TRUE(is_refused([&] { read(mark); }, "a.jsonl:1: message 2: the field"));
  EXPECT_EQ(remarks_of(*open_records(exchanges("", R"("train": true,)", R"("loss": 0,)"), tokenizer)),
            (Counts{{{Kind::marked_context, "train"}, 1}, {{Kind::masked_answer, "loss"}, 1}}));
}

TEST(LossMarks, ARecordWithNothingToLearnIsLeftOutAndCounted) {
  const auto tokenizer = family("mistral");
  const std::string unwanted =
      exchanges(R"("id": 1, "label": false,)", "", "") +
      R"({"prompt": "a", "completion": "b", "label": false})"
      "\n" +
      R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "weight": 0}]})"
      "\n";
  const auto corpus =
      open_records(unwanted + exchanges(R"("label": true,)", "", "") + exchanges(R"("label": 0,)", "", ""), tokenizer);
  EXPECT_EQ(std::pair(corpus->documents(), corpus->empty_documents()), (std::pair<int64_t, int64_t>(2, 0)));
  EXPECT_EQ(remarks_of(*corpus), (Counts{{{Kind::unlearnt_record, "label"}, 2},
                                         {{Kind::unlearnt_record, "weight"}, 1},
                                         {{Kind::ignored_field, "label"}, 1}}));
  EXPECT_TRUE(is_refused([&] { open_records(unwanted, tokenizer); }, "every record is marked as not to be learnt"));
}

TEST(RecordFields, TheSystemPromptIsUsed) {
  const auto tokenizer = family("qwen2");
  const std::string turns = R"({"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})";
  const std::string own = R"("messages": [{"role": "system", "content": "Be brief."}, )" + turns;
  const Documents expected = documents_of(*open_records("{" + own, tokenizer));
  for (const std::string& line :
       {R"({"system": "Be brief.", "messages": [)" + turns, R"({"system": "Be brief.", )" + own,
        R"({"system": "", "system_prompt": "Be brief.", "prompt": [], "completion": [)" + turns}) {
    const auto corpus = open_records(line, tokenizer);
    EXPECT_EQ(documents_of(*corpus), expected) << line;
    EXPECT_EQ(remarks_of(*corpus), Counts()) << line;
  }
  EXPECT_EQ(remarks_of(*open_records(R"({"system": "Ramble.", )" + own, tokenizer)),
            (Counts{{{Kind::ignored_field, "system"}, 1}}));
  const auto with_system = [](const std::string& prompt) {
    return marked(*open_records(R"({"system": "s", "completion": "b", "prompt": ")" + prompt + "\"}", nullptr));
  };
  EXPECT_EQ(with_system("is s so?"), "s\n\nis s so?«b<|endoftext|>»");
  EXPECT_EQ(with_system("<a>s<b>"), "<a>s<b>«b<|endoftext|>»");
}

TEST(RecordFields, WhatTheTemplateLeavesOutIsCounted) {
  const std::string thinks =
      R"({"messages": [{"role": "user", "content": " a "}, {"role": "assistant", "content": "so b", "reasoning_content": "so"}]})"
      "\n";
  const std::string tagged =
      R"({"role": "user", "content": "a"}, {"role": "assistant", "content": "<think>hm</think>b"})";
  const std::string earlier = exchanges("", R"("images": ["x.png"],)", R"("reasoning_content": "so",)");
  const std::string once = R"({"messages": [)" + tagged + "]}\n";
  const std::string twice = R"({"messages": [)" + tagged + ", " + tagged + "]}\n";
  EXPECT_EQ(remarks_of(*open_records(thinks + once, family("qwen3"))), Counts());
  EXPECT_EQ(remarks_of(*open_records(thinks + thinks + once + twice, family("llama2"))),
            (Counts{{{Kind::omitted_field, "reasoning_content"}, 2}}));
  EXPECT_EQ(remarks_of(*open_records(earlier + twice, family("qwen3"))),
            (Counts{{{Kind::omitted_field, "images"}, 1},
                    {{Kind::omitted_field, "reasoning_content"}, 1},
                    {{Kind::omitted_content, "assistant"}, 1}}));
}

TEST(RecordFields, EveryFieldThatIsNotReadIsNamedUpToALimit) {
  EXPECT_EQ(remarks_of(*open_records(
                R"({"text": "a", "url": "b", "weight": 0.5, "rejected": "c", "images": [], "id": null})", nullptr)),
            (Counts{{{Kind::unread_field, "url"}, 1},
                    {{Kind::ignored_field, "weight"}, 1},
                    {{Kind::ignored_field, "rejected"}, 1}}));
  std::string lines;
  for (int i = 0; i < 100; ++i) lines += fmt::format("{{\"text\": \"a\", \"field{}\": 1}}\n", i);
  EXPECT_EQ(remarks_of(*open_records(lines, nullptr)).at({Kind::unread_field, "…"}), 100 - kMostRemarks);
}

TEST(SpecialTokens, TextThatSpellsOneIsCounted) {
  const auto tokenizer = family("llama2");
  const auto spelled = [&](const std::string& lines) { return remarks_of(*open_records(lines, tokenizer)); };
  const Counts one = {{{Kind::special_token, "</s>"}, 1}};
  EXPECT_EQ(spelled("{\"text\": \"<s>a  b\"}\n{\"text\": \"a</s>b</s>\"}"), one);
  EXPECT_EQ(
      spelled("{\"prompt\": \"a</s>\", \"completion\": \"b</s>\"}\n{\"prompt\": \"a\", \"completion\": \"b</s>c\"}"),
      one);
  EXPECT_EQ(spelled(exchanges("", "", "") +
                    R"({"messages": [{"role": "user", "content": "</s>"}, {"role": "assistant", "content": "b"}]})"),
            one);
  const TemporaryFolder folder;
  EXPECT_EQ(remarks_of(*open_corpus(folder.write("a.txt", repeated("a cat</s> ", 40000)), {}, tokenizer)), one);
  EXPECT_EQ(remarks_of(*open_records(R"({"text": "<|endoftext|>"})", nullptr)), Counts());
}

TEST(FirstReading, GivesTheTokensThatStoredRunsKnow) {
  const TemporaryFolder folder;
  const std::string lines =
      exchanges(R"("system": "s", "label": false,)", "", R"("train": false, "train_detail": [{}],)") +
      exchanges("", "", R"("weight": 0,)") + exchanges("", "", R"("loss_weight": 0.5,)");
  const DocumentFormat format{.text_key = "text", .skip_bad_records = true, .reading = kFirstReading};
  const auto corpus = open_corpus(folder.write("a.jsonl", lines), format, family("mistral"));
  EXPECT_EQ(marked(*corpus), repeated("<s>[INST] a[/INST]« b</s>»[INST] c[/INST]« d</s>»", 2));
  EXPECT_EQ(texts_in("a", "a\n \nb\n\n\nc\n\n\n", {.separator = "\n\n", .reading = kFirstReading}),
            (Texts{"a\n \nb", "\nc", "\n"}));
}

}  // namespace
}  // namespace lockstep::test
