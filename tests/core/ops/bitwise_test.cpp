// The ops of run.bitwise: as accurate as fp64 references say, and with the same bits however their work is cut up.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "parallel/exact_sums.h"
#include "parallel/shape_world.h"
#include "tests/core/ops/op_test.h"

namespace lockstep::test {
namespace {

constexpr float kQuantum = 0x1p-36F;

std::vector<double> in_quanta(const std::vector<int64_t>& sums) {
  std::vector<double> values(sums.size());
  std::ranges::transform(sums, values.begin(), [](int64_t sum) { return static_cast<double>(sum) * kQuantum; });
  return values;
}

Tensor part_of(const Tensor& tensor, Range rows, Range cols) {
  return tensor.slice_rows(rows.begin, rows.size()).slice_cols(cols.begin, cols.size());
}

TEST_P(OpTest, BitwiseGemmsGiveEveryShardTheBitsOfTheWhole) {
  constexpr int64_t kRows = 35;
  constexpr int64_t kCols = 53;
  constexpr int64_t kDepth = 531;  // two of the CPU's blocks, and not a whole number of any kernel's steps
  backend().set_bitwise(true);
  for (const bool transposed : {false, true}) {
    const Matrix a = random(kRows, kDepth);
    const Matrix b = transposed ? random(kCols, kDepth) : random(kDepth, kCols);
    const Matrix bias = random(1, kCols);
    Matrix expected(kRows, kCols);
    for (int64_t i = 0; i < kRows * kCols; ++i) {
      const int64_t col = i % kCols;
      expected.values[i] = bias(0, col);
      for (int64_t k = 0; k < kDepth; ++k) expected.values[i] += a(i / kCols, k) * (transposed ? b(col, k) : b(k, col));
    }
    const ops::Matmul whole{.a = put(a),
                            .b = put(b),
                            .bias = put(bias),
                            .out = output(kRows, kCols, dtype(), 3),
                            .transpose_b = transposed};
    run(whole);
    EXPECT_TRUE(within(get(whole.out), expected, tolerance()));

    const Tensor in_shards = output(kRows, kCols);
    for (const Range rows : {Range{0, 1}, Range{1, kRows}}) {
      for (const Range cols : {Range{0, 7}, Range{7, kCols}}) {
        run(ops::Matmul{.a = part_of(whole.a, rows, {0, kDepth}),
                        .b = transposed ? part_of(whole.b, cols, {0, kDepth}) : part_of(whole.b, {0, kDepth}, cols),
                        .bias = part_of(whole.bias, {0, 1}, cols),
                        .out = part_of(in_shards, rows, cols),
                        .transpose_b = transposed});
      }
    }
    EXPECT_EQ(get(in_shards), get(whole.out));
  }
}

TEST_P(OpTest, BitwiseGemmsCoverSeveralTilesAndAccumulate) {
  backend().set_bitwise(true);
  const Matrix a = random(133, 9);
  const Matrix b = random(9, 136);
  Matrix expected = random(a.rows, b.cols);
  const Tensor out = put(expected, DType::fp32);
  for (int64_t i = 0; i < out.size(); ++i) {
    for (int64_t k = 0; k < a.cols; ++k) expected.values[i] += a(i / b.cols, k) * b(k, i % b.cols);
  }
  run(ops::Matmul{.a = put(a), .b = put(b), .out = out, .accumulate = true});
  EXPECT_TRUE(within(get(out), expected, tolerance(DType::fp32)));
}

TEST_P(OpTest, FixedPointGemmsDoNotDependOnTheOrderOfTheirLeaves) {
  struct Product {
    ops::Leaves leaves;
    int64_t runs;
    int64_t rows;
    int64_t cols;
  };
  // Several leaves in one of the CPU's blocks; runs that end with a short leaf; several tiles; several blocks on a GPU.
  for (const auto& [leaves, runs, rows, cols] : {Product{{32, 32}, 19, 9, 53}, Product{{75, 32}, 3, 37, 24},
                                                 Product{{5, 5}, 2, 131, 70}, Product{{1024, 512}, 4, 3, 5}}) {
    const int64_t tokens = runs * leaves.run;
    const Matrix d_y = random(tokens, rows);
    const Matrix x = random(tokens, cols);
    Matrix expected(rows, cols);
    for (int64_t i = 0; i < rows * cols; ++i) {
      for (int64_t t = 0; t < tokens; ++t) expected.values[i] += d_y(t, i / cols) * x(t, i % cols);
    }
    const auto sum = [&, a = put(d_y), b = put(x), own = Product{leaves, runs, rows, cols}](
                         const std::vector<Range>& parts, int64_t cut) {
      const Tensor sums = put_bits(std::vector<int64_t>(own.rows * own.cols), DType::int64, own.rows);
      const Tensor state = put_bits(std::vector<float>{kQuantum, 0}, DType::fp32);
      for (const Range some : parts) {
        for (const Range shard : {Range{0, cut}, Range{cut, own.rows}}) {
          if (shard.size() == 0) continue;
          run(ops::Matmul{.a = part_of(a, some, shard),
                          .b = part_of(b, some, {0, own.cols}),
                          .out = part_of(sums, shard, {0, own.cols}),
                          .transpose_a = true,
                          .accumulate = true,
                          .fixed_point = state,
                          .leaves = own.leaves});
        }
      }
      return std::pair(get_bits<int64_t>(sums), get_bits<float>(state)[1]);
    };
    const auto at_once = sum({{0, tokens}}, 0);
    EXPECT_TRUE(within(in_quanta(at_once.first), expected.values, tolerance(DType::fp32)));
    EXPECT_GT(at_once.second, 1);
    EXPECT_EQ(sum({{leaves.run, tokens}, {0, leaves.run}}, 2), at_once);
  }
}

TEST_P(OpTest, FixedPointSumsReportATermThatIsNotFinite) {
  for (const double bad : {double{INFINITY}, double{NAN}}) {
    Matrix values = random(8, 5);
    values(6, 3) = bad;
    const Tensor in = put(values);
    const Tensor sums = put_bits(std::vector<int64_t>(25), DType::int64, 5);
    const Tensor states = put_bits(std::vector<float>{kQuantum, 0, kQuantum, 0}, DType::fp32, 2);
    run(ops::Matmul{.a = in,
                    .b = in,
                    .out = sums,
                    .transpose_a = true,
                    .accumulate = true,
                    .fixed_point = states.slice_rows(0, 1),
                    .leaves = {4, 4}});
    run(ops::AddRows{in, sums.slice_rows(0, 1), states.slice_rows(1, 1)});
    EXPECT_FALSE(std::isfinite(get_bits<float>(states)[1]));
    EXPECT_FALSE(std::isfinite(get_bits<float>(states)[3]));
  }
}

TEST_P(OpTest, AddRowsRoundsEachTermToTheQuantum) {
  constexpr int64_t kTokens = 150;
  constexpr int64_t kWidth = 45;
  constexpr float kCoarse = 0x1p-6F;  // so that ties occur
  const Matrix in = random(kTokens, kWidth);
  const std::vector<int32_t> ids = random_ids(kTokens, {0, 9});
  std::vector<int64_t> expected(4 * kWidth, 5);
  const Tensor sums = put_bits(expected, DType::int64, 4);
  float largest = 0;
  for (int64_t i = 0; i < kTokens * kWidth; ++i) {
    const int64_t row = ids[i / kWidth] - 3;
    if (row < 0 || row >= 4) continue;
    expected[row * kWidth + i % kWidth] += std::llrint(static_cast<float>(in.values[i]) / kCoarse);
    largest = std::max(largest, static_cast<float>(std::abs(in.values[i])));
  }
  const Tensor state = put_bits(std::vector<float>{kCoarse, 0}, DType::fp32);
  run(ops::AddRows{.in = put(in, dtype(), 2), .sums = sums, .fixed_point = state, .ids = put(ids), .first_id = 3});
  EXPECT_EQ(get_bits<int64_t>(sums), expected);
  EXPECT_EQ(get_bits<float>(state)[1], largest);
}

TEST_P(OpTest, AddRowsMakesTheGradientOfAGain) {
  const Matrix d_out = random(70, 45);
  const Matrix x = random(70, 45);
  const Matrix stats = random(70, 2);
  std::vector<double> expected(45);
  for (int64_t t = 0; t < x.rows; ++t) {
    for (int64_t c = 0; c < x.cols; ++c) expected[c] += d_out(t, c) * (x(t, c) - stats(t, 0)) * stats(t, 1);
  }
  const Tensor sums = put_bits(std::vector<int64_t>(45), DType::int64);
  run(ops::AddRows{put(d_out), sums, put_bits(std::vector<float>{kQuantum, 0}, DType::fp32), put(x),
                   put(stats, DType::fp32)});
  EXPECT_TRUE(within(in_quanta(get_bits<int64_t>(sums)), expected, tolerance(DType::fp32)));
}

TEST_P(OpTest, FixedPointSumsAddAndBecomeFloats) {
  constexpr int64_t kLarge = int64_t{1} << 60;
  const Tensor sums = put_bits(std::vector<int64_t>{0, -7, kLarge, (1 << 24) + 1}, DType::int64);
  run(ops::AddIntegers{put_bits(std::vector<int64_t>{3, 2, kLarge, 2}, DType::int64), sums});
  const Tensor out = output(1, 4, DType::fp32);
  run(ops::FromFixedPoint{sums, out, 0.5});
  EXPECT_EQ(get(out).values, (std::vector<double>{1.5, -2.5, 0x1p60, 0x1p23 + 2}));
}

TEST_P(OpTest, ExactSumsLoseNothing) {
  const auto total = [&](const Tensor& in, ops::Term term, double power = 1, double unit = 1) {
    const ExactSums sums(backend(), 2);
    run(ops::AddExactly{in, sums[0], term, power, unit});
    for (const Range cols : {Range{3, in.cols()}, Range{0, 3}})
      run(ops::AddExactly{part_of(in, {0, in.rows()}, cols), sums[1], term, power, unit});
    EXPECT_EQ(get_bits<int64_t>(sums[0]), get_bits<int64_t>(sums[1]));
    return sums.totals(*make_solo_world()).front();
  };
  // Values of every size, each with its negative far away: any rounding would swamp what is left.
  Matrix wide = random(4, 1500);
  for (int64_t i = 0; i < 3000; ++i) {
    wide.values[i] =
        static_cast<float>(std::ldexp(wide.values[i], static_cast<int>(i < 1000 ? i % 30 : i % 270 - 148)));
    wide.values[5999 - i] = -wide.values[i];
  }
  wide.values[0] = 0;
  wide.values[5999] = -0x3p-140;
  const Tensor any_size = put(wide, DType::fp32, 1);
  EXPECT_EQ(total(any_size, ops::Term::value), -0x3p-140);
  EXPECT_TRUE(within(total(any_size, ops::Term::square),
                     std::inner_product(wide.values.begin(), wide.values.end(), wide.values.begin(), 0.0), 0x1p-24));

  Matrix values = random(3, 2001);
  std::array<long double, 3> expected{};
  for (const double value : values.values) {
    const auto x = static_cast<float>(value);
    expected = {expected[0] + std::abs(x), expected[1] + x * x, expected[2] + std::pow(std::abs(value) / 8, 3.5)};
  }
  const Tensor in = put(values);
  EXPECT_TRUE(within(total(in, ops::Term::magnitude), static_cast<double>(expected[0]), 1e-15));
  EXPECT_TRUE(within(total(in, ops::Term::square), static_cast<double>(expected[1]), 1e-15));
  EXPECT_TRUE(within(total(in, ops::Term::power, 3.5, 8), static_cast<double>(expected[2]), 0x1p-24));
  for (const double bad : {double{INFINITY}, double{NAN}}) {
    values(1, 77) = bad;
    EXPECT_TRUE(std::isnan(total(put(values), ops::Term::square)));
  }
}

/// The FP8 value nearest to x, ties to even, by a search through the format's values.
double nearest_fp8(double x, DType format) {
  const int bits = format == DType::e4m3 ? 3 : 2;
  const int least = format == DType::e4m3 ? -9 : -16;
  double best = 0;
  for (int code = 1;; ++code) {
    const int exponent = code >> bits;
    const double value =
        std::ldexp(code % (1 << bits) + (exponent > 0 ? 1 << bits : 0), least + std::max(exponent - 1, 0));
    if (value > largest_of(format)) return std::copysign(best, x);
    const double gain = std::abs(best - std::abs(x)) - std::abs(value - std::abs(x));
    if (gain > 0 || (gain == 0 && code % 2 == 0)) best = value;
  }
}

TEST_P(OpTest, RoundingToFp8TakesAScaleForEachGroup) {
  Matrix values = random(10, 43);
  for (size_t i = 0; i < values.values.size(); ++i)
    values.values[i] =
        static_cast<float>(BFloat16(static_cast<float>(std::ldexp(values.values[i], static_cast<int>(i % 41) - 30))));
  const Tensor in = put(values, DType::bf16, 2);
  const auto expect_rounded = [&](ops::RoundToFp8 op, const auto& scale_at) {
    op.in = in;
    op.out = output(values.rows, values.cols, DType::bf16);
    run(op);
    Matrix expected = values;
    for (int64_t r = 0; r < values.rows; ++r) {
      for (int64_t c = 0; c < values.cols; ++c)
        expected(r, c) = nearest_fp8(values(r, c) * scale_at(r, c), op.format) / scale_at(r, c);
    }
    EXPECT_EQ(get(op.out), expected);
  };
  for (const DType format : {DType::e4m3, DType::e5m2}) {
    const auto scale_for = [&](Range rows, Range cols) {
      double amax = 0;
      for (int64_t i = 0; i < rows.size() * cols.size(); ++i)
        amax = std::max(amax, std::abs(values(rows.begin + i / cols.size(), cols.begin + i % cols.size())));
      return std::exp2(std::floor(std::log2(largest_of(format) / amax)));
    };
    expect_rounded({.format = format},
                   [&](int64_t r, int64_t /*c*/) { return scale_for({r, r + 1}, {0, values.cols}); });
    expect_rounded({.format = format, .by_columns = true, .leaves = {5, 3}}, [&](int64_t r, int64_t c) {
      return scale_for(r % 5 < 3 ? Range{r / 5 * 5, r / 5 * 5 + 3} : Range{r / 5 * 5 + 3, r / 5 * 5 + 5}, {c, c + 1});
    });
    const Tensor amax = put(Matrix(1, 1), DType::fp32);
    expect_rounded({.format = format, .scale = put(Matrix(1, 1, 300), DType::fp32), .amax = amax},
                   [](int64_t /*r*/, int64_t /*c*/) { return 256; });
    EXPECT_EQ(get(amax)(0, 0), std::abs(std::ranges::max(values.values, {}, [](double x) { return std::abs(x); })));
  }
}

TEST_P(OpTest, TheChecksumsOfShardsAddUpToTheWholes) {
  const Tensor whole = put(random(5, 2101));
  const Tensor sums = put_bits(std::vector<int64_t>(3), DType::int64);
  run(ops::Checksum{whole.flat(), sums.slice_cols(0, 1)});
  run(ops::Checksum{whole.slice_cols(0, 37), sums.slice_cols(1, 1), 0, whole.cols()});
  run(ops::Checksum{whole.slice_cols(37, whole.cols() - 37), sums.slice_cols(2, 1), 37, whole.cols()});
  const std::vector<uint64_t> checksums = get_bits<uint64_t>(sums);
  EXPECT_EQ(checksums[0], checksums[1] + checksums[2]);
}

}  // namespace

}  // namespace lockstep::test
