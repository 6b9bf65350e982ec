#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "core/backend.h"

namespace lockstep {

/// One value for each flat position of a parameter table. With ZeRO a rank holds only some ranges of the positions.
class FlatBuffer {
 public:
  FlatBuffer() = default;
  /// Allocates zeros for the `held` ranges, which must be ascending. `lead` more elements lie before them in memory.
  FlatBuffer(Backend& backend, MemoryLabel label, DType dtype, const std::vector<Range>& held, int64_t lead = 0) {
    int64_t size = 0;
    for (const Range& flat : held) pieces_.push_back({flat, std::exchange(size, size + flat.size())});
    memory_ = backend.zeros(label, dtype, 1, lead + size);
    values_ = memory_.slice_cols(lead, size);
  }

  /// A buffer of a narrower type for the same positions, in this one's memory from the start of the lead on. This
  /// buffer must outlive it.
  FlatBuffer overlay(DType dtype) const {
    FlatBuffer other;
    other.pieces_ = pieces_;
    other.values_ = Tensor(memory_.data(), dtype, 1, values_.cols());
    return other;
  }

  /// All the held values, [1, their number].
  const Tensor& held() const { return values_; }
  explicit operator bool() const { return static_cast<bool>(values_); }
  /// The values at these positions, [1, flat.size()], which must lie in one held range. Absent if the buffer is.
  Tensor at(Range flat) const {
    if (pieces_.empty()) return {};
    const auto after = std::ranges::upper_bound(pieces_, flat.begin, {}, [](const Piece& s) { return s.flat.begin; });
    const Piece& range = pieces_.at(after - pieces_.begin() - 1);
    return values_.slice_cols(range.first, range.flat.size()).slice_cols(flat.begin - range.flat.begin, flat.size());
  }

 private:
  struct Piece {
    Range flat;
    int64_t first;  ///< its place in `values_`
  };

  std::vector<Piece> pieces_;
  Buffer memory_;  ///< absent in an overlay
  Tensor values_;
};

}  // namespace lockstep
