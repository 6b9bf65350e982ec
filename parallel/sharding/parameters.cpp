#include "parallel/sharding/parameters.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"

namespace lockstep {
namespace {

constexpr int64_t kSlotAlignment = MemoryPool::kAlignment / size_of(DType::bf16);
constexpr int64_t kShardAlignment = 16 / size_of(DType::bf16);

constexpr int64_t kDrawnAtATime = kMiB;

}  // namespace

ops::FillNormal initial_values(const ParameterSpec& spec, Range rows, Range cols, RandomKey key, const Tensor& out) {
  return {.out = out.view(0, rows.size(), cols.size()),
          .key = key.fold(spec.name),
          .mean = spec.initial_mean,
          .deviation = spec.initial_deviation,
          .first_index = rows.begin * spec.cols.global + cols.begin,
          .index_stride = spec.cols.global};
}

ParameterTable::ParameterTable(Backend& backend, DType working_dtype, int zero_stage, Axis replicas,
                               std::optional<Axis> expert_replicas)
    : backend_(backend),
      working_dtype_(working_dtype),
      zero_stage_(replicas.size > 1 || expert_replicas.value_or(Axis()).size > 1 ? zero_stage : 0),
      replicas_(replicas),
      expert_replicas_(expert_replicas) {}

Unit ParameterTable::begin_unit(UnitKind kind) {
  pad_last_unit();
  for (GroupState* part : {&trained_, &frozen_}) part->units.push_back({{part->size(), part->size()}});
  kinds_.push_back(kind);
  return units() - 1;
}

Tensor ParameterTable::declare_buffer(const std::string& name, int64_t length) {
  ModelBuffer& buffer = buffers_[name];
  if (!buffer.on_device)
    buffer = {std::vector<float>(length), backend_.zeros({"buffers", MemoryCategory::weights}, DType::fp32, 1, length)};
  return buffer.on_device;
}

void ParameterTable::set_buffer(const std::string& name, std::vector<float> values) {
  ModelBuffer& buffer = buffers_.at(name);
  upload_floats(backend_, values, buffer.on_device);
  buffer.values = std::move(values);
}

Slot ParameterTable::declare_fused(std::span<const ParameterSpec> parts) {
  require(!weights_ && units() > 0, "{} is declared outside a unit, or after the table was allocated",
          parts.front().name);
  const ParameterGroup group = parts.front().group;
  GroupState& home = state_of(group);
  int64_t& end = home.units.back().flat.end;
  const bool is_matrix = parts.front().is_matrix();
  Slot fused{end,   is_matrix ? 0 : 1,  is_matrix ? parts.front().cols.held.size() : 0, units() - 1,
             group, home.declarations++};
  for (const ParameterSpec& part : parts) {
    const Slot slot{end, part.rows.held.size(), part.cols.held.size(), fused.unit, group, fused.number};
    require(
        part.is_matrix() == is_matrix && part.group == group && (is_matrix ? slot.cols == fused.cols : slot.rows == 1),
        "{} does not fit beside {}", part.name, parts.front().name);
    home.parameters.push_back({part, slot});
    end += (slot.rows + part.padding_rows) * slot.cols;
    if (is_matrix) {
      fused.rows += slot.rows + part.padding_rows;
    } else {
      fused.cols += slot.cols;
    }
  }
  end = round_up(end, kSlotAlignment);
  return fused;
}

void ParameterTable::allocate_weights() {
  pad_last_unit();
  // The last argument of `held` is the ZeRO stage from which a buffer is sharded.
  trained_.owned = held(trained_, 1);
  frozen_.owned = held(frozen_, 3);
  if (working_dtype_ == DType::fp32) {
    weights_ = {backend_, {"weights", MemoryCategory::weights}, DType::fp32, held(trained_, 3)};
  } else {
    weights_ = {backend_, {"fp32 weights", MemoryCategory::optimizer}, DType::fp32, held(trained_, 1)};
    narrow_weights_ = {backend_, {"working weights", MemoryCategory::weights}, working_dtype_, held(trained_, 3)};
  }
  if (frozen_.size() > 0)
    frozen_weights_ = {backend_, {"frozen weights", MemoryCategory::weights}, working_dtype_, frozen_.owned};
}

void ParameterTable::allocate_gradients() {
  constexpr MemoryLabel kLabel{"gradients", MemoryCategory::gradients};
  if (!backend_.is_bitwise()) {
    gradients_ = {backend_, kLabel, DType::fp32, held(trained_, 2)};
    return;
  }
  // The lead puts the gradients' start before the sums', so that the first of them can be converted in place too.
  constexpr int64_t kLead = 1024;
  fixed_point_sums_ = {backend_, kLabel, DType::int64, held(trained_, 2), kLead};
  gradients_ = fixed_point_sums_.overlay(DType::fp32);
  fixed_points_ = backend_.zeros(kLabel, DType::fp32, trained_.declarations, ops::FixedPoint::kFields);
}

void ParameterTable::draw_weights(RandomKey key) {
  for (const Block& block : blocks_in(owned()))
    backend_.run(initial_values(block.parameter->spec, block.rows, block.cols, key, weights_.at(block.flat())));
  refresh_working_weights();
}

void ParameterTable::draw_frozen_weights(RandomKey key) {
  for (const Block& block : frozen_blocks(kDrawnAtATime)) {
    const Buffer wide = backend_.allocate({"drawn weights", MemoryCategory::workspace}, DType::fp32, 1, block.size());
    backend_.run(initial_values(block.parameter->spec, block.rows, block.cols, key, wide));
    backend_.run(ops::Convert{wide, frozen_weights_.at(block.flat())});
  }
}

void ParameterTable::refresh_working_weights() {
  for (const Range& flat : owned()) {
    if (narrow_weights_) backend_.run(ops::Convert{weights_.at(flat), narrow_weights_.at(flat)});
  }
  note_change();
}

Tensor ParameterTable::working(const Slot& slot) const {
  return look_up(slot, slot.group == ParameterGroup::frozen ? frozen_weights_ : working_weights(),
                 state_of(slot.group).units[slot.unit].lent_weights, 3);
}

Tensor ParameterTable::gradient(const Slot& slot) const {
  return slot.group == ParameterGroup::frozen
             ? Tensor()
             : look_up(slot, gradient_sums(), trained_.units[slot.unit].lent_gradients, 2);
}

Tensor ParameterTable::working_shard(Unit unit, ParameterGroup group) const {
  return (group == ParameterGroup::frozen ? frozen_weights_ : working_weights()).at(state_of(group).owned[unit]);
}

std::vector<Block> ParameterTable::GroupState::blocks_in(std::span<const Range> ranges, int64_t largest) const {
  std::vector<Block> blocks;
  for (const Range& flat : ranges) {
    for (const Parameter& parameter : parameters) {
      const auto& [spec, slot] = parameter;
      for (Range left = flat.overlap(slot.flat()); left.size() > 0;) {
        const int64_t room = std::min(left.size(), largest);
        const int64_t col = (left.begin - slot.offset) % slot.cols;
        const int64_t width = std::min(slot.cols - col, room);
        const int64_t height = width == slot.cols ? room / width : 1;
        const int64_t top = spec.rows.held.begin + (left.begin - slot.offset) / slot.cols;
        const int64_t side = spec.cols.held.begin + col;
        blocks.push_back({&parameter, {top, top + height}, {side, side + width}, left.begin});
        left.begin += height * width;
      }
    }
  }
  return blocks;
}

void ParameterTable::pad_last_unit() {
  if (units() == 0 || zero_stage_ == 0) return;
  for (GroupState* part : {&trained_, &frozen_}) {
    Range& flat = part->units.back().flat;
    flat.end =
        flat.begin + round_up(flat.size(), std::lcm(kSlotAlignment, kShardAlignment * replicas_of(units() - 1).size));
  }
}

std::vector<Range> ParameterTable::held(const GroupState& group, int sharded_from_stage) const {
  return zero_stage_ < sharded_from_stage ? std::vector<Range>{{0, group.size()}} : shares_of_units(group);
}

Range ParameterTable::shard_in(const GroupState& group, Unit unit, int replica) const {
  const Range flat = group.units[unit].flat;
  const Range part = even_part(flat.size(), replicas_of(unit).size, replica);
  return {flat.begin + part.begin, flat.begin + part.end};
}

std::vector<Range> ParameterTable::shares_of_units(const GroupState& group) const {
  std::vector<Range> shards(units());
  for (Unit unit = 0; unit < units(); ++unit) shards[unit] = shard_in(group, unit, replicas_of(unit).rank);
  return shards;
}

bool ParameterTable::counts_in_norms(const Parameter& parameter) const {
  return parameter.counts() && (zero_stage_ > 0 || !expert_replicas_ || replicas_of(parameter.slot.unit).is_first());
}

std::vector<Block> ParameterTable::counted_blocks(ParameterGroup group) const {
  const GroupState& part = state_of(group);
  const bool goes_by_units = expert_replicas_ || zero_stage_ >= (group == ParameterGroup::frozen ? 3 : 1);
  std::vector<Block> blocks =
      part.blocks_in(goes_by_units ? shares_of_units(part) : std::vector{replicas_.share_of(part.size())}, kAnySize);
  std::erase_if(blocks, [](const Block& block) { return !block.parameter->counts(); });
  return blocks;
}

Tensor ParameterTable::look_up(const Slot& slot, const FlatBuffer& buffer, const Tensor& lent,
                               int sharded_from_stage) const {
  if (!slot) return {};
  if (!is_sharded(slot.unit, sharded_from_stage)) return buffer.at(slot.flat()).view(0, slot.rows, slot.cols);
  require(static_cast<bool>(lent), "unit {} is used outside its lease", slot.unit);
  return lent.view(slot.offset - state_of(slot.group).units[slot.unit].flat.begin, slot.rows, slot.cols);
}

}  // namespace lockstep
