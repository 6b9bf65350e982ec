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

/// One AdamW step for one weight. `gradient` is already unscaled and clipped. `decay_factor` is 1 − lr × weight decay,
/// or 1 for a weight that does not decay.
LOCKSTEP_ELEMENT AdamElement adamw(AdamElement old, Real gradient, float decay_factor, const ops::AdamCoefficients& c) {
  const Real mean = zero_if_tiny(mul_add(c.one_minus_beta1, gradient - old.mean, old.mean));
  const Real variance =
      zero_if_tiny(mul_add(c.one_minus_beta2, mul_add(gradient, gradient, -old.variance), old.variance));
  const Real step = c.step_size * mean / mul_add(sqrt_of(variance), c.variance_correction, c.epsilon);
  return {mul_add(old.weight, decay_factor, -step), mean, variance};
}
