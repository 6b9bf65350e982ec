#include "parallel/exact_sums.h"

#include <cmath>

#include "core/ops/bitwise_math.h"

namespace lockstep {
using ops::LongSum;

double value_of_long_sum(std::span<const double> fields) {
  LongSum sum{.not_finite = static_cast<int64_t>(fields[LongSum::kLimbs])};
  for (int i = 0; i < LongSum::kLimbs; ++i) sum.limbs[i] = static_cast<int64_t>(fields[i]);
  if (sum.not_finite > 0) return NAN;
  ops::carry(sum);
  // A negative sum has ones in all its upper bits, which would cancel in floating point.
  const bool is_negative = sum.limbs[LongSum::kLimbs - 1] < 0;
  for (int64_t& limb : sum.limbs) limb = is_negative ? -limb : limb;
  ops::carry(sum);
  double value = 0;
  for (int i = 0; i < LongSum::kLimbs; ++i)
    value += std::ldexp(static_cast<double>(sum.limbs[i]), LongSum::kLowestBit + i * LongSum::kLimbBits);
  return is_negative ? -value : value;
}

ExactSums::ExactSums(Backend& backend, int64_t entries)
    : backend_(backend),
      sums_(backend.zeros({"exact sums", MemoryCategory::workspace}, DType::int64, entries, LongSum::kFields)) {}

std::vector<double> ExactSums::totals(World& world) const {
  std::vector<int64_t> own(sums_.size());
  if (!own.empty()) backend_.download(sums_, own.data());
  // The limbs are short enough that doubles add them exactly.
  std::vector<double> fields(own.begin(), own.end());
  world.sum(fields);
  std::vector<double> totals;
  for (size_t first = 0; first < fields.size(); first += LongSum::kFields)
    totals.push_back(value_of_long_sum(std::span(fields).subspan(first)));
  return totals;
}

}  // namespace lockstep
