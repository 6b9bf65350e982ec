// Ops without inputs: zeros, normal random numbers and RoPE's table. Each thread fills a range. They run once, or are
// memory-bound, so they are not vectorised.
#include <algorithm>
#include <cstring>

#include "core/cpu/kernels.h"
#include "core/cpu/threads.h"
#include "core/portable_math.h"

namespace lockstep::cpu {

void run(const ops::Zero& op, const Tensor& /*workspace*/) {
  parallel_for(op.out.bytes(), 1, [&](Range part) { std::memset(op.out.data() + part.begin, 0, part.size()); });
}

void run(const ops::FillNormal& op, const Tensor& /*workspace*/) {
  const auto fill_row = [&op](int64_t row) {
    auto* out = op.out.data<float>(row);
    if (op.deviation == 0) {
      std::fill_n(out, op.out.cols(), op.mean);
      return;
    }
    const int64_t first = op.first_index + row * op.index_stride;
    for (int64_t col = 0; col < op.out.cols();) {
      const NormalGroup group(op.key, (first + col) / NormalGroup::kSize);
      for (int64_t i = (first + col) % NormalGroup::kSize; i < NormalGroup::kSize && col < op.out.cols(); ++i) {
        out[col++] = op.mean + op.deviation * group.values[i];
      }
    }
  };
  parallel_for(op.out.rows(), op.out.cols(), [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) fill_row(row);
  });
}

void run(const ops::RotaryTable& op, const Tensor& /*workspace*/) {
  const int64_t pairs = op.table.cols() / 2;
  parallel_for(op.table.rows(), op.table.cols(), [&](Range positions) {
    for (int64_t position = positions.begin; position < positions.end; ++position) {
      auto* row = op.table.data<float>(position);
      for (int64_t pair = 0; pair < pairs; ++pair) {
        const portable::CosSin angle =
            portable::cos_sin_of_turns(static_cast<double>(position) * op.frequencies.data<double>()[pair]);
        row[pair] = static_cast<float>(op.amplitude * angle.cos);
        row[pairs + pair] = static_cast<float>(op.amplitude * angle.sin);
      }
    }
  });
}

}  // namespace lockstep::cpu
