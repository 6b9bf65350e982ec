#pragma once

#include <deque>

#include "model/microbatch.h"

namespace lockstep {

/// Rotary position embeddings (RoPE), with one table of cosines and sines for all the layers that use it.
class Rotary {
 public:
  Rotary(Backend& backend, RotarySpec spec) : backend_(backend), spec_(std::move(spec)) {}

  const RotarySpec& spec() const { return spec_; }
  /// Makes the table anew, unless it already has this microbatch's positions and frequencies.
  void cover(const Microbatch& batch);

  /// `forward` and `backward` rotate [tokens, heads × head_size] in place, by each token's position id.
  void forward(const Tensor& x, int64_t head_size, const Microbatch& batch) const {
    backend_.run(ops::Rotary{x, batch.positions(), table_, head_size});
  }
  void backward(const Tensor& d_x, int64_t head_size, const Microbatch& batch) const {
    backend_.run(ops::Rotary{
        .x = d_x, .positions = batch.positions(), .table = table_, .head_size = head_size, .inverse = true});
  }

 private:
  Backend& backend_;
  RotarySpec spec_;
  bool is_long_ = false;  ///< the table has LongRoPE's long factors
  Buffer table_;          ///< fp32 [positions, rotary channels]
};

/// One `Rotary` for each distinct spec among a rank's layers.
class RotaryTables {
 public:
  explicit RotaryTables(Backend& backend) : backend_(backend) {}

  /// The result lives as long as this object.
  const Rotary& get(const RotarySpec& spec);
  void cover(const Microbatch& batch) {
    for (Rotary& rotary : tables_) rotary.cover(batch);
  }

 private:
  Backend& backend_;
  std::deque<Rotary> tables_;
};

}  // namespace lockstep
