// The elementary functions that training depends on, from IEEE arithmetic alone. Those of the C library differ in their
// last bit between versions and processors; these give the same bits on every CPU, and are within a few roundings.
#pragma once

#include <cmath>
#include <cstring>

#include "core/integer.h"

namespace lockstep::portable {

/// std::bit_cast, which GPU kernels cannot call.
template <class To, class From>
LOCKSTEP_PORTABLE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// first + x × (second + x × …), by Horner's rule.
template <class... Rest>
LOCKSTEP_PORTABLE double polynomial(double x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return first + x * polynomial(x, rest...);
  }
}

/// The nearest whole number, ties to even, for |x| < 2⁵¹.
LOCKSTEP_PORTABLE inline double nearest_integer(double x) { return (x + 0x1.8p52) - 0x1.8p52; }

/// The natural logarithm. x must not be negative or subnormal.
LOCKSTEP_PORTABLE inline double log(double x) {
  if (x == 0) return -HUGE_VAL;
  if (x == HUGE_VAL || x != x) return x;
  // x = m × 2^exponent with m from √½ to √2, and log m = 2 artanh((m − 1) / (m + 1)).
  const int64_t exponent = (bit_cast<int64_t>(x) - bit_cast<int64_t>(0.7071067811865476)) >> 52;
  const auto m = bit_cast<double>(bit_cast<int64_t>(x) - exponent * (int64_t{1} << 52));
  const double s = (m - 1) / (m + 1);
  const double series =
      polynomial(s * s, 1, 1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11, 1. / 13, 1. / 15, 1. / 17, 1. / 19, 1. / 21);
  return static_cast<double>(exponent) * 0.6931471805599453 + 2 * s * series;
}

/// eˣ, and 0 below e⁻⁷⁰⁰.
LOCKSTEP_PORTABLE inline double exp(double x) {
  if (x < -700) return 0;
  if (x > 700 || x != x) return x * HUGE_VAL;
  const double doublings = nearest_integer(x * 1.4426950408889634);
  // ln 2 in two parts, the first so short that its product with `doublings` is exact.
  const double rest = (x - doublings * 0x1.62e42feep-1) - doublings * 0x1.a39ef35793c76p-33;
  const double series = polynomial(rest, 1, 1., 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320,
                                   1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
  return series * bit_cast<double>((static_cast<int64_t>(doublings) + 1023) << 52);
}

/// xʸ for x ≥ 0. The error grows with |y log x|, by about one rounding for each unit of it.
LOCKSTEP_PORTABLE inline double pow(double x, double y) {
  if (y == 0) return 1;
  if (y == 1) return x;
  if (y == 2) return x * x;
  return y == 0.5 ? sqrt(x) : portable::exp(y * portable::log(x));
}

struct CosSin {
  double cos;
  double sin;
};

/// The cosine and sine of an angle that is given in turns, of 2π each.
LOCKSTEP_PORTABLE inline CosSin cos_sin_of_turns(double turns) {
  const double quarters = nearest_integer(4 * turns);
  const double x = (turns - quarters / 4) * 6.283185307179586;  // within ±π/4
  const double cos = polynomial(-x * x, 1, 1. / 2, 1. / 24, 1. / 720, 1. / 40320, 1. / 3628800, 1. / 479001600,
                                1. / 87178291200, 1. / 20922789888000);
  const double sin = x * polynomial(-x * x, 1, 1. / 6, 1. / 120, 1. / 5040, 1. / 362880, 1. / 39916800, 1. / 6227020800,
                                    1. / 1307674368000);
  const auto quadrant = static_cast<int64_t>(quarters);
  const CosSin turned = (quadrant & 1) != 0 ? CosSin{-sin, cos} : CosSin{cos, sin};
  return (quadrant & 2) != 0 ? CosSin{-turned.cos, -turned.sin} : turned;
}

}  // namespace lockstep::portable
