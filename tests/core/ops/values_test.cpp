// The ops that make values, or convert them from one type to another.
#include <numeric>

#include "tests/core/ops/number_formats.h"
#include "tests/core/ops/op_test.h"

namespace lockstep::test {
namespace {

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

}  // namespace
}  // namespace lockstep::test
