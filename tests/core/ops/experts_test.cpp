// The ops of a mixture of experts, and the two that its families add to attention.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/core/ops/op_test.h"

namespace lockstep::test {
namespace {

using ops::ScoreFunction;

std::vector<double> row_of(const Matrix& matrix, int64_t row) {
  return {matrix.values.begin() + row * matrix.cols, matrix.values.begin() + (row + 1) * matrix.cols};
}

double sum_of(const std::vector<double>& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

/// The indices of the `count` largest values; of equal ones, the lower first.
std::vector<int32_t> largest(const std::vector<double>& values, int64_t count) {
  std::vector<int32_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int32_t i) { return std::pair(-values[i], i); });
  order.resize(count);
  return order;
}

std::vector<double> scores_of(const ops::RoutingRule& rule, std::vector<double> logits) {
  const bool is_softmax = rule.scores == ScoreFunction::softmax;
  for (double& value : logits) value = is_softmax ? std::exp(value) : 1 / (1 + std::exp(-value));
  const double total = is_softmax ? sum_of(logits) : 1;
  for (double& value : logits) value /= total;
  return logits;
}

std::vector<int32_t> choices_of(const ops::RoutingRule& rule, std::vector<double> keys, int64_t count) {
  const int64_t size = std::ssize(keys) / rule.groups;
  std::vector<double> of_groups;
  for (int64_t group = 0; group < rule.groups; ++group) {
    const std::vector<double> own(keys.begin() + group * size, keys.begin() + (group + 1) * size);
    of_groups.push_back(own[largest(own, 2)[0]] + own[largest(own, 2)[1]]);
  }
  const std::vector<int32_t> kept = largest(of_groups, rule.chosen_groups);
  for (int64_t e = 0; e < std::ssize(keys); ++e) {
    if (std::ranges::count(kept, e / size) == 0) keys[e] = -INFINITY;
  }
  return largest(keys, count);
}

std::vector<double> weights_of(const ops::RoutingRule& rule, const std::vector<double>& scores,
                               std::span<const int32_t> experts) {
  std::vector<double> weights;
  for (const int32_t expert : experts) weights.push_back(scores[expert]);
  const double total = rule.renormalizes ? sum_of(weights) : 1;
  for (double& weight : weights) weight *= rule.scale / total;
  return weights;
}

constexpr int64_t kRoutedTokens = 37;
constexpr int64_t kExperts = 12;
constexpr int64_t kChosen = 3;
constexpr std::array<ops::RoutingRule, 4> kRules = {
    {{}, {.renormalizes = false}, {ScoreFunction::sigmoid, true, 2.5F, 4, 2}, {ScoreFunction::sigmoid, false}}};

TEST_P(OpTest, ExpertsAreRoutedByEachRule) {
  for (const ops::RoutingRule& rule : kRules) {
    const Matrix logits = random(kRoutedTokens, kExperts);
    const Matrix bias = rule.groups > 1 ? random(1, kExperts, 0.3) : Matrix(1, kExperts);
    const auto ids = [&] { return put_bits(std::vector(kRoutedTokens * kChosen, -1), DType::int32, kRoutedTokens); };
    const ops::Route op{.rule = rule,
                        .logits = put(logits, DType::fp32, 2),
                        .bias = rule.groups > 1 ? put(bias, DType::fp32) : Tensor(),
                        .scores = output(kRoutedTokens, kExperts, DType::fp32, 1),
                        .experts = ids(),
                        .favourites = ids(),
                        .weights = output(kRoutedTokens, kChosen, DType::fp32, 1)};
    run(op);
    std::vector<int32_t> experts;
    std::vector<int32_t> favourites;
    std::vector<double> weights;
    for (int64_t token = 0; token < kRoutedTokens; ++token) {
      const std::vector<double> scores = scores_of(rule, row_of(logits, token));
      std::vector<double> keys = scores;
      for (int64_t e = 0; e < kExperts; ++e) keys[e] += bias(0, e);
      const std::vector<int32_t> own = choices_of(rule, keys, kChosen);
      std::ranges::copy(own, std::back_inserter(experts));
      std::ranges::copy(largest(scores, kChosen), std::back_inserter(favourites));
      std::ranges::copy(weights_of(rule, scores, own), std::back_inserter(weights));
    }
    EXPECT_EQ(get_bits<int32_t>(op.experts), experts);
    EXPECT_EQ(get_bits<int32_t>(op.favourites), favourites);
    EXPECT_TRUE(within(get(op.weights).values, weights, tolerance(DType::fp32)));
  }
}

TEST_P(OpTest, ExpertsThatTieGoByTheirNumbersAndNanStillChoosesValidOnes) {
  for (const ops::RoutingRule& rule : kRules) {
    Matrix logits(2, kExperts);
    std::fill_n(&logits(1, 0), kExperts, NAN);
    const ops::Route op{.rule = rule,
                        .logits = put(logits, DType::fp32),
                        .scores = output(2, kExperts, DType::fp32),
                        .experts = put_bits(std::vector(2 * kChosen, -1), DType::int32, 2),
                        .weights = output(2, kChosen, DType::fp32)};
    run(op);
    EXPECT_EQ(get_bits<int32_t>(op.experts), (std::vector{0, 1, 2, 0, 1, 2}));
    EXPECT_TRUE(std::isnan(get(op.weights)(1, 0)));
  }
}

TEST_P(OpTest, ExpertsRoutersGradientsAreThoseOfFiniteDifferences) {
  constexpr float kBalance = 30;
  constexpr float kZ = 0.125;
  for (const ops::RoutingRule& rule : kRules) {
    const Matrix logits = random(kRoutedTokens, kExperts);
    const Matrix d_weights = random(kRoutedTokens, kChosen);
    const std::vector<int32_t> samples = random_ids(kRoutedTokens, {-1, 2});
    const ops::Route forward{.rule = rule,
                             .logits = put(logits, DType::fp32),
                             .scores = output(kRoutedTokens, kExperts, DType::fp32),
                             .experts = put_bits(std::vector(kRoutedTokens * kChosen, -1), DType::int32, kRoutedTokens),
                             .weights = output(kRoutedTokens, kChosen, DType::fp32)};
    const ops::RouteBackward op{forward,
                                put(d_weights, DType::fp32),
                                forward.logits,
                                put(samples),
                                put_bits(std::vector<int64_t>(2 * kExperts), DType::int64, 2),
                                output(2, kRoutedTokens, DType::fp32),
                                kBalance,
                                kZ};
    run(forward);
    run(ops::CountChoices{forward.experts, op.samples, op.counts});
    run(op);

    const std::vector<int32_t> experts = get_bits<int32_t>(forward.experts);
    std::vector<int64_t> counts(2 * kExperts);
    for (int64_t i = 0; i < kRoutedTokens * kChosen; ++i) {
      if (samples[i / kChosen] >= 0) ++counts[samples[i / kChosen] * kExperts + experts[i]];
    }
    EXPECT_EQ(get_bits<int64_t>(op.counts), counts);

    Matrix terms(2, kRoutedTokens);
    const auto loss_of = [&](int64_t token, const std::vector<double>& z) {
      const std::vector<double> scores = scores_of(rule, z);
      const std::vector<double> weights =
          weights_of(rule, scores, std::span(experts).subspan(token * kChosen, kChosen));
      const double routed = std::inner_product(weights.begin(), weights.end(), row_of(d_weights, token).begin(), 0.0);
      if (samples[token] < 0) return routed;
      const auto length = static_cast<double>(std::ranges::count(samples, samples[token]));
      terms(0, token) = std::inner_product(scores.begin(), scores.end(), &counts[samples[token] * kExperts], 0.0) /
                        sum_of(scores) * kExperts / (kChosen * length * length);
      terms(1, token) = std::pow(z[0] - std::log(scores_of({}, z)[0]), 2);
      return routed + kBalance * terms(0, token) + kZ * terms(1, token);
    };
    Matrix expected(kRoutedTokens, kExperts);
    for (int64_t token = 0; token < kRoutedTokens; ++token) {
      for (int64_t e = 0; e < kExperts; ++e) {
        for (const double step : {1e-5, -1e-5}) {
          std::vector<double> moved = row_of(logits, token);
          moved[e] += step;
          expected(token, e) += loss_of(token, moved) / (2 * step);
        }
      }
      loss_of(token, row_of(logits, token));
    }
    EXPECT_TRUE(within(get(op.d_logits), expected, tolerance(DType::fp32)));
    EXPECT_TRUE(within(get(op.terms), terms, tolerance(DType::fp32)));
  }
}

TEST_P(OpTest, ExpertsRowsAreSortedPermutedAndCombined) {
  constexpr int64_t kWidth = 267;
  constexpr int64_t kAll = 70;  // with 4 leaves, more pieces than a block has threads
  constexpr ops::Leaves kLeaves{20, 13};
  const std::vector<int32_t> experts = random_ids(kRoutedTokens * kChosen, {1, 6});
  const ops::SortByExpert sort{put_bits(experts, DType::int32, kRoutedTokens), kLeaves,
                               put_bits(std::vector(experts.size(), -1), DType::int32, kRoutedTokens),
                               put(std::vector(kAll * 4 + 1, -1))};
  run(sort);
  std::vector<int32_t> rows(experts.size());
  std::vector<int32_t> offsets = {0};
  for (int64_t piece = 0; piece < kAll * 4; ++piece) {
    const Range tokens = kLeaves.at(piece % 4, kRoutedTokens);
    int32_t next = offsets.back();
    for (int64_t i = tokens.begin * kChosen; i < tokens.end * kChosen; ++i) {
      if (experts[i] == piece / 4) rows[i] = next++;
    }
    offsets.push_back(next);
  }
  ASSERT_EQ(get_bits<int32_t>(sort.rows), rows);
  EXPECT_EQ(get_bits<int32_t>(sort.offsets), offsets);

  const Matrix x = random(kRoutedTokens, kWidth);
  const Matrix outputs = random(kRoutedTokens * kChosen, kWidth);
  const Matrix weights = random(kRoutedTokens, kChosen);
  Matrix copies = outputs;
  Matrix scaled = outputs;
  Matrix combined = x;
  Matrix d_weights(kRoutedTokens, kChosen);
  for (int64_t i = 0; i < kRoutedTokens * kChosen; ++i) {
    for (int64_t col = 0; col < kWidth; ++col) {
      copies(rows[i], col) = x(i / kChosen, col);
      scaled(rows[i], col) = weights.values[i] * x(i / kChosen, col);
      combined(i / kChosen, col) += weights.values[i] * outputs(rows[i], col);
      d_weights.values[i] += x(i / kChosen, col) * outputs(rows[i], col);
    }
  }
  const ops::Permute permute{put(x, dtype(), 5), sort.rows, output(outputs.rows, kWidth, dtype(), 1)};
  const ops::Combine combine{put(outputs), sort.rows, put(x, dtype(), 3), put(weights, DType::fp32), true};
  const ops::Permute backward{permute.in, sort.rows, combine.in, combine.weights,
                              output(kRoutedTokens, kChosen, DType::fp32)};
  for (const Op& op : {Op(permute), Op(combine), Op(backward)}) run(op);
  EXPECT_EQ(get(permute.out), copies);
  EXPECT_TRUE(within(get(combine.out), combined, tolerance()));
  EXPECT_TRUE(within(get(backward.out), scaled, tolerance()));
  EXPECT_TRUE(within(get(backward.d_weights), d_weights, tolerance(DType::fp32)));
}

/// Six groups of two pieces: an empty one, one of a single row, one of several tiles, and three small ones.
constexpr std::array kOffsets = {0, 0, 0, 1, 1, 41, 140, 140, 143, 148, 148, 150, 157};
constexpr int64_t kGroups = 6;
constexpr int64_t kGroupedRows = 160;

int64_t group_of(int64_t row) { return (std::ranges::upper_bound(kOffsets, row) - kOffsets.begin() - 1) / 2; }

/// The rows outside the groups hold NaN.
Matrix within_groups(Matrix matrix) {
  std::fill(&matrix(kOffsets.back(), 0), matrix.values.data() + matrix.values.size(), NAN);
  return matrix;
}

TEST_P(OpTest, ExpertsGemmsMultiplyEachGroupByItsOwnMatrix) {
  constexpr int64_t kCols = 72;
  constexpr int64_t kDepth = 41;
  for (const bool transposed : {false, true}) {
    const Matrix a = within_groups(random(kGroupedRows, kDepth));
    const Matrix b = transposed ? random(kGroups * kCols, kDepth) : random(kGroups * kDepth, kCols);
    const Matrix bias = random(kGroups, kCols);
    Matrix expected = random(kGroupedRows, kCols);
    const ops::GroupedMatmul op{{put(std::vector(kOffsets.begin(), kOffsets.end())), 2},
                                put(a, dtype(), 7),
                                put(b),
                                transposed ? put(bias) : Tensor(),
                                put(expected, dtype(), 1),
                                transposed,
                                !transposed};
    run(op);
    for (int64_t row = 0; row < kOffsets.back(); ++row) {
      const int64_t group = group_of(row);
      for (int64_t col = 0; col < kCols; ++col) {
        if (transposed) expected(row, col) = bias(group, col);
        for (int64_t k = 0; k < kDepth; ++k)
          expected(row, col) += a(row, k) * (transposed ? b(group * kCols + col, k) : b(group * kDepth + k, col));
      }
    }
    EXPECT_TRUE(within(get(op.out), expected, tolerance()));
  }
}

TEST_P(OpTest, ExpertsWithoutRowsChangeNothing) {
  const Matrix before = random(kGroups * 16, 8);
  const Tensor sums = put(before, DType::fp32);
  const ops::RowGroups groups{put(std::vector<int32_t>(kOffsets.size())), 2};
  const Tensor x = put(random(1, 8)).slice_rows(0, 0);
  const Tensor y = put(random(1, 16)).slice_rows(0, 0);
  run(ops::GroupedMatmul{.groups = groups, .a = x, .b = put(before), .out = y, .transpose_b = true});
  run(ops::Activation{ops::ActivationKind::swiglu, y, x});
  run(ops::ActivationBackward{.kind = ops::ActivationKind::swiglu, .in = y, .d_out = x, .d_in = y});
  run(ops::BiasDropoutAdd{.in = x, .out = x, .scale = 2});
  run(ops::GroupedGradient{groups, y, x, sums});
  EXPECT_EQ(get(sums), before);
}

TEST_P(OpTest, ExpertsGradientsSumEachGroupsRows) {
  constexpr int64_t kOutputs = 70;
  constexpr float kStep = 0x1p-36F;
  for (const int64_t inputs : {1, 24}) {
    const Matrix d_y = within_groups(gemm_operand(kGroupedRows, kOutputs));
    const Matrix x = within_groups(gemm_operand(kGroupedRows, inputs));
    Matrix expected(kGroups * kOutputs, inputs, 1);
    const ops::GroupedGradient op{{put(std::vector(kOffsets.begin(), kOffsets.end())), 2},
                                  put(d_y, dtype(), 2),
                                  put(x),
                                  put(expected, DType::fp32)};
    ops::GroupedGradient fixed = op;
    fixed.out =
        put_bits(std::vector(expected.values.size(), static_cast<int64_t>(1 / kStep)), DType::int64, expected.rows);
    fixed.fixed_point = put_bits(std::vector{kStep, 0.0F}, DType::fp32);
    run(op);
    run(fixed);
    for (int64_t row = 0; row < kOffsets.back(); ++row) {
      for (int64_t i = 0; i < kOutputs * inputs; ++i)
        expected.values[group_of(row) * kOutputs * inputs + i] += d_y(row, i / inputs) * x(row, i % inputs);
    }
    std::vector<double> in_fixed_point;
    for (const int64_t sum : get_bits<int64_t>(fixed.out)) in_fixed_point.push_back(static_cast<double>(sum) * kStep);
    EXPECT_TRUE(within(get(op.out), expected, tolerance(DType::fp32)));
    EXPECT_TRUE(within(in_fixed_point, expected.values, tolerance(DType::fp32)));
  }
}

TEST_P(OpTest, AttentionSinksTakeTheirShareOfTheSoftmax) {
  constexpr int64_t kHeads = 3;
  constexpr int64_t kSize = 11;
  const Matrix sinks = random(1, kHeads);
  const Matrix d_out = random(kRoutedTokens, kHeads * kSize);
  Matrix out = random(kRoutedTokens, kHeads * kSize);
  Matrix lse = random(kRoutedTokens, kHeads, 2);
  Matrix terms(kRoutedTokens, kHeads);
  ops::AttentionSinks op{put(sinks), put(out, dtype(), 2), put(lse, DType::fp32)};
  run(op);
  op.d_out = put(d_out);
  op.terms = output(kRoutedTokens, kHeads, DType::fp32);
  run(op);
  for (int64_t i = 0; i < kRoutedTokens * kHeads; ++i) {
    const double of_the_sink = std::exp(sinks(0, i % kHeads));
    const double total = std::exp(lse.values[i]) + of_the_sink;
    for (int64_t at = i * kSize; at < (i + 1) * kSize; ++at) {
      out.values[at] *= 1 - of_the_sink / total;
      terms.values[i] -= of_the_sink / total * d_out.values[at] * out.values[at];
    }
    lse.values[i] = std::log(total);
  }
  EXPECT_TRUE(within(get(op.out), out, tolerance()));
  EXPECT_TRUE(within(get(op.lse), lse, tolerance(DType::fp32)));
  EXPECT_TRUE(within(get(op.terms), terms, tolerance()));
}

TEST_P(OpTest, ColumnsAreSelectedAndSummed) {
  const Matrix in = random(kRoutedTokens, 5);
  const ops::SelectColumns op{put(in, dtype(), 1), put_bits(std::vector{4, -1, 0, 2, -1, -1, 3, 2}, DType::int32, 2),
                              output(kRoutedTokens, 4, dtype(), 2)};
  run(op);
  Matrix expected(kRoutedTokens, 4);
  for (int64_t t = 0; t < kRoutedTokens; ++t)
    std::ranges::copy(std::array{in(t, 4), 0.0, in(t, 0) + in(t, 3), 2 * in(t, 2)}, &expected(t, 0));
  EXPECT_TRUE(within(get(op.out), expected, tolerance()));
}

TEST_P(OpTest, ActivationsOfGptOssAreClamped) {
  constexpr int64_t kWidth = 19;
  constexpr ops::ActivationKind kKind = ops::ActivationKind::clamped_swiglu;
  const Matrix in = random(kRoutedTokens, 2 * kWidth, 6);
  const Matrix d_out = random(kRoutedTokens, kWidth);
  const ops::Activation forward{kKind, put(in), output(kRoutedTokens, kWidth)};
  const ops::ActivationBackward backward{kKind, forward.in, put(d_out), output(kRoutedTokens, 2 * kWidth)};
  run(forward);
  run(backward);
  Matrix out(kRoutedTokens, kWidth);
  Matrix d_in(kRoutedTokens, 2 * kWidth);
  for (int64_t t = 0; t < kRoutedTokens; ++t) {
    for (int64_t c = 0; c < kWidth; ++c) {
      const double gate = std::min(in(t, c), 7.0);
      const double up = std::clamp(in(t, kWidth + c), -7.0, 7.0);
      const double open = 1 / (1 + std::exp(-1.702 * gate));
      out(t, c) = gate * open * (up + 1);
      if (gate == in(t, c)) d_in(t, c) = d_out(t, c) * (up + 1) * open * (1 + 1.702 * gate * (1 - open));
      if (up == in(t, kWidth + c)) d_in(t, kWidth + c) = d_out(t, c) * gate * open;
    }
  }
  EXPECT_TRUE(within(get(forward.out), out, tolerance()));
  EXPECT_TRUE(within(get(backward.d_in), d_in, tolerance()));
}

}  // namespace
}  // namespace lockstep::test
