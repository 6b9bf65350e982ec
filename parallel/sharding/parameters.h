// The parameter table. A parameter is declared once, and its initial values, its gradient's reduction, the norms
// and the optimizer all follow from that declaration.
#pragma once

#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "parallel/communicator.h"
#include "parallel/sharding/flat_buffer.h"

namespace lockstep {

/// One dimension of a parameter: its length in the whole model, and the part that this rank holds.
struct Extent {
  int64_t global = 1;
  Range held{0, 1};
  int parts = 1;  ///< into how many even parts `split` has cut it

  static Extent whole(int64_t length) { return {length, {0, length}}; }
  static Extent split(int64_t length, Axis axis) { return {length, axis.share_of(length), axis.size}; }
};

/// The ranks of one data-parallel replica that hold the same shard of a parameter, such as the tensor ranks for a
/// norm's gain, or the first and last stage for a tied embedding.
struct Copies {
  Communicator* group = nullptr;   ///< null: only this rank holds it
  bool partial_gradients = false;  ///< each copy gets a part of the gradient, to be all-reduced over the group

  /// True for exactly one copy in each data-parallel replica, so that statistics count every element once.
  bool counts() const { return group == nullptr || group->rank() == 0; }
};

/// What a parameter does in the model. It decides weight decay, and what counts as a linear layer.
enum class ParameterRole : std::uint8_t {
  embedding,  ///< a table that is looked up; a tied output head is the word embedding
  head,       ///< an untied output head
  matrix,     ///< the weight of a linear layer, or a LoRA factor
  router,     ///< a matrix that scores the experts
  vector,     ///< a bias, or a norm's gain
};

/// Whether a parameter trains. Each group has flat buffers of its own, which ZeRO shards over the data-parallel
/// replicas.
enum class ParameterGroup : std::uint8_t {
  trained,
  frozen,  ///< they have only a working copy: no gradient, fp32 master weights or optimizer state
};

/// A parameter as the unsharded model has it: fused matrices are declared as their parts, and padding is not in it.
struct ParameterSpec {
  std::string name;
  ParameterRole role = ParameterRole::matrix;
  Extent rows;  ///< a vector leaves it at the default, one row
  Extent cols;
  int64_t padding_rows = 0;  ///< zero rows after the shard, which nothing counts or updates
  Copies copies;
  float initial_mean = 0;
  float initial_deviation = 0;
  ParameterGroup group = ParameterGroup::trained;
  int64_t experts = 0;  ///< if not 0, it is so many experts' equal tensors, one after another
  /// How many equal matrices the rows hold, one below the other: one for each expert, or two for its gate and up.
  int64_t matrices = 1;

  bool is_matrix() const { return role != ParameterRole::vector; }
  bool is_frozen() const { return group == ParameterGroup::frozen; }
  int64_t elements() const { return rows.global * cols.global; }

  /// [rows, columns], or [length].
  std::vector<int64_t> shape() const {
    return is_matrix() ? std::vector{rows.global, cols.global} : std::vector{cols.global};
  }
};

/// The op that draws the random initial values of a rectangle of a parameter into `out`, an fp32 row of as many
/// elements.
ops::FillNormal initial_values(const ParameterSpec& spec, Range rows, Range cols, RandomKey key, const Tensor& out);

/// The index of a set of parameters that are used together, such as one layer's (an FSDP unit). ZeRO shards each
/// unit evenly, and all-gathers or reduce-scatters it as a whole.
using Unit = int;
using Units = std::vector<Unit>;

/// Experts have other replicas than the dense parameters, and so units of their own.
enum class UnitKind : std::uint8_t { dense, experts };

/// The ranks that hold the same parameters as this one, for each kind of unit.
struct ReplicaGroups {
  Communicator* dense;
  Communicator* experts = nullptr;

  Communicator& of(UnitKind kind) const { return kind == UnitKind::experts ? *experts : *dense; }
};

/// State that no gradient changes, such as the bias that balances the experts: a buffer, in PyTorch's sense. Every rank
/// has all of the model's, whole and in fp32.
struct ModelBuffer {
  std::vector<float> values;
  Buffer on_device;  ///< [1, values]
};

/// Where a matrix lies in the flat buffers. Modules keep slots, never addresses, and look the tensor up at each use.
struct Slot {
  int64_t offset = 0;
  int64_t rows = 0;
  int64_t cols = 0;
  Unit unit = 0;
  ParameterGroup group = ParameterGroup::trained;
  int64_t number = 0;  ///< counts the group's declarations; the parts of a fused matrix share one

  explicit operator bool() const { return cols > 0; }
  Range flat() const { return {offset, offset + rows * cols}; }
};

struct Parameter {
  ParameterSpec spec;
  Slot slot;  ///< without padding

  bool counts() const { return spec.copies.counts(); }
};

/// A rectangle of a parameter, in the whole model's coordinates, that is one contiguous range of the flat buffers.
struct Block {
  const Parameter* parameter;
  Range rows;
  Range cols;
  int64_t offset;

  int64_t size() const { return rows.size() * cols.size(); }
  Range flat() const { return {offset, offset + size()}; }
};

/// One rank's parameters, in three flat buffers of one layout: fp32 master weights, working weights (the copy that ops
/// read, in bf16 or fp16; in fp32 the master weights serve) and fp32 gradients.
///
/// A rank *owns* the elements that it updates. Without ZeRO that is all of them, on every replica. With ZeRO it is an
/// equal shard of each unit, and the rank keeps only that shard of:
///
///   ZeRO-1  the optimizer's state, and the master weights if there is a separate working copy
///   ZeRO-2  also the gradients
///   ZeRO-3  also the working weights
///
/// On a bitwise back end the backward pass adds to fixed-point sums, of 8 bytes each. `FixedPointGradients` then turns
/// those into the fp32 gradients, which take the same memory.
///
/// Frozen parameters lie in a flat buffer of their own, which only ZeRO-3 shards. Every method that does not say
/// "frozen" leaves them out, so the optimizer and the checkpoints never meet them.
class ParameterTable {
 public:
  /// A model without experts has no `expert_replicas`. With a single replica of everything there is nothing to shard,
  /// and the ZeRO stage becomes 0.
  ParameterTable(Backend& backend, DType working_dtype, int zero_stage = 0, Axis replicas = {},
                 std::optional<Axis> expert_replicas = {});

  /// Starts a new unit, into which later declarations go.
  Unit begin_unit(UnitKind kind = UnitKind::dense);
  /// Declares the parts side by side, such as Q, K and V, and returns the one matrix (or vector) that they form,
  /// padding included.
  Slot declare_fused(std::span<const ParameterSpec> parts);
  Slot declare(const ParameterSpec& spec) { return declare_fused({&spec, 1}); }

  /// Returns the device's copy of a buffer. One that is not known yet starts as zeros.
  Tensor declare_buffer(const std::string& name, int64_t length);
  const std::map<std::string, ModelBuffer>& buffers() const { return buffers_; }
  void set_buffer(const std::string& name, std::vector<float> values);

  /// Ends the declarations. The weights start as zeros.
  void allocate_weights();
  /// Allocates the gradients, as zeros. Only training needs them.
  void allocate_gradients();
  /// Initialises the weights randomly. Each is a function of the key, its name and its global index, and so the same in
  /// every layout.
  void draw_weights(RandomKey key);
  void draw_frozen_weights(RandomKey key);
  /// Casts the owned master weights to the working weights. Call it after writing to the owned part of `weights()`.
  void refresh_working_weights();
  /// Records that the weights changed, for a writer that updates the working weights itself, as the optimizer does.
  void note_change() { has_changed_ = true; }
  /// Whether the weights have changed since this was last asked.
  bool take_change() { return std::exchange(has_changed_, false); }

  Backend& backend() const { return backend_; }
  int zero_stage() const { return zero_stage_; }
  const std::vector<Parameter>& parameters() const { return trained_.parameters; }
  const std::vector<Parameter>& frozen_parameters() const { return frozen_.parameters; }
  /// The number of flat positions.
  int64_t size() const { return trained_.size(); }
  Unit units() const { return static_cast<Unit>(trained_.units.size()); }
  UnitKind kind_of(Unit unit) const { return kinds_[unit]; }
  Axis replicas_of(Unit unit) const {
    return kinds_[unit] == UnitKind::experts ? expert_replicas_.value_or(Axis()) : replicas_;
  }
  /// Whether ZeRO divides this unit's part of the buffers that it shards from `stage` on.
  bool is_sharded(Unit unit, int stage) const { return zero_stage_ >= stage && replicas_of(unit).size > 1; }
  /// Whether a norm of the model takes all the ranks. Otherwise each data-parallel replica owns a whole model.
  bool norms_span_replicas() const { return zero_stage_ > 0 || expert_replicas_; }
  /// Whether this rank's owned part of a parameter counts in such a norm, which has each element once.
  bool counts_in_norms(const Parameter& parameter) const;
  /// A unit's flat positions; empty for a unit that is all frozen.
  Range range_of(Unit unit) const { return trained_.units[unit].flat; }
  /// The part of those that ZeRO gives to one of the unit's replicas.
  Range shard_of(Unit unit, int replica) const { return shard_in(trained_, unit, replica); }

  /// The flat positions that this rank updates: one range without ZeRO, and with ZeRO one for each unit.
  const std::vector<Range>& owned() const { return trained_.owned; }
  /// Splits ranges of the flat buffers into rectangles of parameters, leaving out padding. A range may cut a parameter
  /// into the end of a row, whole rows, and the beginning of a row. Blocks have at most `largest` elements.
  std::vector<Block> blocks_in(std::span<const Range> ranges, int64_t largest = kAnySize) const {
    return trained_.blocks_in(ranges, largest);
  }
  /// `blocks_in` for all that this rank holds of the frozen parameters.
  std::vector<Block> frozen_blocks(int64_t largest = kAnySize) const {
    return frozen_.blocks_in(frozen_.owned, largest);
  }
  /// This rank's share of the blocks, such that all ranks between them have every element of the model once.
  std::vector<Block> counted_blocks(ParameterGroup group = ParameterGroup::trained) const;

  /// The fp32 master weights.
  const FlatBuffer& weights() const { return weights_; }
  const FlatBuffer& gradients() const { return gradients_; }
  /// What the backward pass adds to, and the replicas reduce: the gradients themselves, or their fixed-point sums.
  const FlatBuffer& gradient_sums() const { return fixed_point_sums_ ? fixed_point_sums_ : gradients_; }
  /// For fixed-point sums: fp32 [declarations, 2], an ops::FixedPoint for each `Slot::number`.
  const Tensor& fixed_points() const { return fixed_points_; }
  Tensor fixed_point(const Slot& slot) const { return fixed_points_.slice_rows(slot.number, 1); }
  /// The 16-bit working weights; absent if the working dtype is fp32.
  const FlatBuffer& half_weights() const { return narrow_weights_; }
  const FlatBuffer& working_weights() const { return narrow_weights_ ? narrow_weights_ : weights_; }

  const FlatBuffer& frozen_weights() const { return frozen_weights_; }

  /// A slot's working weights, and its part of `gradient_sums()`. Both are absent for an empty slot, and the gradient
  /// for a frozen one. Where ZeRO shards them, the slot's unit must have been lent to the table, by the functions
  /// below.
  Tensor working(const Slot& slot) const;
  Tensor gradient(const Slot& slot) const;
  /// For ZeRO-3: this rank's shard of a unit's working weights.
  Tensor working_shard(Unit unit, ParameterGroup group) const;
  /// Lends the table an unsharded buffer of a unit, in which `working` or `gradient` then looks slots up. An absent
  /// tensor takes the buffer back.
  void lend_weights(Unit unit, ParameterGroup group, const Tensor& whole) {
    state_of(group).units[unit].lent_weights = whole;
  }
  void lend_gradients(Unit unit, const Tensor& whole) { trained_.units[unit].lent_gradients = whole; }

 private:
  static constexpr int64_t kAnySize = std::numeric_limits<int64_t>::max();

  struct UnitState {
    Range flat;
    Tensor lent_weights;
    Tensor lent_gradients;
  };

  /// One group's parameters, which share one numbering of flat positions.
  struct GroupState {
    std::vector<Parameter> parameters;
    std::vector<UnitState> units;
    std::vector<Range> owned;
    int64_t declarations = 0;

    int64_t size() const { return units.empty() ? 0 : units.back().flat.end; }
    std::vector<Block> blocks_in(std::span<const Range> ranges, int64_t largest) const;
  };

  GroupState& state_of(ParameterGroup group) { return group == ParameterGroup::frozen ? frozen_ : trained_; }
  const GroupState& state_of(ParameterGroup group) const {
    return group == ParameterGroup::frozen ? frozen_ : trained_;
  }
  void pad_last_unit();
  /// The flat positions that this rank holds of a buffer that ZeRO shards from `sharded_from_stage` on.
  std::vector<Range> held(const GroupState& group, int sharded_from_stage) const;
  Range shard_in(const GroupState& group, Unit unit, int replica) const;
  /// This rank's equal share of each unit, among the unit's replicas.
  std::vector<Range> shares_of_units(const GroupState& group) const;
  Tensor look_up(const Slot& slot, const FlatBuffer& buffer, const Tensor& lent, int sharded_from_stage) const;

  Backend& backend_;
  DType working_dtype_;
  int zero_stage_;
  Axis replicas_;
  std::optional<Axis> expert_replicas_;
  std::vector<UnitKind> kinds_;
  std::map<std::string, ModelBuffer> buffers_;
  GroupState trained_;
  GroupState frozen_;
  FlatBuffer weights_;
  FlatBuffer narrow_weights_;
  FlatBuffer frozen_weights_;
  FlatBuffer fixed_point_sums_;
  Buffer fixed_points_;
  FlatBuffer gradients_;
  bool has_changed_ = false;
};

}  // namespace lockstep
