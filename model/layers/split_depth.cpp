#include "model/layers/split_depth.h"

#include <algorithm>

namespace lockstep {
namespace {

constexpr MemoryLabel kGathered{"gathered operand", MemoryCategory::communication};

Tensor slice_of(const Tensor& tensor, bool of_columns, Range range) {
  return of_columns ? tensor.slice_cols(range.begin, range.size()) : tensor.slice_rows(range.begin, range.size());
}

}  // namespace

SplitDepth::SplitDepth(const ModelContext& context, Communicator& group, std::vector<Part> parts)
    : context_(context), group_(context.is_bitwise() ? &group : nullptr), parts_(std::move(parts)) {
  for (const Part& part : parts_) depth_ += part.global;
}

Range SplitDepth::own_columns(int64_t cols) const {
  return exchanges() ? even_part(cols, group_->size(), group_->rank()) : Range{0, cols};
}

Buffer SplitDepth::allocate_result(std::string_view name, int64_t tokens, int64_t cols) const {
  Buffer result = context_.activation(name, tokens, cols);
  if (exchanges()) context_.backend.run(ops::Zero{result});
  return result;
}

Gathered SplitDepth::gather(const Tensor& local, Along along, bool only_own) const {
  if (group_ == nullptr) return Gathered(local);
  const bool by_rows = along == Along::rows;
  if (!exchanges()) return Gathered(slice_of(local, by_rows, {0, depth_}));  // without padding

  Backend& backend = context_.backend;
  const int64_t breadth = by_rows ? local.rows() : local.cols();
  const auto wanted_by = [&](int rank) {
    return only_own ? slice_of(local, !by_rows, even_part(breadth, group_->size(), rank)) : local;
  };
  const Tensor own = wanted_by(group_->rank());
  std::vector<Buffer> packed;
  std::vector<Buffer> received(group_->size());
  std::vector<Transfer> transfers;
  for (int distance = 1; distance < group_->size(); ++distance) {
    const int peer = (group_->rank() + distance) % group_->size();
    if (own.size() > 0)
      transfers.push_back({Transfer::Direction::receive, peer, received[peer] = backend.allocate_like(kGathered, own)});
    Tensor sent = wanted_by(peer);
    if (sent.size() == 0) continue;
    if (!sent.contiguous()) {
      if (only_own || packed.empty())
        backend.run(ops::Convert{sent, packed.emplace_back(backend.allocate_like(kGathered, sent))});
      sent = packed.back();
    }
    transfers.push_back({Transfer::Direction::send, peer, sent});
  }
  const Communicator::Ticket ticket = group_->start_exchange(transfers);

  constexpr int64_t kAlignedColumns = 8;
  const int64_t cols = by_rows ? depth_ : own.cols();
  Buffer memory =
      backend.allocate(kGathered, local.dtype(), by_rows ? own.rows() : depth_, round_up(cols, kAlignedColumns));
  const Tensor whole = memory.slice_cols(0, cols);
  unpack(own, group_->rank(), whole, along);
  group_->wait(ticket);
  for (int rank = 0; rank < group_->size(); ++rank) {
    if (received[rank]) unpack(received[rank], rank, whole, along);
  }
  return {std::move(memory), whole};
}

void SplitDepth::unpack(const Tensor& piece, int rank, const Tensor& whole, Along along) const {
  const bool by_rows = along == Along::rows;
  int64_t from = 0;
  int64_t to = 0;
  for (const auto& [global, width, copies] : parts_) {
    const int64_t first = rank / copies * width;
    const int64_t count = std::min(width, global - first);
    if (rank % copies == 0 && count > 0 && piece.size() > 0) {
      context_.backend.run(ops::Convert{slice_of(piece, by_rows, {from, from + count}),
                                        slice_of(whole, by_rows, {to + first, to + first + count})});
    }
    from += width;
    to += global;
  }
}

}  // namespace lockstep
