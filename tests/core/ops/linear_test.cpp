#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "tests/core/ops/op_test.h"

namespace lockstep::test {
namespace {

Matrix transpose(const Matrix& matrix) {
  Matrix result(matrix.cols, matrix.rows);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t col = 0; col < matrix.cols; ++col) result(col, row) = matrix(row, col);
  }
  return result;
}

Matrix add_product(Matrix sum, const Matrix& a, const Matrix& b) {
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t k = 0; k < a.cols; ++k) {
      for (int64_t j = 0; j < b.cols; ++j) sum(i, j) += a(i, k) * b(k, j);
    }
  }
  return sum;
}

/// A format's finite values from zero up, by its definition. A value's place is its code.
std::vector<double> values_of(DType format) {
  const auto [steps, smallest, largest] = format == DType::fp16   ? std::array{1024.0, 0x1p-24, 65504.0}
                                          : format == DType::e4m3 ? std::array{8.0, 0x1p-9, 448.0}
                                                                  : std::array{4.0, 0x1p-16, 57344.0};
  std::vector<double> values = {0};
  for (double step = smallest; values.back() < largest;) {
    if (values.back() == 2 * steps * step) step *= 2;
    values.push_back(values.back() + step);
  }
  return values;
}

/// The nearest, or of two the one whose code is even.
uint8_t fp8_code(const std::vector<double>& values, double value) {
  if (std::isnan(value)) return 0x7F;
  const double size = std::min(std::abs(value), values.back());
  int64_t code = std::ranges::lower_bound(values, size) - values.begin();
  if (code > 0) {
    const double middle = (values[code - 1] + values[code]) / 2;
    if (size < middle || (size == middle && code % 2 == 1)) --code;
  }
  return static_cast<uint8_t>(code + (std::signbit(value) ? 0x80 : 0));
}

std::vector<uint8_t> fp8_codes(DType format, const Matrix& matrix) {
  const std::vector<double> values = values_of(format);
  std::vector<uint8_t> codes(matrix.values.size());
  std::ranges::transform(matrix.values, codes.begin(), [&](double value) { return fp8_code(values, value); });
  return codes;
}

TEST_P(OpTest, MatmulInEveryForm) {
  // The long ones cross the blocks that the CPU packs, in each direction.
  const std::vector<std::array<int64_t, 3>> shapes = {{1, 1, 1},     {1, 40, 24},   {37, 19, 53},
                                                      {64, 96, 128}, {4200, 5, 16}, {3, 4200, 8},
                                                      {8, 9, 4200},  {2, 3, 9216},  {5, 1280, 3}};
  for (const auto& [m, n, k] : shapes) {
    for (int form = 0; form < 16; ++form) {
      SCOPED_TRACE(testing::Message() << m << "x" << n << "x" << k << ", form " << form);
      const Matrix a = gemm_operand(m, k);
      const Matrix b = gemm_operand(k, n);
      const int64_t gap = form % 3 == 0 ? 3 : 0;
      ops::Matmul op{.transpose_a = form % 2 == 1, .transpose_b = form / 2 % 2 == 1, .accumulate = form / 4 % 2 == 1};
      op.a = put(op.transpose_a ? transpose(a) : a, dtype(), gap);
      op.b = put(op.transpose_b ? transpose(b) : b, dtype(), gap);

      Matrix start = op.accumulate ? random(m, n) : Matrix(m, n);
      op.out = op.accumulate ? put(start, form / 4 == 1 ? DType::fp32 : dtype(), gap) : output(m, n, dtype(), gap);
      if (form / 4 == 2) {
        const Matrix bias = random(1, n);
        op.bias = put(bias);
        start = add_product(start, Matrix(m, 1, 1), bias);
      }
      run(op);
      // Tensor cores cut their fp32 sums short instead of rounding them, so half an ulp is lost for every 16 terms.
      const double truncation =
          GetParam().needs_gpu && dtype() != DType::fp32 ? static_cast<double>(k) / 16 * 0x1p-24 : 0;
      EXPECT_TRUE(within(get(op.out), add_product(start, a, b), std::max(tolerance(op.out.dtype()), truncation)));
    }
  }
}

TEST_P(OpTest, MatmulOfManyBlocksInEveryDirection) {
  // Every product is a small integer, so a reference needs one row and one column, and any lost or doubled term shows.
  const int64_t shrink = GetParam().needs_gpu ? 10 : 1;  // the blocks are the CPU's, and an emulated GPU is slow
  for (const auto& [m, n, k] : {std::array<int64_t, 3>{4300 / shrink, 50, 1100}, {75, 1700 / shrink, 1100}}) {
    Matrix a(m, k);
    Matrix b(k, n);
    Matrix expected(m, n);
    for (int64_t i = 0; i < m * k; ++i) a.values[i] = i % k % 100 == 0 ? static_cast<double>(i / k % 5 - 2) : 0;
    for (int64_t i = 0; i < k * n; ++i) b.values[i] = static_cast<double>(i % n % 7 - 3);
    for (int64_t i = 0; i < m * n; ++i) expected.values[i] = 11 * a(i / n, 0) * b(0, i % n);
    for (const bool transposes : {false, true}) {
      const Tensor out = output(m, n);
      run(ops::Matmul{.a = put(transposes ? transpose(a) : a),
                      .b = put(transposes ? transpose(b) : b),
                      .out = out,
                      .transpose_a = transposes,
                      .transpose_b = transposes});
      EXPECT_TRUE(get(out).values == expected.values) << m << "x" << n << "x" << k;
    }
  }
}

/// A CPU may round bf16 to blocks of int16, each value by at most 2⁻¹⁵ of the norm of 256 values along the depth.
TEST_P(OpTest, ABf16MatmulKeepsEachRowsAndColumnsPrecisionAtAnyScale) {
  if (dtype() != DType::bf16) return;
  constexpr int64_t kDepth = 1300;
  Matrix a = random(13, kDepth);
  Matrix b = random(kDepth, 29);
  for (int64_t k = 0; k < kDepth; ++k) {
    for (int64_t i = 0; i < a.rows; ++i)
      a(i, k) = std::ldexp(i == 0 ? 1.9921875 : a(i, k), static_cast<int>(8 * i - 48));
    for (int64_t j = 0; j < b.cols; ++j)
      b(k, j) = std::ldexp(j == 0 ? -1.9921875 : b(k, j), static_cast<int>(40 - 3 * j));
    a(1, k) = k == 700 ? 1.9921875 : 0;  // with the constants above, the worst cases for int16 and for its sums
    a(2, k) = 0;
  }
  const Matrix expected = add_product(Matrix(a.rows, b.cols), a, b);
  for (const bool transposes : {false, true}) {
    const Tensor out = output(a.rows, b.cols, DType::fp32);
    run(ops::Matmul{.a = put(transposes ? transpose(a) : a),
                    .b = put(transposes ? b : transpose(b)),
                    .out = out,
                    .transpose_a = transposes,
                    .transpose_b = !transposes});
    const Matrix actual = get(out);
    for (int64_t i = 0; i < a.rows; ++i) {
      for (int64_t j = 0; j < b.cols; ++j) {
        double a_squares = 0;
        double b_squares = 0;
        for (int64_t k = 0; k < kDepth; ++k) {
          a_squares += a(i, k) * a(i, k);
          b_squares += b(k, j) * b(k, j);
        }
        EXPECT_NEAR(actual(i, j), expected(i, j), 0x1p-15 * std::sqrt(a_squares * b_squares)) << i << ", " << j;
      }
    }
  }
}

TEST_P(OpTest, AMatmulPassesOnWhatIsNotFiniteAndNoFurther) {
  for (const double bad : {NAN, INFINITY, -INFINITY}) {
    for (int form = 0; form < 4; ++form) {
      Matrix a = random(9, 600);
      Matrix b = random(600, 27);
      a(5, 300 + form) = b(599 - form, 25) = bad;
      const Tensor out = output(9, 27);
      run(ops::Matmul{.a = put(form % 2 == 1 ? transpose(a) : a),
                      .b = put(form / 2 == 1 ? transpose(b) : b),
                      .out = out,
                      .transpose_a = form % 2 == 1,
                      .transpose_b = form / 2 == 1});
      const Matrix actual = get(out);
      int64_t wrong = 0;
      for (int64_t i = 0; i < actual.rows; ++i) {
        for (int64_t j = 0; j < actual.cols; ++j) wrong += std::isfinite(actual(i, j)) == (i == 5 || j == 25) ? 1 : 0;
      }
      EXPECT_EQ(wrong, 0) << bad << " in form " << form;
    }
  }
}

TEST_P(OpTest, AnFp16MatmulSumsInFp32AndOverflowsToInfinity) {
  Matrix a(4, 3);
  a.values = {60000, 60000, -60000, 60000, 60000, 0, -60000, -60000, 0, 0x1p-24, 0x1p-23, 0};
  const Tensor out = output(4, 1, DType::fp16);
  run(ops::Matmul{.a = put(a, DType::fp16), .b = put(Matrix(3, 1, 1), DType::fp16), .out = out});
  EXPECT_EQ(get(out).values, (std::vector<double>{60000, INFINITY, -INFINITY, 0x3p-24}));
}

TEST_P(OpTest, Fp8MatmulInEveryForm) {
  if (const std::string obstacle = fp8_obstacle(); !obstacle.empty()) GTEST_SKIP() << obstacle;
  // Small integers: both formats hold them, and so do the short sums of FP8's tensor cores.
  const auto integers = [&](int64_t rows, int64_t cols) {
    Matrix matrix(rows, cols);
    std::ranges::copy(random_ids(rows * cols, {-4, 5}), matrix.values.begin());
    return matrix;
  };
  using enum DType;
  std::vector<std::array<int64_t, 3>> shapes = {{1, 16, 16}, {37, 48, 80}, {3, 16, 4208}};
  std::vector<std::array<DType, 2>> formats = {{e4m3, e4m3}, {e4m3, e5m2}, {e5m2, e4m3}};
  if (!GetParam().needs_gpu) {
    shapes.push_back({5, 19, 32});
    formats.push_back({e5m2, e5m2});
  }
  for (const auto& [m, n, k] : shapes) {
    for (const auto& [a_format, b_format] : formats) {
      for (int form = 0; form < 6; ++form) {  // each twice, so that a cached plan meets other unscales
        SCOPED_TRACE(testing::Message() << m << "x" << n << "x" << k << " in " << name_of(a_format) << " and "
                                        << name_of(b_format) << ", form " << form);
        Matrix a = integers(m, k);
        const Matrix b = integers(n, k);
        Matrix unscales(1, 9);
        unscales(0, 4) = 0.3F * static_cast<float>(form + 1);
        unscales(0, 8) = 0.7F / static_cast<float>(form + 2);
        const Tensor both = put(unscales, fp32);
        ops::Matmul op{.a = put_bits(fp8_codes(a_format, a), a_format, m),
                       .b = put_bits(fp8_codes(b_format, b), b_format, n),
                       .transpose_b = true,
                       .accumulate = form % 3 == 1,
                       .a_unscale = both.slice_cols(4, 1),
                       .b_unscale = both.slice_cols(8, 1),
                       .fast_accumulation = form == 3};
        Matrix start = op.accumulate ? integers(m, n) : Matrix(m, n);
        op.out = op.accumulate ? put(start, fp32, 8) : output(m, n, bf16, 8);
        if (form % 3 == 2) {
          const Matrix bias = integers(1, n);
          op.bias = put(bias, bf16);
          start = add_product(start, Matrix(m, 1, 1), bias);
        }
        run(op);
        for (double& value : a.values) value *= unscales(0, 4) * unscales(0, 8);
        EXPECT_TRUE(within(get(op.out), add_product(start, a, transpose(b)), tolerance(op.out.dtype())));
      }
    }
  }
}

TEST_P(OpTest, Fp8MatmulReadsEveryCode) {
  if (const std::string obstacle = fp8_obstacle(); !obstacle.empty()) GTEST_SKIP() << obstacle;
  std::vector<uint8_t> codes(256 * 16);
  for (int code = 0; code < 256; ++code) codes[code * 16] = code;
  const Tensor ones = put_bits(fp8_codes(DType::e4m3, Matrix(16, 16, 1)), DType::e4m3, 16);
  const Tensor one = put(Matrix(1, 1, 1), DType::fp32);
  for (const DType format : {DType::e4m3, DType::e5m2}) {
    const Tensor out = output(256, 16, DType::bf16);
    run(ops::Matmul{put_bits(codes, format, 256), ones, {}, out, false, true, false, one, one});
    const Matrix got = get(out);
    std::vector<double> values = values_of(format);
    EXPECT_EQ(values.back(), largest_of(format));
    if (format == DType::e5m2) values.push_back(INFINITY);
    for (int code = 0; code < 256; ++code) {
      if (code % 128 < std::ssize(values)) {
        EXPECT_EQ(got(code, 5), code < 128 ? values[code] : -values[code - 128]) << name_of(format) << " " << code;
      } else {
        EXPECT_TRUE(std::isnan(got(code, 5))) << name_of(format) << " " << code;
      }
    }
  }
}

TEST_P(OpTest, QuantizeRoundsEveryBf16Value) {
  std::vector<uint16_t> bits(65536);
  std::iota(bits.begin(), bits.end(), 0);
  const Tensor in = put_bits(bits, DType::bf16, 256);
  for (const DType format : {DType::e4m3, DType::e5m2}) {
    for (const float scale : {1.0F, 0.7301F, 0x1.3p125F}) {  // the last lifts the subnormals into range
      Matrix scaled(256, 256);
      for (const uint16_t i : bits) scaled.values[i] = static_cast<float>(std::bit_cast<BFloat16>(i)) * scale;
      const Tensor out = put_bits(std::vector<uint8_t>(bits.size()), format, 256);
      run(ops::Quantize{in, {.out = out, .scale = put(Matrix(1, 1, scale), DType::fp32)}});
      EXPECT_EQ(get_bits<uint8_t>(out), fp8_codes(format, scaled)) << name_of(format) << " times " << scale;
    }
  }
}

TEST_P(OpTest, QuantizePadsAndTransposes) {
  for (const auto& [rows, cols, gap] : {std::array<int64_t, 3>{1, 1, 0}, {37, 21, 3}, {64, 128, 8}, {130, 203, 2}}) {
    for (const DType format : {DType::e4m3, DType::e5m2}) {
      const Tensor in = put(random(rows, cols), DType::bf16, gap);
      const auto expected = [&](const Matrix& matrix) {
        Matrix padded(matrix.rows, round_up(matrix.cols, 16));
        for (int64_t row = 0; row < matrix.rows; ++row) {
          for (int64_t col = 0; col < matrix.cols; ++col) padded(row, col) = matrix(row, col) * -150;
        }
        return fp8_codes(format, padded);
      };
      const auto dirty = [&](int64_t height, int64_t width) {
        return put_bits(std::vector<uint8_t>(height * round_up(width, 16), 0xAA), format, height);
      };
      const Tensor scale = put(Matrix(1, 1, -150), DType::fp32);  // which would turn zeros into −0
      const ops::Quantize both{in, {dirty(rows, cols), dirty(cols, rows), scale}};
      const ops::Quantize alone{in, {{}, dirty(cols, rows), scale}};
      run(both);
      run(alone);
      EXPECT_EQ(get_bits<uint8_t>(both.cast.out), expected(get(in)));
      EXPECT_EQ(get_bits<uint8_t>(both.cast.transposed), expected(transpose(get(in))));
      EXPECT_EQ(get_bits<uint8_t>(alone.cast.transposed), get_bits<uint8_t>(both.cast.transposed));
    }
  }
}

TEST_P(OpTest, QuantizeRaisesAmax) {
  const auto amax_of = [&](double before, double element, int64_t place) {
    Matrix in(150, 203, 0.5);
    in.values[place] = element;
    const Tensor amax = put(Matrix(1, 1, before), DType::fp32);
    run(ops::Quantize{put(in, DType::bf16, 5), {.amax = amax}});
    return get(amax)(0, 0);
  };
  for (const int64_t place : {0, 12345, 150 * 203 - 1}) {
    EXPECT_EQ(amax_of(0, -3, place), 3);
    EXPECT_EQ(amax_of(7, -3, place), 7);
    EXPECT_EQ(amax_of(7, -INFINITY, place), INFINITY);
    EXPECT_TRUE(std::isnan(amax_of(INFINITY, NAN, place)));
    EXPECT_TRUE(std::isnan(amax_of(NAN, 3, place)));
  }
}

TEST_P(OpTest, CurrentScalingTakesTheLargestPowerOfTwoThatFits) {
  struct Scaled {
    DType format;
    double amax;
    double scale;
  };
  using enum DType;
  for (const auto& [format, amax, scale] : {Scaled{e4m3, 448, 1},
                                            {e4m3, 450, 0.5},
                                            {e4m3, 3.5, 128},
                                            {e4m3, 3.515625, 64},
                                            {e4m3, 1, 256},
                                            {e5m2, 1, 32768},
                                            {e5m2, 0x1p-130, 0x1p60},
                                            {e4m3, 0x1p100, 0x1p-60},
                                            {e4m3, 0, 1},
                                            {e4m3, INFINITY, 1},
                                            {e5m2, NAN, 1}}) {
    Matrix in(3, 16);
    for (int i = 0; i < 48; ++i) in.values[i] = std::isfinite(amax) ? -amax * (i % 3) / 2 : amax;
    const ops::Quantize op{put(in, bf16),
                           {.out = put_bits(std::vector<uint8_t>(48), format, 3), .amax = put(Matrix(1, 1), fp32)},
                           output(1, 1, fp32)};
    run(ops::Quantize{op.in, {.amax = op.cast.amax}});
    run(op);
    EXPECT_EQ(get(op.unscale)(0, 0), 1 / scale) << amax;
    for (double& value : in.values) value *= scale;
    EXPECT_EQ(get_bits<uint8_t>(op.cast.out), fp8_codes(format, in)) << amax;
  }
}

TEST_P(OpTest, SumRowsAccumulates) {
  for (const auto& [rows, cols] : {std::pair(1, 5), {300, 37}, {2500, 264}}) {
    const Matrix in = random(rows, cols);
    const Matrix start = random(1, cols);
    const Tensor out = put(start, DType::fp32);
    run(ops::SumRows{put(in), out});
    EXPECT_TRUE(within(get(out), add_product(start, Matrix(1, rows, 1), in), tolerance(DType::fp32)));
  }
}

TEST_P(OpTest, EmbeddingOfOneShard) {
  for (const auto& [tokens, width] : {std::pair(300, 37), {2100, 72}}) {
    const Range held{5, 12};
    const std::vector<int32_t> ids = random_ids(tokens, {0, 15});
    Matrix one_hot(tokens, held.size());
    for (int64_t t = 0; t < tokens; ++t) {
      if (held.contains(ids[t])) one_hot(t, ids[t] - held.begin) = 1;
    }
    const Matrix table = random(held.size(), width);
    const Matrix other = random(tokens, width);

    const Tensor out = output(tokens, width);
    run(ops::Embed{put(ids), put(table), out, held.begin});
    EXPECT_EQ(get(out), add_product({tokens, width}, one_hot, table));
    const Tensor sum = put(other);
    run(ops::Embed{put(ids), put(table), sum, held.begin, true});
    EXPECT_TRUE(within(get(sum), add_product(other, one_hot, table), tolerance()));

    const Tensor d_table = put(table, DType::fp32);
    run(ops::EmbedBackward{put(ids), put(other), d_table, held.begin});
    EXPECT_TRUE(within(get(d_table), add_product(table, transpose(one_hot), other), tolerance(DType::fp32)));
  }
}

TEST_P(OpTest, ConvertRoundsToNearestEvenAndKeepsNan) {
  Matrix in(1, 40000, 3);
  const std::vector<double> cases = {1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-8 + 0x1p-20, -2.5, INFINITY, 3.4e38, NAN};
  std::ranges::copy(cases, in.values.end() - std::ssize(cases));
  const Tensor narrow = output(1, in.cols, DType::bf16);
  const Tensor wide = output(1, in.cols, DType::fp32);
  run(ops::Convert{put(in, DType::fp32), narrow});
  run(ops::Convert{narrow, wide});

  std::vector<double> got = get(wide).values;
  EXPECT_TRUE(std::isnan(got.back()));
  got.pop_back();
  std::vector<double> expected(in.cols - cases.size(), 3);
  expected.insert(expected.end(), {1, 1 + 0x1p-6, 1 + 0x1p-7, -2.5, INFINITY, INFINITY});
  EXPECT_EQ(got, expected);
}

TEST_P(OpTest, Fp16RoundsToNearestEvenAndOverflowsOnTheDeviceAndTheHost) {
  // Every value, and the floats on and around the middle between it and the next. Infinity takes the place of 2¹⁶.
  std::vector<double> values = values_of(DType::fp16);
  values.push_back(0x1p16);
  std::vector<float> in = {1e-40F, 0x1p16F, 1e5F, 3e38F, INFINITY};
  std::vector<uint16_t> codes = {0, 0x7C00, 0x7C00, 0x7C00, 0x7C00};
  for (int code = 0; code < 0x7C00; ++code) {
    const auto middle = static_cast<float>((values[code] + values[code + 1]) / 2);
    in.insert(in.end(), {static_cast<float>(values[code]), std::nextafter(middle, 0.0F), middle,
                         std::nextafter(middle, INFINITY)});
    for (const int up : {0, 0, code % 2, 1}) codes.push_back(code + up);
  }
  for (size_t i = 0, count = in.size(); i < count; ++i) {
    in.push_back(-in[i]);
    codes.push_back(codes[i] | 0x8000U);
  }
  values.back() = INFINITY;
  std::vector<float> rounded(in.size());
  for (size_t i = 0; i < in.size(); ++i)
    rounded[i] = std::copysign(static_cast<float>(values[codes[i] % 0x8000]), in[i]);

  const Tensor narrow = output(1, std::ssize(in), DType::fp16);
  const Tensor wide = output(1, std::ssize(in), DType::fp32);
  run(ops::Convert{put_bits(in, DType::fp32), narrow});
  run(ops::Convert{narrow, wide});
  EXPECT_EQ(get_bits<uint16_t>(narrow), codes);
  EXPECT_EQ(get_bits<float>(wide), rounded);
  upload_floats(backend(), in, narrow);
  EXPECT_EQ(get_bits<uint16_t>(narrow), codes);
  EXPECT_EQ(download_floats(backend(), narrow), rounded);
}

TEST_P(OpTest, Fp16KeepsNan) {
  const Tensor narrow = output(1, 3, DType::fp16);
  const Tensor wide = put(Matrix(1, 3), DType::fp32);
  run(ops::Zero{narrow});
  run(ops::Convert{put_bits(std::vector<uint32_t>{0x7F800001, 0x7FC00000, 0xFFFFFFFF}, DType::fp32), narrow});
  run(ops::Convert{put_bits(std::vector<uint16_t>{0x7C01, 0x7E00, 0xFFFF}, DType::fp16), wide});
  for (const Tensor& tensor : {narrow, wide}) {
    for (const float value : download_floats(backend(), tensor)) EXPECT_TRUE(std::isnan(value));
  }
}

TEST_P(OpTest, ConvertWithinATypeCopiesTheBits) {
  const int64_t halves = size_of(dtype()) / 2;
  for (const auto& [rows, cols, in_gap, out_gap] : {std::array<int64_t, 4>{70, 37, 3, 6}, {3, 20000, 8, 16}}) {
    const std::vector<uint16_t> in = random_bits(rows * (cols + in_gap) * halves);  // NaNs and subnormals among them
    std::vector<uint16_t> expected = random_bits(rows * (cols + out_gap) * halves);
    const Tensor out = put_bits(expected, dtype(), rows).slice_cols(0, cols);
    run(ops::Convert{put_bits(in, dtype(), rows).slice_cols(in_gap, cols), out});
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(&in[(row * (cols + in_gap) + in_gap) * halves], cols * halves,
                  &expected[row * out.stride() * halves]);
    }
    EXPECT_EQ(get_bits<uint16_t>(out), expected);
  }
}

TEST_P(OpTest, ZeroClears) {
  const Tensor tensor = output(130, 77);
  run(ops::Zero{tensor});
  EXPECT_EQ(get(tensor), Matrix(130, 77));
}

TEST_P(OpTest, NormalValuesDependOnlyOnTheirGlobalIndex) {
  const RandomKey key = RandomKey{1}.fold("weight");
  const Tensor whole = output(201, 99, DType::fp32);
  const Tensor shard = output(5, 10, DType::fp32);
  run(ops::FillNormal{whole, key, 1, 2, 0, 99});
  run(ops::FillNormal{shard, key, 1, 2, 7 * 99 + 33, 99});
  const Matrix values = get(whole);
  const Matrix part = get(shard);
  for (int64_t i = 0; i < 50; ++i) EXPECT_EQ(part(i / 10, i % 10), values(7 + i / 10, 33 + i % 10));

  std::array<double, 5> moments{};
  for (const double value : values.values) {
    for (int power = 1; power < 5; ++power) moments.at(power) += std::pow((value - 1) / 2, power) / (201 * 99);
  }
  EXPECT_NEAR(moments[1], 0, 0.03);  // four standard errors each
  EXPECT_NEAR(moments[2], 1, 0.04);
  EXPECT_NEAR(moments[4], 3, 0.28);
}

TEST_P(OpTest, WrongOperandsAreNamed) {
  try {
    run(ops::Matmul{.a = output(2, 3), .b = output(4, 5), .out = output(2, 5)});
    FAIL();
  } catch (const std::logic_error& error) {
    const std::string type(name_of(dtype()));
    EXPECT_EQ(error.what(), "matmul: b is " + type + "[4, 5], but must be " + type + "[3, 5]");
  }
}

TEST_P(OpTest, AnFp8ProductHasOneForm) {
  const Tensor a = put_bits(std::vector<uint8_t>(256), DType::e4m3, 16);
  const Tensor one = put(Matrix(1, 1, 1), DType::fp32);
  const ops::Matmul right{a, a, {}, output(16, 16, DType::bf16), false, true, false, one, one};
  EXPECT_NO_THROW(check_operands(right));
  std::vector<ops::Matmul> wrong(8, right);
  wrong[0].transpose_a = true;
  wrong[1].transpose_b = false;
  wrong[2].b_unscale = {};
  wrong[3].a = wrong[3].b = a.view(0, 16, 8);
  wrong[4].b = right.out;
  wrong[5].a = wrong[5].b = right.out;
  wrong[6].out = output(16, 16, DType::fp16);
  wrong[7].a_unscale = put(Matrix(1, 3), DType::fp32).slice_cols(2, 1);
  for (const ops::Matmul& op : wrong) EXPECT_THROW(check_operands(op), std::logic_error) << &op - wrong.data();
}

}  // namespace
}  // namespace lockstep::test
