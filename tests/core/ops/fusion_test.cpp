// The casts and sums that norms and activations make on the way, against the ops that make them alone.
#include "core/function_ref.h"
#include "tests/core/ops/op_test.h"

namespace lockstep::test {
namespace {

/// With a pack, a tile and a band of tiles cut short.
constexpr std::pair<int64_t, int64_t> kFusedShapes[] = {{1, 5}, {37, 48}, {70, 531}};
constexpr ops::ActivationKind kActivations[] = {ops::ActivationKind::gelu, ops::ActivationKind::swiglu,
                                                ops::ActivationKind::squared_relu, ops::ActivationKind::geglu,
                                                ops::ActivationKind::exact_gelu};

class FusionTest : public OpTest {
 protected:
  Tensor bf16(int64_t rows, int64_t cols) { return put(random(rows, cols), DType::bf16); }

  /// `fused(out, cast)` runs an op whose result is `values`. Every choice of outputs must give Quantize's bytes.
  void expect_the_cast_of(const Tensor& values, FunctionRef<void(const Tensor&, const ops::Fp8Cast&)> fused) {
    for (const DType format : {DType::e4m3, DType::e5m2}) {
      const ops::Fp8Cast expected = dirty_cast(values, format);
      run(ops::Quantize{values, expected});
      const ops::Fp8Cast cast = dirty_cast(values, format);
      fused({}, cast);
      EXPECT_EQ(get_bits<uint8_t>(cast.out), get_bits<uint8_t>(expected.out)) << values.describe();
      EXPECT_EQ(get_bits<uint8_t>(cast.transposed), get_bits<uint8_t>(expected.transposed)) << values.describe();
      EXPECT_EQ(get(cast.amax), get(expected.amax));
      if (format != DType::e4m3) continue;

      const Tensor out = output(values.rows(), values.cols(), DType::bf16, 3);
      const Tensor amax = put(Matrix(1, 1), DType::fp32);
      fused(out, {.amax = amax});
      EXPECT_EQ(get(out), get(values));
      EXPECT_EQ(get(amax), get(expected.amax));
    }
  }

  /// start + the sum of the rows, in fp64.
  static Matrix with_row_sums(Matrix start, const Matrix& rows) {
    for (int64_t i = 0; i < rows.rows * rows.cols; ++i) start.values[i % rows.cols] += rows.values[i];
    return start;
  }

 private:
  ops::Fp8Cast dirty_cast(const Tensor& values, DType format) {
    const auto dirty = [&](int64_t height, int64_t width) {
      return put_bits(std::vector<uint8_t>(height * round_up(width, 16), 0xAA), format, height);
    };
    return {dirty(values.rows(), values.cols()), dirty(values.cols(), values.rows()),
            put(Matrix(1, 1, -73.3), DType::fp32), put(Matrix(1, 1), DType::fp32)};
  }
};

INSTANTIATE_TEST_SUITE_P(Ops, FusionTest, testing::ValuesIn(all_targets()), testing::PrintToStringParamName());

TEST_P(FusionTest, ANormCastsItsOutput) {
  for (const auto kind : {ops::NormKind::layernorm, ops::NormKind::rmsnorm}) {
    for (const auto& [rows, cols] : kFusedShapes) {
      const Tensor x = output(rows, cols, DType::bf16);
      const ops::Norm apart{.kind = kind,
                            .add = {bf16(rows, cols), bf16(1, cols), bf16(rows, cols), x, {0.1F, RandomKey{5}, 0, 3}},
                            .x = x,
                            .gain = bf16(1, cols),
                            .bias = kind == ops::NormKind::layernorm ? bf16(1, cols) : Tensor(),
                            .out = output(rows, cols, DType::bf16),
                            .stats = output(rows, 2, DType::fp32),
                            .epsilon = 1e-5F};
      run(apart);
      expect_the_cast_of(apart.out, [&](const Tensor& out, const ops::Fp8Cast& cast) {
        ops::Norm fused = apart;
        fused.x = fused.add.out = output(apart.x.rows(), apart.x.cols(), DType::bf16);
        fused.stats = output(apart.x.rows(), 2, DType::fp32);
        fused.out = out;
        fused.cast = cast;
        run(fused);
        EXPECT_EQ(get(fused.x), get(apart.x));
        EXPECT_EQ(get(fused.stats), get(apart.stats));
      });
    }
  }
}

TEST_P(FusionTest, AnActivationCastsItsOutputAndItsGradient) {
  for (const auto kind : kActivations) {
    for (const auto& [rows, cols] : kFusedShapes) {
      const bool gated = is_gated(kind);
      const Tensor in = bf16(rows, gated ? 2 * cols : cols);
      const Tensor activated = output(rows, cols, DType::bf16);
      run(ops::Activation{kind, in, activated});
      expect_the_cast_of(
          activated, [&](const Tensor& out, const ops::Fp8Cast& cast) { run(ops::Activation{kind, in, out, cast}); });
      if (gated && cols % 16 != 0) continue;

      const auto zeros = [&] { return put(Matrix(1, in.cols()), DType::fp32); };
      const ops::ActivationBackward apart{kind, in, bf16(rows, cols), output(rows, in.cols(), DType::bf16), zeros()};
      run(apart);
      expect_the_cast_of(apart.d_in, [&](const Tensor& d_in, const ops::Fp8Cast& cast) {
        const ops::ActivationBackward fused{kind, in, apart.d_out, d_in, zeros(), cast};
        run(fused);
        EXPECT_EQ(get(fused.d_bias), get(apart.d_bias));
      });
    }
  }
}

TEST_P(FusionTest, AnActivationsBackwardPassSumsTheGradientThatItStores) {
  for (const auto kind : kActivations) {
    for (const auto& [rows, cols] : {std::pair(1, 5), {70, 131}, {4200, 3}}) {  // the last is summed in three rounds
      const Tensor in = put(random(rows, is_gated(kind) ? 2 * cols : cols));
      const Matrix start = random(1, in.cols());
      const ops::ActivationBackward apart{kind, in, put(random(rows, cols)), output(rows, in.cols())};
      const ops::ActivationBackward fused{kind, in, apart.d_out, in, put(start, DType::fp32)};
      run(apart);
      run(fused);
      EXPECT_EQ(get(fused.d_in), get(apart.d_in));
      EXPECT_TRUE(within(get(fused.d_bias), with_row_sums(start, get(apart.d_in)), tolerance(DType::fp32)));
    }
  }
}

TEST_P(FusionTest, ANormsBackwardPassSumsAnotherTensor) {
  for (const auto& [rows, cols] : {std::pair(1, 5), {37, 531}, {2100, 9}}) {
    const ops::Norm forward{.x = put(random(rows, cols)),
                            .gain = put(random(1, cols)),
                            .out = output(rows, cols),
                            .stats = output(rows, 2, DType::fp32),
                            .epsilon = 1e-5F};
    run(forward);
    const Matrix start = random(1, cols);
    const ops::NormBackward apart{forward.kind,
                                  forward.x,
                                  forward.stats,
                                  forward.gain,
                                  put(random(rows, cols)),
                                  put(random(rows, cols)),
                                  output(rows, cols),
                                  put(start, DType::fp32),
                                  put(start, DType::fp32)};
    ops::NormBackward fused = apart;
    fused.d_x = output(rows, cols);
    fused.d_gain = put(start, DType::fp32);
    fused.d_bias = put(start, DType::fp32);
    fused.sum = {put(random(rows, cols)), put(start, DType::fp32)};
    run(apart);
    run(fused);
    EXPECT_EQ(get(fused.d_x), get(apart.d_x));
    EXPECT_EQ(get(fused.d_gain), get(apart.d_gain));
    EXPECT_TRUE(within(get(fused.d_bias), with_row_sums(start, get(apart.d_out)), tolerance(DType::fp32)));
    EXPECT_TRUE(within(get(fused.sum.out), with_row_sums(start, get(fused.sum.in)), tolerance(DType::fp32)));
  }
}

}  // namespace
}  // namespace lockstep::test
