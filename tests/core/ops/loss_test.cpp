#include <algorithm>
#include <array>
#include <cmath>

#include "model/layers/prediction.h"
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

/// Of the first `count` logits of a row.
std::vector<double> log_softmax_of(const Matrix& logits, int64_t row, int64_t count, double temperature) {
  std::vector<double> values(count);
  double total = 0;
  for (int64_t id = 0; id < count; ++id) total += std::exp(values[id] = logits(row, id) / temperature);
  for (double& value : values) value -= std::log(total);
  return values;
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

TEST_P(OpTest, CrossEntropyWeighsEachToken) {
  const Matrix logits = random(4, 37, 3);
  const std::vector<int32_t> labels = {36, 0, -1, 5};
  Matrix weights(1, 4);
  weights.values = {2, -0.25, 7, 0};
  Matrix gradient(4, 37);
  for (const int64_t t : {0, 1, 3}) {
    const std::vector<double> log_q = log_softmax_of(logits, t, 37, 1);
    for (int64_t id = 0; id < 37; ++id)
      gradient(t, id) = 0.5 * weights(0, t) * (std::exp(log_q[id]) - (id == labels[t] ? 1 : 0));
  }
  for (const bool in_one_op : {false, true}) {
    const ops::CrossEntropy op{.shard = {put(logits), put(labels), {0, 37}},
                               .stats = output(4, 3, DType::fp32),
                               .gradient = true,
                               .scale = 0.5F,
                               .computes_stats = in_one_op,
                               .weights = put(weights, DType::fp32)};
    if (!in_one_op) run(ops::LogitStats{op.shard, op.stats});
    run(op);
    EXPECT_TRUE(within(get(op.shard.logits), gradient, tolerance()));
  }
}

TEST_P(OpTest, KlDivergenceOverShards) {
  // In the second, one shard is partly padding and two are all padding.
  for (const auto& [vocabulary, shards, width] : {std::array<int64_t, 3>{37, 1, 37}, {10, 4, 8}, {5003, 2, 2560}}) {
    constexpr int64_t kTokens = 7;
    const float temperature = shards == 1 ? 1.0F : 2.5F;
    const Matrix student = random(kTokens, shards * width, 3);
    Matrix teacher = random(kTokens, shards * width, 2);
    teacher(1, 2) = 512;                                                  // exp of it would overflow
    for (int64_t id = 0; id < teacher.cols; ++id) teacher(2, id) = -128;  // as far from zero as GPT-2's logits
    std::vector<int32_t> labels(kTokens, 3);
    labels[4] = -1;

    Matrix losses(1, kTokens);
    Matrix gradient(kTokens, student.cols);
    for (int64_t t = 0; t < kTokens; ++t) {
      const std::vector<double> log_p = log_softmax_of(teacher, t, vocabulary, temperature);
      const std::vector<double> log_q = log_softmax_of(student, t, vocabulary, temperature);
      for (int64_t id = 0; id < vocabulary && labels[t] >= 0; ++id) {
        losses(0, t) += std::exp(log_p[id]) * (log_p[id] - log_q[id]);
        gradient(t, id) = 0.5 * (std::exp(log_q[id]) - std::exp(log_p[id])) / temperature;
      }
    }

    const Tensor stats = output(shards * kTokens, ops::KlSummary::kFields, DType::fp32);
    std::vector<ops::LogitPair> parts;
    for (int64_t shard = 0; shard < shards; ++shard) {
      const Range ids{std::min(shard * width, vocabulary), std::min((shard + 1) * width, vocabulary)};
      parts.push_back({{put(columns(student, shard * width, width)), put(labels), ids},
                       put(columns(teacher, shard * width, width), dtype(), 8),
                       temperature});
      run(ops::KlStats{parts.back(), stats.slice_rows(shard * kTokens, kTokens)});
    }
    for (int64_t shard = 0; shard < shards; ++shard) {
      for (const bool with_gradient : {false, true}) {
        const ops::KlDivergence op{parts[shard], stats, output(1, kTokens, DType::fp32), with_gradient, 0.5F};
        run(op);
        EXPECT_TRUE(within(get(op.losses), losses, tolerance(DType::fp32)));
        EXPECT_TRUE(within(get(op.logits.teacher), columns(with_gradient ? gradient : teacher, shard * width, width),
                           tolerance()));
        EXPECT_EQ(get(op.logits.student.logits), columns(student, shard * width, width));
      }
    }
  }
}

TEST_P(OpTest, KlDivergenceIsZeroForEqualLogitsAndDoesNotHideNan) {
  const Matrix student = random(3, 40, 3);
  Matrix teacher = student;
  teacher(1, 17) = NAN;
  const ops::LogitPair pair{{put(student), put(std::vector<int32_t>{3, 3, 3}), {0, 40}}, put(teacher), 2};
  const ops::KlDivergence op{pair, output(3, ops::KlSummary::kFields, DType::fp32), output(1, 3, DType::fp32), true};
  run(ops::KlStats{pair, op.stats});
  run(op);
  const Matrix losses = get(op.losses);
  EXPECT_NEAR(losses(0, 0), 0, 1e-6);
  EXPECT_TRUE(std::isnan(losses(0, 1)));
  EXPECT_TRUE(std::isnan(get(pair.teacher)(1, 3)));
}

TEST_P(OpTest, PredictionsOverShards) {
  // In the second, one shard is partly padding and two are all padding.
  for (const auto& [vocabulary, shards, width] : {std::array<int64_t, 3>{37, 1, 37}, {10, 4, 8}, {5003, 2, 2560}}) {
    constexpr int64_t kTokens = 6;
    const auto last = static_cast<int32_t>(vocabulary - 1);
    Matrix logits = random(kTokens, shards * width, 3);
    const std::vector<int32_t> labels = {3, last, 3, last, -1, 0};
    for (const int64_t t : {0, 1}) logits(t, 3) = logits(t, last) = 16;  // a tie, which the lower id wins
    logits(3, last) = 16;
    logits(2, 2) = 16;
    for (int64_t id = 0; id < logits.cols; ++id) logits(5, id) = id < vocabulary ? -128 : 0;

    const Tensor stats = output(shards * kTokens, ops::PredictionSummary::kFields, DType::fp32);
    for (int64_t shard = 0; shard < shards; ++shard) {
      const Range ids{std::min(shard * width, vocabulary), std::min((shard + 1) * width, vocabulary)};
      run(ops::PredictionStats{{put(columns(logits, shard * width, width)), put(labels), ids},
                               stats.slice_rows(shard * kTokens, kTokens)});
    }
    std::vector<ops::PredictionSummary> summaries(stats.rows());
    backend().download(stats, summaries.data());
    const std::vector<Prediction> predictions = join_predictions(summaries, shards, vocabulary);
    for (int64_t t = 0; t < kTokens; ++t) {
      double entropy = 0;
      double mean = 0;
      const std::vector<double> log_p = log_softmax_of(logits, t, vocabulary, 1);
      for (int64_t id = 0; id < vocabulary && labels[t] >= 0; ++id) {
        entropy -= std::exp(log_p[id]) * log_p[id];
        mean += logits(t, id) / static_cast<double>(vocabulary);
      }
      EXPECT_NEAR(predictions[t].entropy, entropy, 1e-5) << t;
      EXPECT_NEAR(predictions[t].mean_logit, mean, 1e-5) << t;
      EXPECT_EQ(predictions[t].is_right, t == 0 || t == 3 || t == 5) << t;
    }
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
