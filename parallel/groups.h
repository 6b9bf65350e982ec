#pragma once

#include <memory>

#include "parallel/world.h"

namespace lockstep {

class Timeline;

/// The process groups that one rank belongs to, like Megatron-LM's `parallel_state`. A group may have only this rank.
struct Groups {
  struct Options {
    int64_t kv_heads = 1;           ///< decides how many tensor ranks share a KV head
    bool shards_optimizer = false;  ///< ZeRO stage 1 or higher
    bool overlaps = true;           ///< false: every collective has ended when its start returns
    bool ties_embeddings = true;
    bool has_virtual_stages = true;     ///< the last pipeline rank then sends to the first
    int64_t activation_bytes = 0;       ///< the size of a microbatch's residual
    int64_t weight_gradient_bytes = 0;  ///< the size of one large matrix's gradient
    bool is_bitwise = false;       ///< gradients are then int64, and the tensor ranks exchange the operands of GEMMs
    bool exchanges_heads = false;  ///< a norm spans heads that the tensor ranks split
    bool has_experts = false;
    bool gathers_matrices = false;  ///< the optimizer sends each matrix to one rank, as Muon does
    bool gathers_scores = false;    ///< the context ranks all-gather their tokens' log-probabilities at every step
    /// The model is a teacher, which has no gradients and whose activations travel with its student's. Its `pipeline`,
    /// `optimizer` and `ends` then have only this rank.
    bool is_frozen = false;
  };

  /// Connects every group; collective over the world. The groups' operations are timed on `timeline`, which must
  /// outlive them.
  Groups(World& world, Backend& backend, Timeline& timeline, const Grid& layout, const Options& options);

  Grid grid;
  std::unique_ptr<Communicator> tensor;     ///< tensor and sequence parallelism: all-reduce, reduce-scatter, all-gather
  std::unique_ptr<Communicator> context;    ///< context parallelism: the Ulysses all-to-all
  std::unique_ptr<Communicator> replicas;   ///< data × context: the gradient all-reduce and ZeRO's collectives
  std::unique_ptr<Communicator> pipeline;   ///< sends and receives between stages
  std::unique_ptr<Communicator> optimizer;  ///< the gradient norm's all-gather, among ranks that update one model
  std::unique_ptr<Communicator> kv_head;  ///< the tensor ranks that hold the same KV head, if they outnumber the heads
  std::unique_ptr<Communicator> ends;     ///< the first and the last stage, which share a tied embedding
  std::unique_ptr<Communicator> expert;   ///< expert parallelism: tokens go to their experts and back
  std::unique_ptr<Communicator> expert_replicas;  ///< what `replicas` is to the other parameters
};

}  // namespace lockstep
