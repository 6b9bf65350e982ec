#include "data/blend.h"

#include <map>
#include <numeric>
#include <random>

#include "data/dataset/open_corpus.h"
#include "data/example_sampler.h"
#include "data/history.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

TEST(Blend, JumpingToASampleEqualsWalkingThere) {
  std::mt19937 random(1);
  for (int draw = 0; draw < 30; ++draw) {
    std::vector<double> weights(1 + random() % 6, 1);
    for (size_t i = 1; i < weights.size(); ++i)
      weights[i] = static_cast<double>(random() % 5) * (draw % 2 == 0 ? 1 : 0.013);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    const Blend blend(weights);
    std::vector<int64_t> counts(weights.size());
    for (int64_t sample = 0; sample < 400; ++sample) {
      ASSERT_EQ(blend.counts(sample), counts);
      for (size_t i = 0; i < weights.size(); ++i)
        ASSERT_NEAR(counts[i], sample * weights[i] / total, weights[i] == 0 ? 0 : 0.5 + weights.size() / 2.0);
      ++counts[blend.next(counts)];
    }
  }
}

TEST(Blend, KeepsItsOrderAndReachesFarSamples) {
  const DataSegment segment{1, 8, 16, 0, {{{}, 3, 100}, {{}, 1, 0}}};
  std::string order;
  for (const auto& [source, number] : segment.samples_of(1))
    order += std::string(1, "ab"[source]) + std::to_string(number) + ' ';
  EXPECT_EQ(order, "a100 a101 b0 a102 a103 a104 b1 a105 ");
  EXPECT_EQ(Blend({3, 1}).counts(int64_t{4} << 40), (std::vector{int64_t{3} << 40, int64_t{1} << 40}));
}

TEST(Packing, EveryExampleComesOnceAnEpochWholeAndAlone) {
  const TemporaryFolder folder;
  std::string records;
  std::map<std::string, int> expected;
  for (int i = 0; i < 60; ++i) {
    const std::string prompt = std::to_string(i) + "?";
    const std::string completion(1 + i * 7 % 41, static_cast<char>('a' + i % 26));
    records += R"({"prompt": ")" + prompt;
    records += R"(", "completion": ")" + completion + "\"}\n";
    if (prompt.size() + completion.size() <= 40) ++expected[prompt + completion];
  }
  const auto corpus = open_corpus(folder.write("a.jsonl", records), {.text_key = "text"});
  ExampleSampler sampler({corpus.get(), {0, corpus->tokens()}}, 40, 257, {5}, {});
  EXPECT_EQ(sampler.too_long().count, 60 - std::ssize(expected));
  EXPECT_GT(sampler.fill(), 0.95);

  std::vector<std::vector<int32_t>> epochs;
  for (int64_t epoch = 0; epoch < 2; ++epoch) {
    Batch batch{.seq_length = 40};
    for (int64_t i = 0; i < sampler.samples_per_epoch(); ++i)
      sampler.append_to(batch, epoch * sampler.samples_per_epoch() + i, {.eod_token = 256, .has_examples = true});
    std::map<std::string, int> seen;
    for (size_t i = 0; i + 1 < batch.document_starts.size(); ++i) {
      const Range place{batch.document_starts[i], batch.document_starts[i + 1]};
      const std::string text(batch.tokens.begin() + place.begin, batch.tokens.begin() + place.end);
      const bool is_padding = batch.tokens[place.begin] == 256;
      if (!is_padding) ++seen[text];
      for (int64_t t = place.begin; t < place.end; ++t) {
        const bool predicts_a_response = !is_padding && static_cast<size_t>(t - place.begin) >= text.find('?');
        EXPECT_EQ(batch.labels[t], !predicts_a_response ? Batch::kNoTarget
                                   : t + 1 < place.end  ? batch.tokens[t + 1]
                                                        : 256);
        EXPECT_EQ(batch.positions[t], t - place.begin);
        EXPECT_EQ(batch.first_visible[t], place.begin % 40);
      }
    }
    EXPECT_EQ(seen, expected);
    epochs.push_back(batch.tokens);
  }
  EXPECT_NE(epochs[0], epochs[1]);
}

}  // namespace
}  // namespace lockstep::test
