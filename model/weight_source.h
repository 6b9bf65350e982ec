#pragma once

#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "core/integer.h"

namespace lockstep {

/// The unsharded shapes of tensors, [rows, columns] or [length], by Lockstep's names for them.
using Shapes = std::map<std::string, std::vector<int64_t>>;

/// A stored tensor may have more dimensions, of which all but the last count as rows.
inline int64_t rows_of(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies());
}

/// The transpose of a row-major matrix that has `rows` rows.
inline std::vector<float> transposed(const std::vector<float>& values, int64_t rows) {
  std::vector<float> result(values.size());
  const int64_t cols = rows > 0 ? std::ssize(values) / rows : 0;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) result[col * rows + row] = values[row * cols + col];
  }
  return result;
}

/// A tensor in host memory.
struct WholeTensor {
  std::string name;
  std::vector<int64_t> shape;
  std::shared_ptr<const float> values;
};
using WholeTensors = std::vector<WholeTensor>;

/// A whole model's weights, wherever and however they are stored. Any rank can read any part, and none reads it all.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  virtual const Shapes& shapes() const = 0;
  /// Reads a rectangle of a tensor, in row-major order. A vector counts as one row.
  virtual std::vector<float> read(const std::string& tensor, Range rows, Range cols) const = 0;
};

}  // namespace lockstep
