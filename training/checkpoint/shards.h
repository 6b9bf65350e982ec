// One rank's files of a checkpoint.
#pragma once

#include <filesystem>

#include "core/function_ref.h"
#include "model/weight_source.h"
#include "parallel/sharding/parameters.h"
#include "training/checkpoint/manifest.h"

namespace lockstep {

/// The slices that one rank writes of one kind of state. Between them the ranks write every element once: the
/// data-parallel replicas divide each model shard, and of a parameter that is replicated within the model only one copy
/// is written.
class ShardPlan {
 public:
  /// Returns the values at these positions of the flat buffer, valid until the next call. `before` is the number of
  /// values that earlier calls returned.
  using Source = FunctionRef<std::span<const float>(Range flat, int64_t before)>;
  /// The most elements that a `Source` is asked for at once: so many stay in cache between the checksum and the write.
  static constexpr int64_t kChunk = kMiB / 4;

  /// The table must outlive the plan.
  ShardPlan(const ParameterTable& table, const StateBuffer& buffer);

  const std::vector<Block>& blocks() const { return blocks_; }
  int64_t elements() const { return elements_; }
  bool empty() const { return blocks_.empty(); }
  /// Adds the unsharded shapes of the tensors that this rank writes slices of.
  void add_shapes(Manifest& manifest) const;

  /// Writes a safetensors file and waits until it is on disk.
  ShardFile write(const std::filesystem::path& folder, const std::string& kind, int rank, Source source) const;

 private:
  std::vector<Block> blocks_;
  int64_t elements_ = 0;
};

/// Writes unsharded tensors from host memory as a safetensors file, and waits until it is on disk.
ShardFile write_whole_tensors(const std::filesystem::path& folder, const std::string& kind, int rank,
                              const WholeTensors& tensors);

}  // namespace lockstep
