#include "model/layers/rotary.h"

#include <algorithm>

namespace lockstep {

void Rotary::cover(const Microbatch& batch) {
  const bool is_long = spec_.is_long(batch.text_length());
  if (batch.position_limit() <= table_.rows() && is_long == is_long_) return;
  is_long_ = is_long;
  constexpr MemoryLabel kTable{"rotary table", MemoryCategory::workspace};
  // fp32 in every precision: in bf16, neighbouring positions would share an angle.
  table_ = backend_.allocate(kTable, DType::fp32, batch.position_limit(), spec_.channels);
  const Buffer frequencies = backend_.allocate(kTable, DType::fp64, 1, spec_.channels / 2);
  backend_.upload(spec_.frequencies(batch.text_length()).data(), frequencies);
  backend_.run(ops::RotaryTable{table_, frequencies, spec_.amplitude()});
}

const Rotary& RotaryTables::get(const RotarySpec& spec) {
  const auto known = std::ranges::find(tables_, spec, &Rotary::spec);
  return known != tables_.end() ? *known : tables_.emplace_back(backend_, spec);
}

}  // namespace lockstep
