#include "parallel/groups.h"

#include <algorithm>

#include "parallel/timed_communicator.h"

namespace lockstep {
namespace {

Range own(Axis axis) { return {axis.rank, axis.rank + 1}; }
Range all(Axis axis) { return {0, axis.size}; }
/// The `count` neighbours that this rank is among.
Range around(Axis axis, int64_t count) { return {axis.rank / count * count, (axis.rank / count + 1) * count}; }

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
  std::unique_ptr<QueueClock> make_clock() override { return inner_->make_clock(); }

 private:
  Ticket ended(Ticket ticket) {
    inner_->wait(ticket);
    return ticket;
  }

  std::unique_ptr<Communicator> inner_;
};

}  // namespace

Groups::Groups(Job& job, Backend& backend, Timeline& timeline, const Grid& layout, const Options& options)
    : grid(layout) {
  const auto connect = [&](const std::vector<int>& ranks,
                           const GroupPurpose& purpose) -> std::unique_ptr<Communicator> {
    std::unique_ptr<Communicator> group = make_timed(job.connect(backend, ranks), timeline, purpose);
    return options.overlaps ? std::move(group) : std::make_unique<BlockingCommunicator>(std::move(group));
  };
  const Axis t = grid.tensor();
  const Axis r = grid.replicas();
  const Axis p = grid.pipeline();
  const std::vector<int> stages = grid.ranks_in(own(t), own(r), all(p));
  tensor = connect(grid.ranks_in(all(t), own(r), own(p)), {"tensor", Phase::tensor_comm});
  context = connect(grid.ranks_in(own(t), around(r, grid.context().size), own(p)), {"context", Phase::context_comm});
  replicas = connect(grid.ranks_in(own(t), all(r), own(p)), {"replicas", Phase::gradient_sums, Phase::weight_gathers});
  pipeline = connect(stages, {"pipeline", Phase::pipeline_comm});
  optimizer = connect(grid.ranks_in(all(t), options.shards_optimizer ? all(r) : own(r), all(p)),
                      {"gradient norm", Phase::agreement});
  kv_head = connect(grid.ranks_in(around(t, std::max<int64_t>(t.size / options.kv_heads, 1)), own(r), own(p)),
                    {"KV head", Phase::gradient_sums});
  const bool is_an_end = p.is_first() != p.is_last();
  ends = connect(is_an_end ? std::vector{stages.front(), stages.back()} : std::vector{job.rank()},
                 {"tied embedding", Phase::gradient_sums});
}

}  // namespace lockstep
