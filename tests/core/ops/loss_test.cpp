#include <algorithm>
#include <array>
#include <cmath>

#include "tests/core/ops/op_test.h"

namespace lockstep::test {
namespace {

Matrix columns(const Matrix& matrix, int64_t first, int64_t count) {
  Matrix part(matrix.rows, count);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t col = 0; col < count; ++col) part(row, col) = matrix(row, first + col);
  }
  return part;
}

TEST_P(OpTest, CrossEntropyOverShards) {
  // In the second, one shard is partly padding and two are all padding.
  for (const auto& [vocabulary, shards, width] : {std::array<int64_t, 3>{37, 1, 37}, {10, 4, 8}, {5003, 2, 2560}}) {
    constexpr int64_t kTokens = 21;
    Matrix logits = random(kTokens, shards * width, 3);
    logits(1, 2) = 512;  // exp of it would overflow
    std::vector<int32_t> labels = random_ids(kTokens, {0, vocabulary});
    labels[4] = -1;

    double loss = 100;
    Matrix gradient(kTokens, logits.cols);
    for (int64_t t = 0; t < kTokens; ++t) {
      if (labels[t] < 0) continue;
      double total = 0;
      for (int64_t id = 0; id < vocabulary; ++id) total += std::exp(logits(t, id));
      loss += std::log(total) - logits(t, labels[t]);
      for (int64_t id = 0; id < vocabulary; ++id) gradient(t, id) = 0.5 * std::exp(logits(t, id)) / total;
      gradient(t, labels[t]) -= 0.5;
    }

    const Tensor stats = output(shards * kTokens, 3, DType::fp32);
    std::vector<ops::LogitShard> parts;
    for (int64_t shard = 0; shard < shards; ++shard) {
      const Range ids{std::min(shard * width, vocabulary), std::min((shard + 1) * width, vocabulary)};
      parts.push_back({put(columns(logits, shard * width, width)), put(labels), ids});
      run(ops::LogitStats{parts.back(), stats.slice_rows(shard * kTokens, kTokens)});
    }
    for (int64_t shard = 0; shard < shards; ++shard) {
      for (const bool with_gradient : {false, true}) {
        const Tensor sum = put(Matrix(1, 1, 100), DType::fp64);
        run(ops::CrossEntropy{parts[shard], stats, sum, with_gradient, 0.5F});
        EXPECT_TRUE(within(get(sum)(0, 0), loss, tolerance(DType::fp32)));
        EXPECT_TRUE(within(get(parts[shard].logits), columns(with_gradient ? gradient : logits, shard * width, width),
                           tolerance()));
      }
    }
  }
}

TEST_P(OpTest, CrossEntropyAddsTheZLossAndItsGradient) {
  constexpr int64_t kTokens = 6;
  constexpr int64_t kWidth = 37;
  const Matrix logits = random(kTokens, 2 * kWidth, 3);
  std::vector<int32_t> labels = random_ids(kTokens, {0, logits.cols});
  labels[4] = -1;
  Matrix z_losses(1, kTokens);
  double z_sum = 100;
  Matrix gradient(kTokens, logits.cols);
  for (int64_t t = 0; t < kTokens; ++t) {
    if (labels[t] < 0) continue;
    double total = 0;
    for (int64_t id = 0; id < logits.cols; ++id) total += std::exp(logits(t, id));
    z_sum += z_losses(0, t) = std::pow(std::log(total), 2);
    for (int64_t id = 0; id < logits.cols; ++id)
      gradient(t, id) = 0.5 * std::exp(logits(t, id)) / total * (1 + 2 * 0.125 * std::log(total));
    gradient(t, labels[t]) -= 0.5;
  }
  for (const int64_t shards : {1, 2}) {
    const int64_t width = logits.cols / shards;
    const Tensor stats = output(shards * kTokens, 3, DType::fp32);
    ops::LogitShard shard;
    for (int64_t i = 0; i < shards; ++i) {
      shard = {put(columns(logits, i * width, width)), put(labels), {i * width, (i + 1) * width}};
      run(ops::LogitStats{shard, stats.slice_rows(i * kTokens, kTokens)});
    }
    const ops::CrossEntropy op{shard,
                               stats,
                               put(Matrix(1, 1), DType::fp64),
                               true,
                               0.5F,
                               shards == 1,
                               output(1, kTokens, DType::fp32),
                               0.125F,
                               put(Matrix(1, 1, 100), DType::fp64),
                               output(1, kTokens, DType::fp32)};
    run(op);
    EXPECT_TRUE(within(get(op.z_sum)(0, 0), z_sum, tolerance(DType::fp32)));
    EXPECT_TRUE(within(get(op.z_losses), z_losses, tolerance(DType::fp32)));
    EXPECT_TRUE(within(get(shard.logits), columns(gradient, shard.vocabulary.begin, width), tolerance()));
  }
}

TEST_P(OpTest, ALoneShardsCrossEntropyEqualsTheTwoOps) {
  // On a GPU the first row takes one warp, the second several, and the third the largest block.
  for (const auto& [vocabulary, width] : {std::pair(37, 37), {5003, 5120}, {33001, 33008}}) {
    constexpr int64_t kTokens = 5;
    const Matrix logits = random(kTokens, width, 3);
    const std::vector<int32_t> labels = {0, vocabulary - 1, -1, vocabulary / 2, 9};
    double loss = 0;
    for (int64_t t = 0; t < kTokens; ++t) {
      double total = 0;
      for (int64_t id = 0; id < vocabulary; ++id) total += std::exp(logits(t, id));
      if (labels[t] >= 0) loss += std::log(total) - logits(t, labels[t]);
    }
    for (const bool with_gradient : {false, true}) {
      const auto results = [&](bool in_one_op) {
        const ops::LogitShard shard{put(logits), put(labels), {0, vocabulary}};
        const Tensor stats = output(kTokens, 3, DType::fp32);
        const Tensor sum = put(Matrix(1, 1), DType::fp64);
        if (!in_one_op) run(ops::LogitStats{shard, stats});
        run(ops::CrossEntropy{shard, stats, sum, with_gradient, 0.5F, in_one_op});
        EXPECT_TRUE(within(get(sum)(0, 0), loss, tolerance(DType::fp32)));
        return std::array{get_bits<uint16_t>(shard.logits), get_bits<uint16_t>(stats), get_bits<uint16_t>(sum)};
      };
      EXPECT_TRUE(results(true) == results(false)) << vocabulary;
    }
  }
}

TEST_P(OpTest, EmbeddingGradientsOfSkewedTokensAreRightAndRepeat) {
  constexpr int64_t kTokens = 1500;
  constexpr int64_t kWidth = 261;
  constexpr Range kHeld{2, 22};
  // Each id is two thirds as frequent as the one before. The commonest lies outside the shard.
  std::vector<int32_t> ids = random_ids(kTokens, {1, 100000});
  for (int32_t& id : ids) id = 1 + static_cast<int32_t>(std::log(1e5 / id) / std::log(1.5));
  // A GPU takes an id to be frequent from 128 tokens on.
  std::ranges::replace(ids, 20, 19);
  std::ranges::replace(ids, 21, 19);
  std::fill_n(ids.begin(), 127, 20);
  std::fill_n(ids.end() - 128, 128, 21);

  const Matrix d_out = random(kTokens, kWidth);
  const Matrix before = random(kHeld.size(), kWidth);
  Matrix expected = before;
  for (int64_t t = 0; t < kTokens; ++t) {
    for (int64_t col = 0; col < kWidth && kHeld.contains(ids[t]); ++col)
      expected(ids[t] - kHeld.begin, col) += d_out(t, col);
  }
  const auto gradients = [&] {
    const Tensor d_table = put(before, DType::fp32);
    run(ops::EmbedBackward{put(ids), put(d_out), d_table, kHeld.begin});
    return get(d_table);
  };
  const Matrix first = gradients();
  EXPECT_TRUE(within(first, expected, tolerance(DType::fp32)));
  EXPECT_EQ(gradients(), first);
}

TEST_P(OpTest, ARowPastTwoToThe31ElementsEqualsTheSameRowAlone) {
  constexpr int64_t kStride = (int64_t{1} << 30) + 64;
  if (backend().available_bytes() < 4 * kStride * size_of(dtype())) GTEST_SKIP() << "too little memory";
  const Buffer huge = backend().allocate({"test"}, dtype(), 3, kStride);  // of which three short ranges are touched
  const Tensor values = put(random(3, 40));
  const auto last_gradients = [&](const Tensor& logits) {
    const ops::LogitShard shard{logits, put(std::vector<int32_t>{1, 2, 3}), {0, 40}};
    const Tensor stats = output(3, 3, DType::fp32);
    run(ops::Convert{values, logits});
    run(ops::LogitStats{shard, stats});
    run(ops::CrossEntropy{shard, stats, put(Matrix(1, 1), DType::fp64), true});
    return download_floats(backend(), logits.slice_rows(2, 1));
  };
  EXPECT_EQ(last_gradients(huge.slice_cols(0, 40)), last_gradients(output(3, 40)));
}

TEST_P(OpTest, CrossEntropyDoesNotHideNan) {
  Matrix logits = random(1, 40);
  logits(0, 17) = NAN;
  const ops::LogitShard shard{put(logits), put(std::vector<int32_t>{3}), {0, 40}};
  const Tensor stats = output(1, 3, DType::fp32);
  const Tensor sum = put(Matrix(1, 1), DType::fp64);
  run(ops::LogitStats{shard, stats});
  run(ops::CrossEntropy{shard, stats, sum, true});
  EXPECT_TRUE(std::isnan(get(sum)(0, 0)));
  EXPECT_TRUE(std::isnan(get(shard.logits)(0, 3)));
}

}  // namespace
}  // namespace lockstep::test
