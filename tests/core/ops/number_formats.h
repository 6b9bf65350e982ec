// FP8 and fp16 from their definitions, for the tests of the ops that make and multiply them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "core/dtype.h"
#include "tests/support/numbers.h"

namespace lockstep::test {

inline Matrix transpose(const Matrix& matrix) {
  Matrix result(matrix.cols, matrix.rows);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t col = 0; col < matrix.cols; ++col) result(col, row) = matrix(row, col);
  }
  return result;
}

/// A format's finite values from zero up, by its definition. A value's place is its code.
inline std::vector<double> values_of(DType format) {
  const auto [steps, smallest, largest] = format == DType::fp16   ? std::array{1024.0, 0x1p-24, 65504.0}
                                          : format == DType::e4m3 ? std::array{8.0, 0x1p-9, 448.0}
                                                                  : std::array{4.0, 0x1p-16, 57344.0};
  std::vector<double> values = {0};
  for (double step = smallest; values.back() < largest;) {
    if (values.back() == 2 * steps * step) step *= 2;
    values.push_back(values.back() + step);
  }
  return values;
}

/// The nearest, or of two the one whose code is even.
inline uint8_t fp8_code(const std::vector<double>& values, double value) {
  if (std::isnan(value)) return 0x7F;
  const double size = std::min(std::abs(value), values.back());
  int64_t code = std::ranges::lower_bound(values, size) - values.begin();
  if (code > 0) {
    const double middle = (values[code - 1] + values[code]) / 2;
    if (size < middle || (size == middle && code % 2 == 1)) --code;
  }
  return static_cast<uint8_t>(code + (std::signbit(value) ? 0x80 : 0));
}

inline std::vector<uint8_t> fp8_codes(DType format, const Matrix& matrix) {
  const std::vector<double> values = values_of(format);
  std::vector<uint8_t> codes(matrix.values.size());
  std::ranges::transform(matrix.values, codes.begin(), [&](double value) { return fp8_code(values, value); });
  return codes;
}

}  // namespace lockstep::test
