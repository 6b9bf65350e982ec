#pragma once

#include <atomic>
#include <future>

#include "model/weight_source.h"
#include "monitoring/metrics.h"
#include "monitoring/monitors/catalogue.h"
#include "monitoring/monitors/spectrum.h"

namespace lockstep {

/// Measures weight drift: how far chosen weight matrices, or their LoRA adapters, have moved since the run began.
///
/// Each module is assigned to one rank. That rank keeps the module's initial weights in host memory, gathers its
/// current weights, and computes the differences and singular values on a background thread while training continues.
class DriftMonitor {
 public:
  /// `modules` are Lockstep's module names. `context`, `catalogue` and `world` must outlive the monitor.
  DriftMonitor(const ModelContext& context, const Catalogue& catalogue, const std::vector<std::string>& modules,
               World& world);
  DriftMonitor(const DriftMonitor&) = delete;
  DriftMonitor& operator=(const DriftMonitor&) = delete;
  /// Does not wait for the background thread.
  ~DriftMonitor() { *is_abandoned_ = true; }

  /// Lockstep's names of all the monitored tensors.
  std::vector<std::string> tensors() const;
  /// Takes the current weights as the initial ones. Collective over all ranks.
  void begin_here();
  /// The alternative to `begin_here` on a resume: reads the initial weights of this rank's modules, each tensor from
  /// `source_of(tensor)`.
  void begin_from(FunctionRef<const WeightSource&(const std::string& tensor)> source_of);
  /// The initial weights of this rank's modules, by Lockstep's names, for a checkpoint.
  WholeTensors initial_weights() const;

  /// Returns the norms of the weights and gradients, and starts the background computation of the other metrics.
  /// Collective over all ranks. No earlier computation may be pending.
  std::vector<Metric> measure(double loss_scale);
  bool is_pending() const { return results_.valid(); }
  /// The background computation's metrics; nullopt, and still pending, unless every rank finishes within the timeout.
  /// Collective over all ranks.
  std::optional<std::vector<Metric>> collect(double timeout_seconds);
  /// Discards the pending computation without waiting for it.
  void abandon();

 private:
  struct Module {
    std::string name;
    std::vector<int64_t> entries;  ///< catalogue numbers: of the weight W, or of LoRA's A and B
    int64_t experts = 0;           ///< whose matrices the entries stack; 0 for any other module
    int rank = 0;                  ///< the rank that the module is assigned to
  };
  using Matrices = std::map<int64_t, HostMatrix>;  ///< by catalogue number

  /// The singular values of the module's change: one list, or one for each expert.
  static std::vector<std::vector<double>> spectra_of(const Module& module, const Matrices& now, const Matrices& first);
  static std::vector<double> compare(const Module& module, const Matrices& now, const Matrices& first,
                                     const LoraSpec& lora);
  /// Gathers each module's whole matrices on its rank, and returns this rank's. Collective over all ranks.
  Matrices gather() const;
  HostMatrix gather(int64_t entry, int root, const std::vector<Block>& blocks) const;

  const ModelContext& context_;
  const Catalogue& catalogue_;
  World& world_;
  std::vector<Module> modules_;
  std::shared_ptr<const Matrices> first_;
  std::shared_ptr<std::atomic<bool>> is_abandoned_ = std::make_shared<std::atomic<bool>>();
  std::future<std::vector<double>> results_;
};

}  // namespace lockstep
