// Preference pairs, from records to samples.
#include "data/pair_sampler.h"
#include "tests/data/text_test.h"

namespace lockstep::test {
namespace {

std::unique_ptr<Corpus> open_pairs(const std::string& lines, Pairs pairs = Pairs::all,
                                   std::shared_ptr<const Tokenizer> tokenizer = with_tools()) {
  const TemporaryFolder folder;
  return open_corpus(folder.write("a.jsonl", lines), {.text_key = "text", .pairs = pairs}, std::move(tokenizer));
}

/// Q, A and B stand for three messages.
std::string with_messages(std::string_view record) {
  std::string line;
  for (const char letter : record) {
    line += letter == 'Q'   ? R"({"role": "user", "content": "q"})"
            : letter == 'A' ? R"({"role": "assistant", "content": "a"})"
            : letter == 'B' ? R"({"role": "assistant", "content": "b"})"
                            : std::string(1, letter);
  }
  return line;
}

TEST(Pairs, EveryShapeOfAChatGivesTheSamePair) {
  const std::string prompt = "<|im_start|>system\ns<|im_end|>\n<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n";
  const std::string expected = prompt + "«a<|im_end|>\n»" + prompt + "«b<|im_end|>\n»";
  for (const char* record : {
           R"({"system": "s", "prompt": [Q], "chosen": [A], "rejected": [B]})",
           R"({"system": "s", "chosen": [Q, A], "rejected": [Q, B]})",
           R"({"system": "s", "prompt": null, "chosen": [Q, A], "rejected": [Q, B]})",
           R"({"system": "s", "prompt": "q", "chosen": [Q, A], "rejected": [Q, B], "messages": [Q, A]})",
           R"({"system": "s", "prompt": "q", "chosen": [A], "rejected": [B]})",
           R"({"system": "s", "prompt": [Q], "chosen": "a", "rejected": "b"})",
           R"({"system": "s", "conversations": [{"from": "human", "value": "q"}], "chosen": A, "rejected": B})",
           R"({"system": "s", "question": "q", "chosen": "a", "rejected": "b"})",
           R"({"system": "s", "instruction": "q", "input": "", "chosen": "a", "rejected": "b"})",
           R"({"system": "s", "input": "q", "chosen": "a", "rejected": "b"})",
       }) {
    const std::unique_ptr<Corpus> corpus = open_pairs(with_messages(record));
    EXPECT_EQ(marked(*corpus), expected) << record;
    EXPECT_EQ(corpus->kind(), DocumentKind::pair);
    for (const auto& [remark, count] : corpus->counts().remarks) EXPECT_EQ(remark.subject, "messages") << record;
  }
}

TEST(Pairs, TextsGetTheEndTokenAndWithoutAPromptTheirCommonBeginning) {
  const auto text_of = [](const std::string& line) {
    std::string text = marked(*open_pairs(line, Pairs::all, make_tokenizer("bytes")));
    const std::string end = make_tokenizer("bytes")->spelling(256);
    for (size_t at = 0; (at = text.find(end)) != std::string::npos;) text.replace(at, end.size(), "$");
    return text;
  };
  EXPECT_EQ(text_of(R"({"prompt": "It is", "chosen": " blue", "rejected": " black"})"), "It is« blue$»It is« black$»");
  EXPECT_EQ(text_of(R"({"chosen": "It is red", "rejected": "It is blue"})"), "It is« red$»It is« blue$»");
  EXPECT_EQ(text_of(R"({"chosen": "caf\u00e9", "rejected": "caf\u00e8"})"), "caf«é$»caf«è$»");
  EXPECT_EQ(text_of(R"({"prompt": "", "chosen": "ab", "rejected": "cd"})"), "a«b$»c«d$»");
}

TEST(Pairs, OneThatTeachesNothingIsRefusedWithItsLineAndCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"prompt": "q", "chosen": "", "rejected": "b"})", "its side 'chosen' is empty"},
      {R"({"prompt": "q", "chosen": "a", "rejected": " \n"})", "its side 'rejected' is empty"},
      {R"({"prompt": [Q], "chosen": [A], "rejected": []})", "its side 'rejected' is empty"},
      {R"({"prompt": [Q], "chosen": [{"role": "assistant", "content": ""}], "rejected": [B]})",
       "its side 'chosen' is empty"},
      {R"({"chosen": [Q, A], "rejected": [Q]})", "its side 'rejected' is empty"},
      {R"({"prompt": "q", "chosen": "a", "rejected": null})", "its side 'rejected' is missing"},
      {R"({"prompt": "q", "chosen": "a", "rejected": "a"})", "its two sides are identical"},
      {R"({"chosen": [Q, A], "rejected": [Q, A]})", "its two sides are identical"},
      {R"({"prompt": [Q], "chosen": [A], "rejected": [{"role": "assistant", "content": "a", "id": "7"}]})",
       "the same tokens"},
      {R"({"query": "q", "chosen": "a", "rejected": "b"})", "no field 'prompt'"},
      {R"({"chosen": "he said: no", "rejected": "he said: "})", "its side 'rejected' is empty"},
      {R"({"chosen": [A], "rejected": [B]})", "no field 'prompt'"},
      {R"({"messages": [Q, A], "chosen": "a", "rejected": "b"})", "'messages' cannot be one"},
      {R"({"prompt": [Q], "chosen": [A], "rejected": [{"role": "assistant", "content": "b", "weight": 0}]})",
       "scored as a whole"},
      {R"({"messages": [Q, A]})", "it is not a preference pair"}};
  const std::string good = with_messages(R"({"prompt": [Q], "chosen": [A], "rejected": [B]})") + "\n";
  for (const auto& [record, cause] : cases) {
    const auto open = [&, bad = with_messages(record)] { open_pairs(good + bad); };
    EXPECT_TRUE(is_refused(open, cause)) << record;
    EXPECT_TRUE(is_refused(open, "a.jsonl:2: ")) << record;
  }
}

TEST(Pairs, ARecordWithAnotherShapeTooIsAPairOnlyOnRequest) {
  const std::string pair = with_messages(R"({"chosen": [Q, A], "rejected": [Q, B]})");
  const std::string both = with_messages(R"({"chosen": [Q, A], "rejected": [Q, B], "messages": [Q, A]})");
  EXPECT_EQ(open_pairs(pair, Pairs::those_with_no_other_shape)->kind(), DocumentKind::pair);
  for (const Pairs rule : {Pairs::none, Pairs::those_with_no_other_shape})
    EXPECT_EQ(open_pairs(both, rule)->kind(), DocumentKind::example);
  EXPECT_TRUE(is_refused([&] { open_pairs(pair, Pairs::none); }, "needs training.objective=dpo"));
  EXPECT_TRUE(is_refused([&] { open_pairs(both + "\n" + pair, Pairs::those_with_no_other_shape); },
                         "is a preference pair, but"));
}

TEST(Pairs, TheSamplerPadsLabelsAndTruncates) {
  const std::unique_ptr<Corpus> corpus = open_pairs(R"({"prompt": "pq", "chosen": "a", "rejected": "bc"}
{"prompt": "pq", "chosen": "abcdef", "rejected": "abx"}
{"prompt": "pq", "chosen": "abcdef", "rejected": "abcx"}
{"prompt": "pqrst", "chosen": "a", "rejected": "b"})",
                                                    Pairs::all, make_tokenizer("bytes"));
  const CorpusPart all{corpus.get(), {0, corpus->tokens()}};
  PairSampler whole(all, 5, 257, {}, {});
  ASSERT_EQ(whole.samples_per_epoch(), 1);
  EXPECT_EQ(whole.too_long().longest, 9);
  Batch batch{.seq_length = 5};
  whole.append_to(batch, 7, {});
  EXPECT_EQ(batch.tokens, (std::vector<int32_t>{'p', 'q', 'a', 0, 0, 'p', 'q', 'b', 'c', 0}));
  EXPECT_EQ(batch.labels, (std::vector<int32_t>{-1, 'a', 256, -1, -1, -1, 'b', 'c', 256, -1}));
  EXPECT_EQ(batch.lengths, (std::vector<int32_t>{3, 4}));

  // The last two do not differ within five tokens.
  PairSampler cutting(all, 5, 257, {}, {.truncates = true});
  EXPECT_EQ(std::pair(cutting.too_long().count, cutting.too_long().truncated), (std::pair<int64_t, int64_t>(3, 1)));
  for (const int64_t first : {0, 2}) EXPECT_EQ(cutting.identity_of(first) + cutting.identity_of(first + 1), 1);
  batch = {.seq_length = 5};
  cutting.append_to(batch, cutting.identity_of(0) == 1 ? 0 : 1, {});
  EXPECT_EQ(batch.labels, (std::vector<int32_t>{-1, 'a', 'b', 'c', -1, -1, 'a', 'b', 'x', -1}));
}

TEST(Pairs, APreparedDatasetOfFormat3IsItsRecords) {
  const std::unique_ptr<Corpus> stored = open_corpus(fixture_path("preferences/pairs"), {});
  const std::unique_ptr<Corpus> direct = open_corpus(fixture_path("preferences/pairs.jsonl"), {.text_key = "text"});
  EXPECT_EQ(stored->kind(), DocumentKind::pair);
  EXPECT_EQ(marked(*stored), marked(*direct));
  EXPECT_EQ(stored->checksum([] {}), direct->checksum([] {}));
}

}  // namespace
}  // namespace lockstep::test
