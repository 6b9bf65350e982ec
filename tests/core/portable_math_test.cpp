// The portable elementary functions against the C library's in long double.
#include <gtest/gtest.h>

#include <numbers>
#include <random>

#include "core/portable_math.h"

namespace lockstep::test {
namespace {

constexpr double kRounding = 0x1p-53;

TEST(PortableMath, IsWithinAFewRoundings) {
  std::mt19937_64 random(1);
  const auto uniform = [&](double low, double high) {
    return low + (high - low) * static_cast<double>(random() >> 11U) * 0x1p-53;
  };
  const auto error = [](double actual, long double expected) {
    return static_cast<double>(std::abs(actual / expected - 1));
  };
  for (int i = 0; i < 20000; ++i) {
    const double x = i % 2 == 0 ? std::exp(uniform(-600, 600)) : uniform(0.5, 2);
    ASSERT_LE(error(portable::log(x), std::log(static_cast<long double>(x))), 6 * kRounding) << x;
    const double y = uniform(-690, 690);
    ASSERT_LE(error(portable::exp(y), std::exp(static_cast<long double>(y))), 4 * kRounding) << y;
    const double beta = uniform(0.8, 1);
    const double steps = std::floor(uniform(1, 100));
    ASSERT_LE(error(portable::pow(beta, steps), std::pow(static_cast<long double>(beta), steps)), 100 * kRounding)
        << beta;
    const double turns = uniform(-1e5, 1e5);
    const long double angle = 2 * std::numbers::pi_v<long double> * std::fmod(turns, 1.0);
    ASSERT_LE(std::abs(portable::cos_sin_of_turns(turns).cos - std::cos(angle)), 3 * kRounding) << turns;
    ASSERT_LE(std::abs(portable::cos_sin_of_turns(turns).sin - std::sin(angle)), 3 * kRounding) << turns;
  }
}

TEST(PortableMath, KeepsTheSpecialValues) {
  EXPECT_EQ(portable::log(1), 0);
  EXPECT_EQ(portable::log(0), -INFINITY);
  EXPECT_EQ(portable::log(INFINITY), INFINITY);
  EXPECT_EQ(portable::exp(0), 1);
  EXPECT_EQ(portable::exp(-INFINITY), 0);
  EXPECT_EQ(portable::exp(1000), INFINITY);
  EXPECT_EQ(portable::pow(0, 3), 0);
  EXPECT_EQ(portable::pow(1, 3.5), 1);
  EXPECT_EQ(portable::cos_sin_of_turns(0.5).cos, -1);
  for (const double result : {portable::log(NAN), portable::exp(NAN), portable::pow(NAN, 3)})
    EXPECT_TRUE(std::isnan(result));
}

}  // namespace

}  // namespace lockstep::test
