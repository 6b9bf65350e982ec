#pragma once

#include <deque>
#include <map>

#include "model/inventory.h"
#include "training/rank_context.h"
#include "training/stage_runner.h"

namespace lockstep {

/// One rank's shard of a model: its pipeline stages, their parameters, which start as zeros, and its process groups.
class ModelShard {
 public:
  /// Creates the process groups, and so is collective over all ranks.
  explicit ModelShard(RankContext& rank) : ModelShard(rank, rank.config, ParameterGroup::trained) {}
  /// Another model on the same ranks. With `ParameterGroup::frozen` none of it trains, and it can only be the `teacher`
  /// of a `run`. `config` must outlive it.
  ModelShard(RankContext& rank, const Config& config, ParameterGroup group);
  ModelShard(const ModelShard&) = delete;
  ModelShard& operator=(const ModelShard&) = delete;

  /// Runs this data-parallel replica's microbatches through the pipeline schedule: forward passes and, in training,
  /// backward passes. Collective over all ranks.
  void run(ScheduleKind schedule, std::span<const Batch> batches, const StageRunner::Settings& settings,
           ModelShard* teacher = nullptr);

  const Inventory& inventory() const { return inventory_; }
  const ModelContext& context() const { return context_; }
  const Groups& groups() const { return groups_; }
  ReplicaGroups replicas() const { return {groups_.replicas.get(), groups_.expert_replicas.get()}; }
  ParameterTable& parameters() const { return context_.table; }

 private:
  RankContext& rank_;
  Inventory inventory_;
  Groups groups_;
  ParameterTable table_;
  WeightGatherer gatherer_;
  ModelContext context_;
  RotaryTables rotary_;
  /// This rank's model chunks: one, or with the interleaved schedule one for each virtual stage.
  std::deque<Stage> chunks_;
  std::map<std::pair<ScheduleKind, int64_t>, Schedule> schedules_;  ///< by kind and number of microbatches
};

}  // namespace lockstep
