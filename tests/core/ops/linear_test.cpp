#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "tests/core/ops/number_formats.h"
#include "tests/core/ops/op_test.h"

namespace lockstep::test {
namespace {

Matrix add_product(Matrix sum, const Matrix& a, const Matrix& b) {
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t k = 0; k < a.cols; ++k) {
      for (int64_t j = 0; j < b.cols; ++j) sum(i, j) += a(i, k) * b(k, j);
    }
  }
  return sum;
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
