#include "parallel/groups.h"

#include <algorithm>

#include "parallel/shape_world.h"
#include "parallel/timed_communicator.h"

namespace lockstep {
namespace {

Range own(Axis axis) { return {axis.rank, axis.rank + 1}; }
Range all(Axis axis) { return {0, axis.size}; }
/// The aligned block of `count` consecutive ranks that this rank is in.
Range around(Axis axis, int64_t count) { return {axis.rank / count * count, (axis.rank / count + 1) * count}; }

/// Waits for each operation as soon as it is started, for `parallel.overlap_communication: false`.
class BlockingCommunicator : public Communicator {
 public:
  explicit BlockingCommunicator(std::unique_ptr<Communicator> inner)
      : Communicator(inner->place(), inner->members()), inner_(std::move(inner)) {}

  Ticket start_all_reduce(const Tensor& tensor) override { return ended(inner_->start_all_reduce(tensor)); }
  Ticket start_reduce_scatter(const Tensor& tensor) override { return ended(inner_->start_reduce_scatter(tensor)); }
  Ticket start_all_gather(const Tensor& tensor) override { return ended(inner_->start_all_gather(tensor)); }
  Ticket start_exchange(std::span<const Transfer> transfers) override {
    return ended(inner_->start_exchange(transfers));
  }
  void wait(Ticket /*ticket*/) override {}
  bool overlaps() const override { return false; }
  std::unique_ptr<QueueClock> make_clock() override { return inner_->make_clock(); }

 private:
  Ticket ended(Ticket ticket) {
    inner_->wait(ticket);
    return ticket;
  }

  std::unique_ptr<Communicator> inner_;
};

}  // namespace

Groups::Groups(World& world, Backend& backend, Timeline& timeline, const Grid& layout, const Options& options)
    : grid(layout) {
  const auto connect = [&](const std::vector<int>& ranks, const GroupPurpose& purpose,
                           const GroupUse& use) -> std::unique_ptr<Communicator> {
    std::unique_ptr<Communicator> group = make_timed(world.connect_proven(backend, ranks, use), timeline, purpose);
    return options.overlaps ? std::move(group) : std::make_unique<BlockingCommunicator>(std::move(group));
  };
  using enum GroupUse::Exchange;
  const Axis t = grid.tensor();
  const Axis r = grid.replicas();
  const Axis p = grid.pipeline();
  const std::vector<int> alone = {world.rank()};
  const std::vector<int> stages = options.is_frozen ? alone : grid.ranks_in(own(t), own(r), all(p));
  const bool zero = options.shards_optimizer;
  const bool bitwise = options.is_bitwise;
  const bool has_experts = options.has_experts;  // their balance loss sums counts over the tensor and context ranks
  const GroupUse::Exchange gathers = bitwise ? all_to_all : none;
  const int64_t activations = options.activation_bytes;
  const int64_t gradients = options.weight_gradient_bytes;

  // A reduce-scatter runs on the all-gather's ring, so checking it at start-up costs no NCCL buffers, even without
  // sequence parallelism.
  tensor = connect(grid.ranks_in(all(t), own(r), own(p)), {"tensor", Phase::tensor_comm},
                   {.all_reduce = true,
                    .reduce_scatter = true,
                    .all_gather = true,
                    .sums_integers = bitwise || has_experts,
                    .exchange = options.exchanges_heads || options.gathers_matrices ? all_to_all : gathers,
                    .typical_bytes = activations});
  context = connect(grid.ranks_in(own(t), around(r, grid.context().size), own(p)), {"context", Phase::context_comm},
                    {.all_reduce = has_experts,
                     .all_gather = options.gathers_scores,
                     .sums_integers = has_experts,
                     .exchange = all_to_all,
                     .typical_bytes = activations});
  const GroupUse of_replicas{.all_reduce = !zero,
                             .reduce_scatter = zero,
                             .all_gather = zero,
                             .sums_integers = bitwise,
                             .exchange = zero && options.gathers_matrices ? all_to_all : none,
                             .typical_bytes = gradients};
  const bool has_no_replicas = options.is_frozen && !zero;
  replicas = connect(has_no_replicas ? alone : grid.ranks_in(own(t), all(r), own(p)),
                     {"replicas", Phase::gradient_sums, Phase::weight_gathers}, of_replicas);
  pipeline = connect(stages, {"pipeline", Phase::pipeline_comm},
                     {.exchange = options.has_virtual_stages ? ring : neighbours, .typical_bytes = activations});
  optimizer = connect(options.is_frozen ? alone : grid.ranks_in(all(t), zero || has_experts ? all(r) : own(r), all(p)),
                      {"gradient norm", Phase::agreement}, {.all_gather = true});
  kv_head = connect(grid.ranks_in(around(t, std::max<int64_t>(t.size / options.kv_heads, 1)), own(r), own(p)),
                    {"KV head", Phase::gradient_sums},
                    {.all_reduce = true, .sums_integers = bitwise, .exchange = gathers, .typical_bytes = gradients});
  const bool shares_embedding = options.ties_embeddings && !options.is_frozen && p.is_first() != p.is_last();
  ends = connect(shares_embedding ? std::vector{stages.front(), stages.back()} : alone,
                 {"tied embedding", Phase::gradient_sums},
                 {.all_reduce = true, .sums_integers = bitwise, .typical_bytes = gradients});
  if (!has_experts) {
    expert = make_solo_communicator();
    expert_replicas = make_solo_communicator();
    return;
  }
  expert =
      connect(grid.expert_ranks_in(all(grid.expert()), own(grid.expert_replicas())), {"expert", Phase::expert_comm},
              {.all_gather = true, .exchange = all_to_all, .typical_bytes = activations});
  expert_replicas =
      connect(has_no_replicas ? alone : grid.expert_ranks_in(own(grid.expert()), all(grid.expert_replicas())),
              {"expert replicas", Phase::gradient_sums, Phase::weight_gathers}, of_replicas);
}

}  // namespace lockstep
