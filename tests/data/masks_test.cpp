#include <nlohmann/json.hpp>

#include "data/batches.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

using Rows = std::vector<std::vector<int32_t>>;

TEST(Masks, AgreeWithMegatronDeepSpeed) {
  const nlohmann::json cases = nlohmann::json::parse(read_bytes(fixture_path("masks.json")))["cases"];
  ASSERT_EQ(cases.size(), 64);
  for (const nlohmann::json& c : cases) {
    SCOPED_TRACE(c.dump());
    const auto tokens = c["tokens"].get<Rows>();
    const auto labels = c["labels"].is_null() ? tokens : c["labels"].get<Rows>();
    Batch batch{.seq_length = std::ssize(tokens[0])};
    for (size_t i = 0; i < tokens.size(); ++i) {
      const bool is_dummy = !c["dummy_sample"].is_null() && c["dummy_sample"][i] != 0;
      append_sample(batch, tokens[i], is_dummy ? std::vector(labels[i].size(), Batch::kNoTarget) : labels[i],
                    {0, c["reset_position_ids"], c["reset_attention_mask"], c["eod_mask_loss"]});
    }
    for (int64_t i = 0; i < batch.size(); ++i) {
      const int64_t row = i / batch.seq_length;
      const int64_t col = i % batch.seq_length;
      EXPECT_EQ(batch.positions[i], c["position_ids"][row][col].get<int>());
      EXPECT_EQ(batch.first_visible[i], c["first_visible"][row][col].get<int>());
      EXPECT_EQ(batch.labels[i], c["loss_mask"][row][col] == 1 ? labels[row][col] : Batch::kNoTarget);
    }
  }
}

TEST(Masks, TheSquaredLengthsFollowTheDocuments) {
  Batch batch{.seq_length = 3};
  append_sample(batch, std::vector{7, 0, 8}, std::vector{0, 8, 9}, {0, false, true, true});
  EXPECT_EQ(sum_of_squared_lengths(batch), 2 * 2 + 1);
  EXPECT_EQ(count_targets(batch), 2);
  append_sample(batch, std::vector{0, 8, 0}, std::vector{8, 0, 9}, {0, false, true, true});
  EXPECT_EQ(batch.document_starts, (std::vector{0, 2, 3, 4, 6}));
}

TEST(Masks, ASlidingWindowCutsWithinDocuments) {
  Batch batch{.seq_length = 6};
  append_text(batch, std::vector{7, 7, 7, 0, 8, 8, 8}, {.eod_token = 0, .reset_attention_mask = true});
  EXPECT_EQ(first_visible_in_window(batch, 2), (std::vector{0, 0, 1, 2, 4, 4}));
  EXPECT_EQ(batch.document_starts, (std::vector{0, 4, 6}));
}

TEST(Batches, DummySamplesFillOnlyTheLastMicrobatch) {
  const std::vector<Batch> batches = make_microbatches({{6, 12}, 2, 2}, 9, {}, [](int64_t place, Batch& batch) {
    const auto first = static_cast<int32_t>(10 * place);
    append_text(batch, std::vector{first, first + 1, first + 2}, {});
  });
  ASSERT_EQ(batches.size(), 2);
  EXPECT_EQ(batches[0].tokens, (std::vector{60, 61, 70, 71}));
  EXPECT_EQ(batches[1].labels, (std::vector{81, 82, -1, -1}));
  EXPECT_EQ(batches[1].first_sequence, 8);
}

}  // namespace
}  // namespace lockstep::test
