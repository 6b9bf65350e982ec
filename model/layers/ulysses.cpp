#include "model/layers/ulysses.h"

#include <algorithm>

namespace lockstep {
namespace {

constexpr MemoryLabel kPacked{"all-to-all", MemoryCategory::communication};

Tensor rows_for_rank(const Tensor& tensor, int rank, int ranks) {
  return tensor.slice_rows(tensor.rows() / ranks * rank, tensor.rows() / ranks);
}

}  // namespace

UlyssesAllToAll::UlyssesAllToAll(const ModelContext& context, Communicator& group, const std::vector<int64_t>& heads,
                                 int64_t head_size)
    : context_(context), group_(group) {
  const int ranks = group.size();
  for (const int64_t count : heads) {
    parts_.push_back(
        {width_by_tokens_, width_by_heads_, ceil_div(count, ranks) * head_size, std::max<int64_t>(ranks / count, 1)});
    width_by_tokens_ += count * head_size;
    width_by_heads_ += parts_.back().width;
  }
}

Buffer UlyssesAllToAll::to_heads(const Tensor& by_tokens) const {
  const int ranks = group_.size();
  // Pack the heads that go to each rank into one contiguous range of rows: [cp × tokens, width_by_heads_].
  const Buffer packed =
      context_.backend.allocate(kPacked, by_tokens.dtype(), ranks * by_tokens.rows(), width_by_heads_);
  for (int rank = 0; rank < ranks; ++rank) {
    for (const Part& part : parts_) {
      context_.backend.run(ops::Convert{part.of_rank(by_tokens, rank),
                                        rows_for_rank(packed, rank, ranks).slice_cols(part.own_first, part.width)});
    }
  }
  Buffer by_heads = context_.backend.allocate_like({"own heads"}, packed);
  exchange(packed, by_heads);
  return by_heads;
}

Buffer UlyssesAllToAll::to_tokens(const Tensor& by_heads) const {
  const int ranks = group_.size();
  const Buffer packed = context_.backend.allocate_like(kPacked, by_heads);
  exchange(by_heads, packed);
  Buffer by_tokens = context_.activation("own tokens", by_heads.rows() / ranks, width_by_tokens_);
  // Unpack into [tokens, width_by_tokens_]. The first rank that shares a head writes it, and the others add to it.
  for (int rank = 0; rank < ranks; ++rank) {
    for (const Part& part : parts_) {
      const Tensor from = rows_for_rank(packed, rank, ranks).slice_cols(part.own_first, part.width);
      const Tensor to = part.of_rank(by_tokens, rank);
      context_.backend.run(rank % part.sharers == 0 ? Op(ops::Convert{from, to})
                                                    : ops::BiasDropoutAdd{.in = to, .residual = from, .out = to});
    }
  }
  return by_tokens;
}

void UlyssesAllToAll::exchange(const Tensor& from, const Tensor& to) const {
  const int ranks = group_.size();
  std::vector<Transfer> transfers;
  for (int distance = 1; distance < ranks; ++distance) {
    const int peer = (group_.rank() + distance) % ranks;
    transfers.push_back({Transfer::Direction::receive, peer, rows_for_rank(to, peer, ranks)});
    transfers.push_back({Transfer::Direction::send, peer, rows_for_rank(from, peer, ranks)});
  }
  const Communicator::Ticket ticket = group_.start_exchange(transfers);
  context_.backend.run(
      ops::Convert{rows_for_rank(from, group_.rank(), ranks), rows_for_rank(to, group_.rank(), ranks)});
  group_.wait(ticket);
}

}  // namespace lockstep
