// Muon's ops one by one, and its whole update against a restatement in fp64.
#include <algorithm>
#include <array>
#include <cmath>

#include "tests/core/ops/op_test.h"
#include "tests/support/rig.h"

namespace lockstep::test {
namespace {

/// Matrix number `index` of `count` that lie one below the other.
Matrix item_of(const Matrix& stack, int64_t count, int64_t index) {
  Matrix item(stack.rows / count, stack.cols);
  std::copy_n(stack.values.begin() + index * std::ssize(item.values), item.values.size(), item.values.begin());
  return item;
}

Matrix flipped(const Matrix& matrix, bool is_wanted = true) {
  if (!is_wanted) return matrix;
  Matrix result(matrix.cols, matrix.rows);
  for (int64_t i = 0; i < matrix.rows; ++i) {
    for (int64_t j = 0; j < matrix.cols; ++j) result(j, i) = matrix(i, j);
  }
  return result;
}

Matrix times(const Matrix& a, const Matrix& b) {
  Matrix product(a.rows, b.cols);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t k = 0; k < a.cols; ++k) {
      for (int64_t j = 0; j < b.cols; ++j) product(i, j) += a(i, k) * b(k, j);
    }
  }
  return product;
}

Matrix weighted_sum(double a_weight, Matrix a, double b_weight, const Matrix& b) {
  for (size_t i = 0; i < a.values.size(); ++i) a.values[i] = a_weight * a.values[i] + b_weight * b.values[i];
  return a;
}

double norm_of(const std::vector<double>& values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::sqrt(squares);
}

/// The iteration as the documentation of torch.optim.Muon states it.
Matrix orthogonalized(const Matrix& u, int steps) {
  Matrix x = flipped(u, u.rows > u.cols);
  x = weighted_sum(1 / std::max(norm_of(x.values), 1e-7), x, 0, x);
  for (int step = 0; step < steps; ++step) {
    const Matrix gram = times(x, flipped(x));
    x = weighted_sum(3.4445, x, 1, times(weighted_sum(-4.7750, gram, 2.0315, times(gram, gram)), x));
  }
  return flipped(x, u.rows > u.cols);
}

TEST_P(OpTest, BatchedMatmulWritesOnlyItsRectangles) {
  constexpr int64_t kRows = 41;
  constexpr int64_t kCols = 52;
  constexpr int64_t kDepth = 35;
  const Range rows{16, kRows};
  const Range cols{8, 45};
  for (const bool is_bitwise : {false, true}) {
    backend().set_bitwise(is_bitwise);
    for (const auto& [count, transpose_a, transpose_b, type] :
         {std::tuple(1, false, false, dtype()), {3, false, true, DType::fp32}, {4, true, false, dtype()}}) {
      const Matrix a = transpose_a ? gemm_operand(count * kDepth, kRows) : gemm_operand(count * kRows, kDepth);
      const Matrix b = transpose_b ? gemm_operand(count * kCols, kDepth) : gemm_operand(count * kDepth, kCols);
      Matrix expected(count * kRows, kCols, 7);
      const Tensor out = put(expected, type, 3);
      run(ops::BatchedMatmul{count, put(a, dtype(), 1), put(b), out, transpose_a, transpose_b, rows, cols});
      for (int64_t index = 0; index < count; ++index) {
        const Matrix product =
            times(flipped(item_of(a, count, index), transpose_a), flipped(item_of(b, count, index), transpose_b));
        for (int64_t i = rows.begin; i < rows.end; ++i) {
          for (int64_t j = cols.begin; j < cols.end; ++j) expected(index * kRows + i, j) = product(i, j);
        }
      }
      EXPECT_TRUE(within(get(out), expected, tolerance(type))) << count << (is_bitwise ? ", bitwise" : "");
    }
  }
}

TEST_P(OpTest, NormalizeRowsHasASmallestNorm) {
  for (const int64_t length : {1, 37, 20011}) {
    Matrix in = random(3, length);
    for (int64_t col = 0; col < length; ++col) {
      in(1, col) = 0;
      in(2, col) *= 0x1p-24;
    }
    const Tensor out = output(3, length, dtype(), 5);
    run(ops::NormalizeRows{put(in, DType::fp32, 2), out, 0x1p-14F});
    for (int64_t row = 0; row < 3; ++row) {
      const Matrix own = item_of(in, 3, row);
      const Matrix expected = weighted_sum(1 / std::max(norm_of(own.values), 0x1p-14), own, 0, own);
      EXPECT_TRUE(within(item_of(get(out), 3, row), expected, tolerance())) << "row " << row << " of " << length;
    }
  }
}

TEST_P(OpTest, SymmetrizeReadsOnlyTheLowerTriangles) {
  for (const int64_t side : {1, 5, 16, 43}) {
    Matrix lower = random(3 * side, side);
    Matrix mirrored = lower;
    for (int64_t row = 0; row < lower.rows; ++row) {
      for (int64_t col = row % side + 1; col < side; ++col) {
        mirrored(row, col) = lower(row - row % side + col, row % side);
        lower(row, col) = NAN;
      }
    }
    const Tensor out = output(3 * side, side, dtype(), 3);
    run(ops::Symmetrize{.lower = put(lower, DType::fp32, 1), .out = out});
    EXPECT_EQ(get(out), mirrored);

    run(ops::Symmetrize{put(lower, DType::fp32), out, 2, out, -0.5F, 3});
    Matrix expected = weighted_sum(2, mirrored, -0.5, mirrored);
    for (int64_t row = 0; row < lower.rows; ++row) expected(row, row % side) += 3;
    EXPECT_TRUE(within(get(out), expected, tolerance()));
  }
}

struct MuonCase {
  Overrides keys;
  double momentum = 0.95;
  bool nesterov = true;
  int steps = 5;
  bool is_original = false;
};

/// The shape of one matrix of a parameter that Muon takes in the model below; nothing for AdamW's parameters.
std::optional<std::pair<int64_t, int64_t>> muon_shape(const std::string& name) {
  const std::map<std::string, std::pair<int64_t, int64_t>> shapes = {
      {"q_proj", {16, 100}},          {"k_proj", {8, 100}},
      {"v_proj", {8, 100}},           {"o_proj", {100, 16}},
      {"mlp.gate_proj", {104, 100}},  {"mlp.up_proj", {104, 100}},
      {"mlp.down_proj", {100, 104}},  {"experts.gate_up_proj", {6, 100}},
      {"experts.down_proj", {100, 6}}};
  for (const auto& [module, shape] : shapes) {
    if (name.ends_with(module + ".weight")) return shape;
  }
  return std::nullopt;
}

/// One step of Muon for one parameter, at a rate of 0.5 and a decay of 0.1. Returns the change of its weights.
std::vector<double> muon_change(const MuonCase& muon, std::pair<int64_t, int64_t> shape,
                                const std::vector<double>& weights, const std::vector<double>& gradient,
                                std::vector<double>& mean) {
  const auto [rows, cols] = shape;
  Matrix u(std::ssize(gradient) / cols, cols);
  mean.resize(gradient.size());
  for (size_t i = 0; i < mean.size(); ++i) {
    mean[i] = muon.momentum * mean[i] + (1 - muon.momentum) * gradient[i];
    u.values[i] = muon.nesterov ? (1 - muon.momentum) * gradient[i] + muon.momentum * mean[i] : mean[i];
  }
  const double scale = muon.is_original
                           ? std::sqrt(std::max(1.0, static_cast<double>(rows) / static_cast<double>(cols)))
                           : 0.2 * std::sqrt(std::max(rows, cols));
  std::vector<double> change;
  for (int64_t index = 0; index < u.rows / rows; ++index) {
    for (const double x : orthogonalized(item_of(u, u.rows / rows, index), muon.steps).values)
      change.push_back(-0.5 * (0.1 * weights[change.size()] + scale * x));
  }
  return change;
}

TEST_P(OpTest, MuonsUpdateMatchesFloat64) {
  const Overrides model = {
      "model.num_layers=2",          "model.hidden_size=100",      "model.num_attention_heads=4",
      "model.ffn_hidden_size=104",   "model.num_experts=3",        "model.moe_layer_freq=0,1",
      "model.moe_ffn_hidden_size=6", "model.init_method_std=0.02", "optimizer.lr=0.5",
      "optimizer.weight_decay=0.1",  "optimizer.clip_grad=2",      "run.precision=" + std::string(name_of(dtype()))};
  const MuonCase other{{"optimizer.muon_momentum=0.5", "optimizer.muon_nesterov=false", "optimizer.muon_num_ns_steps=3",
                        "optimizer.muon_scale_mode=original"},
                       0.5,
                       false,
                       3,
                       true};
  const MuonCase muon = dtype() == DType::fp16 ? other : MuonCase();  // fp16 iterates as bf16 does
  for (const MuonCase& setting : dtype() == DType::fp32 ? std::vector{muon, other} : std::vector{muon}) {
    Rig rig(model + setting.keys + Overrides{"optimizer.type=muon"}, nullptr, GetParam().make());
    Rig adamw(model, nullptr, GetParam().make());
    NamedTensors means;
    for (int64_t step = 1; step <= 2; ++step) {
      const NamedTensors before = rig.weights();
      NamedTensors gradients;
      double squares = 0;
      for (const auto& [name, values] : before) {
        gradients[name] = random(1, std::ssize(values), static_cast<double>(step)).values;
        // The last expert gets no token in the second step, and the first never does.
        const int64_t each = name.find("experts.") != std::string::npos ? std::ssize(values) / 3 : 0;
        std::fill_n(gradients[name].begin(), each, 0);
        std::fill_n(gradients[name].rbegin(), step == 2 ? each : 0, 0);
        squares += std::pow(norm_of(gradients[name]), 2);
      }
      for (Rig* each : {&rig, &adamw}) {
        each->set_gradients(gradients);
        each->trainer().apply_update({.targets = 1}, step);
      }
      const NamedTensors by_adamw = adamw.weights();
      for (auto [name, after] : rig.weights()) {
        const auto shape = muon_shape(name);
        EXPECT_TRUE(shape || after == by_adamw.at(name)) << name;
        if (!shape) continue;
        for (double& gradient : gradients[name]) gradient *= 2 / std::sqrt(squares);  // clipping comes first
        for (size_t i = 0; i < after.size(); ++i) after[i] -= before.at(name)[i];
        EXPECT_TRUE(within(after, muon_change(setting, *shape, before.at(name), gradients[name], means[name]),
                           dtype() == DType::fp32 ? 1e-5 : 3e-2))
            << name << " at step " << step;
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::test
