// The one definition of the per-element maths, for a GPU thread's float and for a CPU's vector alike.
//
// This file is included inside a back end's namespace, once for each instruction set, because a function must be
// compiled for the instructions it uses. The includer provides:
//   Real                  a type that converts from float and has + − × ÷
//   exp_of, sqrt_of       functions of a Real
//   abs_of                likewise
//   mul_add(a, b, c)      a × b + c, rounded once
//   if_less(a, b, x, y)   a < b ? x : y
//   LOCKSTEP_ELEMENT      the attributes of an inline function

LOCKSTEP_ELEMENT Real sigmoid(Real x) { return 1.0F / (1.0F + exp_of(-x)); }

// GELU's tanh form, through ½(1 + tanh u) = sigmoid(2u).
constexpr float kGeluLinear = 1.5957691216057308F;  // 2·√(2/π)
constexpr float kGeluCubic = kGeluLinear * 0.044715F;

LOCKSTEP_ELEMENT Real gelu(Real x) { return x * sigmoid(x * mul_add(x * x, kGeluCubic, kGeluLinear)); }

LOCKSTEP_ELEMENT Real gelu_slope(Real x) {
  const Real gate = sigmoid(x * mul_add(x * x, kGeluCubic, kGeluLinear));
  return mul_add(x * gate * (1.0F - gate), mul_add(x * x, 3.0F * kGeluCubic, kGeluLinear), gate);
}

/// The standard normal distribution's Φ(x), as e^(−x²/2) times a minimax polynomial in 1 / (1 + |x|/4) for the tail.
LOCKSTEP_ELEMENT Real normal_cdf(Real x) {
  const Real t = 1.0F / mul_add(abs_of(x), 0.25F, 1.0F);
  const Real high = mul_add(mul_add(mul_add(0.0268909884F, t, -0.158597305F), t, 0.30835327F), t, -0.220145084F);
  const Real middle = mul_add(mul_add(mul_add(high, t, 0.211985343F), t, 0.0284142561F), t, 0.104950185F);
  const Real tail = mul_add(mul_add(middle, t, 0.0983398636F), t, 0.0998084594F) * t * exp_of(-0.5F * x * x);
  return if_less(x, 0.0F, tail, 1.0F - tail);
}

LOCKSTEP_ELEMENT Real exact_gelu(Real x) { return x * normal_cdf(x); }

LOCKSTEP_ELEMENT Real exact_gelu_slope(Real x) {
  constexpr float kDensityAtZero = 0.3989422804014327F;  // 1/√(2π)
  return mul_add(x * kDensityAtZero, exp_of(-0.5F * x * x), normal_cdf(x));
}

/// Near 0, where the exponential form cancels, this is Taylor's series.
LOCKSTEP_ELEMENT Real tanh_of(Real x) {
  const Real square = x * x;
  const Real high = mul_add(mul_add(21844.0F / 6081075, square, -1382.0F / 155925), square, 62.0F / 2835);
  const Real series = mul_add(mul_add(mul_add(high, square, -17.0F / 315), square, 2.0F / 15), square, -1.0F / 3);
  return if_less(square, 0.25F, mul_add(series * square, x, x), mul_add(sigmoid(2.0F * x), 2.0F, -1.0F));
}

/// The soft cap's slope, from its result as a share of the cap. A masked score of −∞ gets 0.
LOCKSTEP_ELEMENT Real soft_cap_slope(Real share) { return if_less(share, -1.0F, 0.0F, mul_add(-share, share, 1.0F)); }

LOCKSTEP_ELEMENT Real relu(Real x) { return if_less(x, 0.0F, 0.0F, x); }  // NaN stays NaN
LOCKSTEP_ELEMENT Real squared_relu(Real x) { return relu(x) * relu(x); }
LOCKSTEP_ELEMENT Real squared_relu_slope(Real x) { return 2.0F * relu(x); }

struct RealPair {
  Real first;
  Real second;
};

LOCKSTEP_ELEMENT Real swiglu(Real gate, Real up) { return gate * sigmoid(gate) * up; }

/// SwiGLU's backward pass: the gradients of `gate` and of `up`, in that order.
LOCKSTEP_ELEMENT RealPair swiglu_gradients(Real gate, Real up, Real d_out) {
  const Real open = sigmoid(gate);
  return {d_out * up * open * mul_add(gate, 1.0F - open, 1.0F), d_out * gate * open};
}

LOCKSTEP_ELEMENT Real geglu(Real gate, Real up) { return gelu(gate) * up; }

LOCKSTEP_ELEMENT RealPair geglu_gradients(Real gate, Real up, Real d_out) {
  return {d_out * up * gelu_slope(gate), d_out * gelu(gate)};
}

constexpr float kSwigluLimit = 7;
constexpr float kSwigluAlpha = 1.702F;

// A NaN passes both clamps.
LOCKSTEP_ELEMENT Real clamped_gate(Real gate) { return if_less(kSwigluLimit, gate, kSwigluLimit, gate); }
LOCKSTEP_ELEMENT Real clamped_up(Real up) { return if_less(up, -kSwigluLimit, -kSwigluLimit, clamped_gate(up)); }

LOCKSTEP_ELEMENT Real clamped_swiglu(Real gate, Real up) {
  return clamped_gate(gate) * sigmoid(kSwigluAlpha * clamped_gate(gate)) * (clamped_up(up) + 1.0F);
}

LOCKSTEP_ELEMENT RealPair clamped_swiglu_gradients(Real gate, Real up, Real d_out) {
  const RealPair inside = swiglu_gradients(kSwigluAlpha * clamped_gate(gate), clamped_up(up) + 1.0F, d_out);
  return {if_less(kSwigluLimit, gate, 0.0F, inside.first),
          if_less(kSwigluLimit, abs_of(up), 0.0F, inside.second * (1 / kSwigluAlpha))};
}

// Each activation by its kind, which is the same for all of an op's elements.

LOCKSTEP_ELEMENT Real ungated(ops::ActivationKind kind, Real x) {
  if (kind == ops::ActivationKind::gelu) return gelu(x);
  return kind == ops::ActivationKind::exact_gelu ? exact_gelu(x) : squared_relu(x);
}

LOCKSTEP_ELEMENT Real ungated_slope(ops::ActivationKind kind, Real x) {
  if (kind == ops::ActivationKind::gelu) return gelu_slope(x);
  return kind == ops::ActivationKind::exact_gelu ? exact_gelu_slope(x) : squared_relu_slope(x);
}

LOCKSTEP_ELEMENT Real gated(ops::ActivationKind kind, Real gate, Real up) {
  if (kind == ops::ActivationKind::swiglu) return swiglu(gate, up);
  return kind == ops::ActivationKind::geglu ? geglu(gate, up) : clamped_swiglu(gate, up);
}

LOCKSTEP_ELEMENT RealPair gated_gradients(ops::ActivationKind kind, Real gate, Real up, Real d_out) {
  if (kind == ops::ActivationKind::swiglu) return swiglu_gradients(gate, up, d_out);
  return kind == ops::ActivationKind::geglu ? geglu_gradients(gate, up, d_out)
                                            : clamped_swiglu_gradients(gate, up, d_out);
}

LOCKSTEP_ELEMENT RealPair rotate(RealPair x, Real cosine, Real sine) {
  return {mul_add(x.first, cosine, -(x.second * sine)), mul_add(x.second, cosine, x.first * sine)};
}

struct AdamElement {
  Real weight;
  Real mean;
  Real variance;
};

/// The moments of an embedding row that no token touches decay without end. They become zero before they reach the
/// subnormal range, in which some processors are a hundred times slower.
LOCKSTEP_ELEMENT Real zero_if_tiny(Real moment) { return if_less(abs_of(moment), 0x1p-110F, 0.0F, moment); }

LOCKSTEP_ELEMENT Real running_mean(Real mean, Real value, float one_minus_beta) {
  return zero_if_tiny(mul_add(one_minus_beta, value - mean, mean));
}

/// One AdamW step for one weight. `gradient` is already unscaled and clipped.
LOCKSTEP_ELEMENT AdamElement adamw(AdamElement old, Real gradient, ops::StepSizes sizes,
                                   const ops::AdamCoefficients& c) {
  const Real mean = running_mean(old.mean, gradient, c.one_minus_beta1);
  const Real variance =
      zero_if_tiny(mul_add(c.one_minus_beta2, mul_add(gradient, gradient, -old.variance), old.variance));
  const Real step = sizes.step * mean / mul_add(sqrt_of(variance), c.variance_correction, c.epsilon);
  return {mul_add(old.weight, sizes.decay_factor, -step), mean, variance};
}

/// What Muon orthogonalises. `mean` already includes this gradient.
LOCKSTEP_ELEMENT Real muon_direction(Real mean, Real gradient, float one_minus_momentum, bool nesterov) {
  return nesterov ? mul_add(one_minus_momentum, gradient - mean, mean) : mean;
}

/// One Muon step for one weight. Adding 0 turns a direction of −0 into +0, as the replicas' all-reduce of the
/// directions does in some layouts.
LOCKSTEP_ELEMENT Real muon_step(Real weight, Real direction, ops::StepSizes sizes) {
  return mul_add(weight, sizes.decay_factor, -(sizes.step * (direction + 0.0F)));
}
