// The MLP's activation functions, and the soft cap on logits.
// core/ops/op.h has the conventions that all ops share.
#pragma once

#include <string_view>

#include "core/ops/values.h"

namespace lockstep::ops {

enum class ActivationKind : std::uint8_t {
  gelu,            ///< in its tanh form
  swiglu,          ///< silu(gate) ⊙ up
  squared_relu,    ///< max(x, 0)²
  exact_gelu,      ///< x Φ(x), with the normal distribution's Φ
  geglu,           ///< gelu(gate) ⊙ up, in the tanh form
  clamped_swiglu,  ///< gpt-oss: g σ(1.702 g) ⊙ (u + 1), with g = min(gate, 7), and u = up clamped to ±7
};

constexpr bool is_gated(ActivationKind kind) {
  return kind == ActivationKind::swiglu || kind == ActivationKind::geglu || kind == ActivationKind::clamped_swiglu;
}

/// The MLP's nonlinearity.
struct Activation {
  static constexpr std::string_view kName = "activation";
  ActivationKind kind = ActivationKind::gelu;
  Tensor in;     ///< [T, n]; with a gate [T, 2n]: the n channels of `gate`, then those of `up`
  Tensor out;    ///< [T, n], overwritten; optional with `cast`
  Fp8Cast cast;  ///< optional: FP8 copies of `out`

  int64_t width() const { return in.cols() / (is_gated(kind) ? 2 : 1); }
  bool operator==(const Activation&) const = default;
};

/// Activation's backward pass: d_in = d_out ⊙ f′(in), or with a gate the gradients of `gate` and `up` side by side. It
/// can also accumulate the gradient of the bias that was added before the activation. `d_in` may alias `in`.
struct ActivationBackward {
  static constexpr std::string_view kName = "activation_backward";
  ActivationKind kind = ActivationKind::gelu;
  Tensor in;      ///< the forward input: [T, n], or with a gate [T, 2n]
  Tensor d_out;   ///< [T, n]
  Tensor d_in;    ///< like `in`, overwritten; optional with `cast`
  Tensor d_bias;  ///< fp32 [1, in's columns], optional: += the sum of d_in's rows, as they are rounded to its type
  Fp8Cast cast;   ///< optional: FP8 copies of `d_in`; with a gate, n must then be a multiple of 16
  bool operator==(const ActivationBackward&) const = default;
};

/// out = cap × tanh(in / cap). Given `d_out` it is the backward pass: out = d_out × (1 − tanh²(in / cap)). `out` may
/// alias either input.
struct SoftCap {
  static constexpr std::string_view kName = "soft_cap";
  Tensor in;     ///< [T, n]
  Tensor d_out;  ///< like `in`, optional
  Tensor out;    ///< like `in`, overwritten
  float cap = 0;
  bool operator==(const SoftCap&) const = default;
};

}  // namespace lockstep::ops
