#include "parallel/sharding/fixed_point_gradients.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "core/error.h"

namespace lockstep {
namespace {

/// A term may be this many doublings larger than the largest of the step before.
constexpr int kRoomToGrow = 8;
/// The largest term must have this many bits, four more than fp32, unless the batch is so large that the sums lack the
/// room for that. It may always shrink as much as it may grow.
constexpr int kFewestBits = 28;
constexpr int kFinestQuantum = -126;
/// A guess that suits most models' first step.
constexpr double kFirstExponent = -6;

}  // namespace

FixedPointGradients::FixedPointGradients(const ParameterTable& table, std::span<const ParameterSpec> whole_model)
    : table_(table) {
  std::map<std::string_view, size_t> entry_of;
  for (const ParameterSpec& spec : whole_model) {
    if (spec.is_frozen()) continue;
    entry_of[spec.name] = roles_.size();
    roles_.push_back(spec.role);
  }
  exponents_.assign(roles_.size(), kFirstExponent);
  for (const auto& [spec, slot] : table.parameters()) {
    if (slot.number == std::ssize(entries_)) entries_.push_back(entry_of.at(spec.name));
  }
}

void FixedPointGradients::begin(const TermCounts& counts) {
  counts_ = counts;
  if (entries_.empty()) return;
  std::vector<ops::FixedPoint> states(entries_.size());
  for (size_t i = 0; i < states.size(); ++i) states[i].quantum = std::ldexp(1.0F, quantum_exponent(entries_[i]));
  table_.backend().upload(states.data(), table_.fixed_points());
  table_.backend().run(ops::Zero{table_.gradient_sums().held()});
}

bool FixedPointGradients::finish(World& world) {
  const std::vector<double> largest = largest_terms(world);
  std::vector<float> quanta(largest.size());
  bool all_suit = true;
  for (size_t entry = 0; entry < largest.size(); ++entry) {
    const int exponent = quantum_exponent(entry);
    const int fewest = std::min(kFewestBits, term_bits(entry) - 2 * kRoomToGrow);
    const bool is_too_fine = largest[entry] >= std::ldexp(1.0, exponent + term_bits(entry));
    const bool is_too_coarse =
        largest[entry] > 0 && largest[entry] < std::ldexp(1.0, exponent + fewest - 1) && exponent > kFinestQuantum;
    all_suit = all_suit && !is_too_fine && !is_too_coarse;
    quanta[entry] = is_too_fine ? NAN : std::ldexp(1.0F, exponent);
  }
  // A step that has overflowed will be skipped, and says nothing about the next one's terms.
  if (std::ranges::all_of(largest, [](double term) { return std::isfinite(term); })) {
    for (size_t entry = 0; entry < largest.size(); ++entry) {
      if (largest[entry] > 0) exponents_[entry] = std::ilogb(largest[entry]);
    }
    if (!all_suit) return false;
  }
  for (const Parameter& parameter : table_.parameters()) convert(parameter, quanta[entries_[parameter.slot.number]]);
  return true;
}

void FixedPointGradients::set_state(const std::vector<double>& state) {
  if (state.size() != exponents_.size())
    refuse("its fixed-point state is for {} parameters, and the model trains {}", state.size(), exponents_.size());
  exponents_ = state;
}

int FixedPointGradients::term_bits(size_t entry) const {
  const ParameterRole role = roles_[entry];
  // An embedding may be the output head too.
  const int64_t terms = role == ParameterRole::vector      ? counts_.rows
                        : role == ParameterRole::embedding ? counts_.rows + counts_.leaves
                                                           : counts_.leaves;
  return std::min(ops::FixedPoint::kTermBits, 63 - static_cast<int>(std::bit_width(static_cast<uint64_t>(terms))));
}

int FixedPointGradients::quantum_exponent(size_t entry) const {
  return std::max(static_cast<int>(exponents_[entry]) + 1 + kRoomToGrow - term_bits(entry), kFinestQuantum);
}

std::vector<double> FixedPointGradients::largest_terms(World& world) const {
  std::vector<ops::FixedPoint> states(entries_.size());
  if (!states.empty()) table_.backend().download(table_.fixed_points(), states.data());
  std::vector<double> largest(exponents_.size());
  for (size_t i = 0; i < states.size(); ++i) {
    double& own = largest[entries_[i]];
    own = std::isfinite(states[i].largest) ? std::max<double>(own, states[i].largest) : INFINITY;
  }
  world.max(largest);
  return largest;
}

/// The gradients lie before their sums in the same memory, and are written in ascending order. So each op may write up
/// to the first of the sums that it reads.
void FixedPointGradients::convert(const Parameter& parameter, float quantum) const {
  Range left = parameter.slot.flat().overlap(table_.owned()[table_.zero_stage() == 0 ? 0 : parameter.slot.unit]);
  while (left.size() > 0) {
    const Tensor in = table_.gradient_sums().at(left);
    const Tensor out = table_.gradients().at(left);
    const int64_t count = std::min(left.size(), (in.data() - out.data()) / size_of(DType::fp32));
    table_.backend().run(ops::FromFixedPoint{in.slice_cols(0, count), out.slice_cols(0, count), quantum});
    left.begin += count;
  }
}

}  // namespace lockstep
