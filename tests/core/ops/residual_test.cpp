#include <cmath>
#include <numbers>

#include "tests/core/ops/op_test.h"

namespace lockstep::test {
namespace {

constexpr std::pair<int64_t, int64_t> kShapes[] = {{3, 5}, {70, 37}, {130, 264}, {6, 4104}};

/// A central difference, which checks a hand-derived gradient without repeating the derivation.
template <class Function>
double slope(const Function& f, double x) {
  return (f(x + 1e-5) - f(x - 1e-5)) / 2e-5;
}

double reference_gelu(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}
double reference_exact_gelu(double x) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); }
double reference_silu(double x) { return x / (1 + std::exp(-x)); }
double reference_squared_relu(double x) { return x > 0 ? x * x : 0; }

struct RowStats {
  double mean = 0;
  double scale = 0;

  RowStats(const Matrix& x, int64_t row, ops::NormKind kind) {
    const auto width = static_cast<double>(x.cols);
    for (int64_t c = 0; c < x.cols && kind == ops::NormKind::layernorm; ++c) mean += x(row, c) / width;
    double variance = 0;
    for (int64_t c = 0; c < x.cols; ++c) variance += std::pow(x(row, c) - mean, 2) / width;
    scale = 1 / std::sqrt(variance + 1e-3);
  }
};

TEST_P(OpTest, BiasDropoutAdd) {
  for (const auto& [rows, cols] : kShapes) {
    const Matrix in = random(rows, cols);
    const Matrix bias = random(1, cols);
    const Matrix residual = random(rows, cols);
    const Dropout dropout{0.25F, RandomKey{3}, 11, 2, 0, rows == 70 ? 13 : 0};
    Matrix dropped(rows, cols);
    Matrix fused(rows, cols);
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < cols; ++c) {
        const double factor = dropout_factor(dropout, r, 0, dropout.first_channel + c);
        dropped(r, c) = in(r, c) * factor;
        fused(r, c) = residual(r, c) + (in(r, c) + bias(0, c)) * factor * 0.75;
      }
    }
    const Tensor x = put(in);
    const Tensor out = output(rows, cols, dtype(), 8);
    run(ops::BiasDropoutAdd{.in = x, .out = out, .dropout = dropout});
    EXPECT_TRUE(within(get(out), dropped, tolerance()));
    run(ops::BiasDropoutAdd{x, put(bias), put(residual), x, dropout, 0.75F});
    EXPECT_TRUE(within(get(x), fused, tolerance()));
  }
}

TEST_P(OpTest, RunsOfRowsHaveTheDropoutOfTheirPlaces) {
  const Dropout dropout{0.5F, RandomKey{3}, 11, 4};
  const Tensor x = put(Matrix(6, 19, 1));
  run(ops::BiasDropoutAdd{.in = x, .out = x, .dropout = dropout, .runs = {.length = 2, .gap = 3}});
  Matrix expected(0, 19);
  for (const int64_t place : {0, 1, 5, 6, 10, 11}) {
    for (int64_t c = 0; c < 19; ++c) expected.values.push_back(dropout_factor(dropout, place, 0, c));
  }
  EXPECT_EQ(get(x).values, expected.values);
}

TEST_P(OpTest, NormForwardAndBackward) {
  for (const auto kind : {ops::NormKind::layernorm, ops::NormKind::rmsnorm}) {
    for (const auto& [rows, cols] : kShapes) {
      const bool has_bias = kind == ops::NormKind::layernorm;
      const Matrix x = random(rows, cols);
      const float offset = rows == 70 ? 1 : 0;
      const Matrix gain = random(1, cols);
      const Matrix bias = has_bias ? random(1, cols) : Matrix(1, cols);
      const Matrix d_out = random(rows, cols);
      const Matrix d_residual = has_bias ? random(rows, cols) : Matrix(rows, cols);

      Matrix out(rows, cols);
      Matrix d_x = d_residual;
      Matrix d_gain = gain;
      Matrix d_bias = bias;
      for (int64_t r = 0; r < rows; ++r) {
        const auto [mean, scale] = RowStats(x, r, kind);
        double sum = 0;
        double dot = 0;
        for (int64_t c = 0; c < cols; ++c) {
          const double normal = (x(r, c) - mean) * scale;
          out(r, c) = normal * (gain(0, c) + offset) + bias(0, c);
          d_gain(0, c) += d_out(r, c) * normal;
          d_bias(0, c) += d_out(r, c);
          sum += has_bias ? d_out(r, c) * (gain(0, c) + offset) : 0;
          dot += d_out(r, c) * (gain(0, c) + offset) * normal;
        }
        for (int64_t c = 0; c < cols; ++c) {
          d_x(r, c) += scale * (d_out(r, c) * (gain(0, c) + offset) -
                                (sum + dot * (x(r, c) - mean) * scale) / static_cast<double>(cols));
        }
      }

      const ops::Norm forward{kind,
                              {},
                              put(x),
                              put(gain),
                              has_bias ? put(bias) : Tensor(),
                              output(rows, cols),
                              output(rows, 2, DType::fp32),
                              1e-3F,
                              {},
                              offset};
      run(forward);
      EXPECT_TRUE(within(get(forward.out), out, tolerance()));

      const Tensor d = put(d_out);
      const ops::NormBackward backward{kind,
                                       forward.x,
                                       forward.stats,
                                       forward.gain,
                                       d,
                                       has_bias ? put(d_residual) : Tensor(),
                                       d,
                                       put(gain, DType::fp32),
                                       has_bias ? put(bias, DType::fp32) : Tensor(),
                                       {},
                                       offset};
      run(backward);
      EXPECT_TRUE(within(get(d), d_x, tolerance()));
      EXPECT_TRUE(within(get(backward.d_gain), d_gain, tolerance(DType::fp32)));
      EXPECT_TRUE(!has_bias || within(get(backward.d_bias), d_bias, tolerance(DType::fp32)));

      const Tensor frozen = put(d_out);
      run(ops::NormBackward{
          kind, forward.x, forward.stats, forward.gain, frozen, backward.d_residual, frozen, {}, {}, {}, offset});
      EXPECT_EQ(get(frozen), get(d));
    }
  }
}

TEST_P(OpTest, FusedAddAndNormEqualTheTwoOps) {
  for (const auto& [rows, cols] : kShapes) {
    const ops::BiasDropoutAdd add{put(random(rows, cols)),
                                  put(random(1, cols)),
                                  put(random(rows, cols)),
                                  output(rows, cols),
                                  {0.1F, RandomKey{5}, 0, 3}};
    const ops::Norm apart{ops::NormKind::layernorm,     {},   add.out, put(random(1, cols)), {}, output(rows, cols),
                          output(rows, 2, DType::fp32), 1e-5F};
    run(add);
    run(apart);

    ops::Norm fused = apart;
    fused.add = add;
    fused.x = fused.add.out = add.in;
    fused.out = output(rows, cols);
    run(fused);
    EXPECT_EQ(get(fused.x), get(apart.x));
    EXPECT_EQ(get(fused.out), get(apart.out));
  }
}

TEST_P(OpTest, NormRepeatsFromTheSumThatItStored) {
  for (const auto kind : {ops::NormKind::layernorm, ops::NormKind::rmsnorm}) {
    for (const auto& [rows, cols] : kShapes) {
      const Tensor x = output(rows, cols);
      const ops::BiasDropoutAdd add{
          put(random(rows, cols)), put(random(1, cols)), put(random(rows, cols)), x, {0.1F, RandomKey{5}, 0, 3}};
      const ops::Norm first{
          kind, add, x, put(random(1, cols)), put(random(1, cols)), output(rows, cols), output(rows, 2, DType::fp32),
          1e-5F};
      const ops::Norm again{kind, {}, x, first.gain, first.bias, output(rows, cols), output(rows, 2, DType::fp32),
                            1e-5F};
      run(first);
      run(again);
      EXPECT_EQ(get(again.out), get(first.out));
      EXPECT_EQ(get(again.stats), get(first.stats));
    }
  }
}

TEST_P(OpTest, LayerNormSurvivesALargeMean) {
  Matrix x(1, 64, 4096);
  Matrix expected(1, 64, -1);
  for (int64_t c = 0; c < 64; c += 2) {
    x(0, c) += 32;
    expected(0, c) = 1;
  }
  const Tensor out = output(1, 64);
  run(ops::Norm{
      ops::NormKind::layernorm, {}, put(x), put(Matrix(1, 64, 1)), {}, out, output(1, 2, DType::fp32), 1e-5F});
  EXPECT_TRUE(within(get(out), expected, tolerance()));
}

TEST_P(OpTest, ActivationsForwardAndBackward) {
  for (const auto& [kind, curve] : {std::pair(ops::ActivationKind::gelu, &reference_gelu),
                                    {ops::ActivationKind::swiglu, &reference_silu},
                                    {ops::ActivationKind::geglu, &reference_gelu},
                                    {ops::ActivationKind::exact_gelu, &reference_exact_gelu},
                                    {ops::ActivationKind::squared_relu, &reference_squared_relu}}) {
    for (const auto& [rows, cols] : kShapes) {
      const bool gated = kind == ops::ActivationKind::swiglu || kind == ops::ActivationKind::geglu;
      Matrix in = random(rows, gated ? 2 * cols : cols, 2);
      in(0, 0) = -200;  // where exp would overflow
      in(0, 1) = 16;
      const Matrix d_out = random(rows, cols);
      Matrix out(rows, cols);
      Matrix d_in(rows, in.cols);
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t c = 0; c < cols; ++c) {
          const double up = gated ? in(r, cols + c) : 1;
          out(r, c) = curve(in(r, c)) * up;
          d_in(r, c) = d_out(r, c) * up * slope(curve, in(r, c));
          if (gated) d_in(r, cols + c) = d_out(r, c) * curve(in(r, c));
        }
      }
      const Tensor x = put(in);
      const Tensor y = output(rows, cols);
      run(ops::Activation{kind, x, y});
      run(ops::ActivationBackward{kind, x, put(d_out), x});
      EXPECT_TRUE(within(get(y), out, tolerance()));
      EXPECT_TRUE(within(get(x), d_in, tolerance()));
    }
  }
}

TEST_P(OpTest, SoftCapForwardAndBackward) {
  const auto capped = [](double x) { return 3 * std::tanh(x / 3); };
  for (const auto& [rows, cols] : kShapes) {
    Matrix in = random(rows, cols, rows == 70 ? 0.01 : 4);  // a cap leaves small values all their digits
    if (rows == 3) in(0, 0) = -4096;
    const Matrix d_out = random(rows, cols);
    Matrix out(rows, cols);
    Matrix d_in(rows, cols);
    for (size_t i = 0; i < in.values.size(); ++i) {
      out.values[i] = capped(in.values[i]);
      d_in.values[i] = d_out.values[i] * slope(capped, in.values[i]);
    }
    const Tensor x = put(in, dtype(), 8);
    const Tensor d = put(d_out);
    run(ops::SoftCap{x, d, d, 3});
    run(ops::SoftCap{x, {}, x, 3});
    EXPECT_TRUE(within(get(x), out, tolerance()));
    EXPECT_TRUE(within(get(d), d_in, tolerance()));
  }
}

TEST_P(OpTest, GeluInAProductsEpilogues) {
  const auto [m, n, k] = std::tuple(37, 24, 16);
  const Matrix a = random(m, k);
  const Matrix b = random(k, n, 0.5);
  for (const bool has_bias : {false, true}) {
    const Matrix bias = has_bias ? random(1, n) : Matrix(1, n);
    const ops::Matmul forward{.a = put(a),
                              .b = put(b),
                              .bias = has_bias ? put(bias) : Tensor(),
                              .out = output(m, n),
                              .epilogue = ops::Epilogue::gelu,
                              .gelu_input = output(m, n, dtype(), 8)};
    const ops::Matmul backward{.a = forward.a,
                               .b = forward.b,
                               .out = output(m, n),
                               .epilogue = ops::Epilogue::gelu_backward,
                               .gelu_input = forward.gelu_input};
    run(forward);
    run(backward);
    const Matrix stored = get(forward.gelu_input);
    Matrix input(m, n);
    Matrix activated(m, n);
    Matrix gradient(m, n);
    for (int64_t i = 0; i < input.rows * input.cols; ++i) {
      double product = 0;
      for (int64_t j = 0; j < k; ++j) product += a(i / n, j) * b(j, i % n);
      input.values[i] = product + bias(0, i % n);
      activated.values[i] = reference_gelu(input.values[i]);
      gradient.values[i] = product * slope(reference_gelu, stored.values[i]);
    }
    // A GPU's library may use the hardware's tanh, which has 11 bits.
    const double allowed = GetParam().needs_gpu ? tolerance() + 0x1p-11 : tolerance();
    EXPECT_TRUE(within(stored, input, tolerance()));
    EXPECT_TRUE(within(get(forward.out), activated, allowed));
    EXPECT_TRUE(within(get(backward.out), gradient, allowed));
  }
}

}  // namespace
}  // namespace lockstep::test
