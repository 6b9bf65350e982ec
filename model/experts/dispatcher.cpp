#include "model/experts/dispatcher.h"

#include <algorithm>

namespace lockstep {

Dispatcher::Dispatcher(const ModelContext& context, const MixtureSpec& spec, const std::string& name)
    : context_(context),
      group_(*context.groups.expert),
      router_(spec.router),
      experts_(context, spec.expert, spec.router.experts, name) {}

void Dispatcher::forward(const Tensor& x, const Tensor& choices, const RoutedTokens& tokens, Saved& saved) const {
  Backend& backend = context_.backend;
  const int64_t leaves = tokens.leaves.count(tokens.rows);
  saved.rows = backend.allocate_like({"routing"}, choices);
  saved.offsets = backend.allocate({"routing"}, DType::int32, 1, router_.experts * leaves + 1);
  saved.outputs = context_.activation("experts' outputs", choices.size(), x.cols());
  backend.run(ops::SortByExpert{choices, tokens.leaves, saved.rows, saved.offsets});
  backend.run(ops::Permute{x, saved.rows, saved.outputs});

  const int64_t rows = capacity(tokens);
  if (group_.size() == 1) {
    saved.pre_activations[0] = experts_.allocate_pre_activation(rows);
    return experts_.forward({saved.offsets, leaves}, saved.outputs, saved.pre_activations[0], saved.outputs,
                            experts_.allocate_scratch(rows));
  }
  if (saved.rounds.empty()) saved.rounds = agree_on_rounds(saved, tokens);
  for (Buffer& input : saved.inputs) input = context_.activation("experts' inputs", rows, x.cols());
  for (Buffer& pre_activation : saved.pre_activations) pre_activation = experts_.allocate_pre_activation(rows);
  const Buffer not_kept = experts_.allocate_pre_activation(rows);
  const Experts::Scratch scratch = experts_.allocate_scratch(rows);
  const auto input_of = [&](size_t round, const Tensor& buffer) {
    return round < kKeptRounds ? saved.inputs[round].slice_rows(0, buffer.rows()) : buffer;
  };
  run_rounds(
      saved, tokens,
      [&](size_t round, const Tensor& buffer) {
        return exchange(saved.rounds[round], Way::out, saved.outputs, input_of(round, buffer));
      },
      [&](size_t round, const ops::RowGroups& groups, const Tensor& buffer) {
        experts_.forward(groups, input_of(round, buffer), round < kKeptRounds ? saved.pre_activations[round] : not_kept,
                         buffer, scratch);
      });
}

void Dispatcher::backward(const Tensor& x, const RoutedTokens& tokens, Saved& saved) const {
  Backend& backend = context_.backend;
  const Experts::Scratch scratch = experts_.allocate_scratch(capacity(tokens));
  const Buffer sorted = backend.allocate_like({"experts' inputs"}, saved.outputs);
  if (group_.size() == 1 ? experts_.needs_input() : saved.rounds.size() > kKeptRounds)
    backend.run(ops::Permute{x, saved.rows, sorted});
  if (group_.size() == 1) {
    return experts_.backward({saved.offsets, tokens.leaves.count(tokens.rows)}, sorted, saved.pre_activations[0],
                             saved.outputs, scratch);
  }
  // A later round takes over the buffers of a kept one that has ended.
  run_rounds(
      saved, tokens,
      [&](size_t round, const Tensor& buffer) {
        if (round >= kKeptRounds) exchange(saved.rounds[round], Way::out, sorted, saved.inputs[round % kKeptRounds]);
        return exchange(saved.rounds[round], Way::out, saved.outputs, buffer);
      },
      [&](size_t round, const ops::RowGroups& groups, const Tensor& buffer) {
        const Tensor input = saved.inputs[round % kKeptRounds].slice_rows(0, buffer.rows());
        const Tensor pre_activation = saved.pre_activations[round % kKeptRounds];
        if (round >= kKeptRounds) experts_.project(groups, input, pre_activation, scratch);
        experts_.backward(groups, input, pre_activation, buffer, scratch);
      });
}

int64_t Dispatcher::capacity(const RoutedTokens& tokens) const {
  const int64_t choices = tokens.rows * router_.chosen;
  if (group_.size() == 1) return choices;
  return std::max(ceil_div(5 * choices, 4 * kKeptRounds), std::min(tokens.leaves.length, tokens.rows));
}

std::vector<ExchangeRound> Dispatcher::agree_on_rounds(const Saved& saved, const RoutedTokens& tokens) const {
  Backend& backend = context_.backend;
  const int64_t stride = saved.offsets.cols();
  const Buffer all = backend.allocate({"routing", MemoryCategory::communication}, DType::int32, group_.size(), stride);
  const auto as_bits = [](const Tensor& row) { return Tensor(row.data(), DType::fp32, 1, row.cols()); };
  backend.run(ops::Convert{as_bits(saved.offsets), as_bits(all.slice_rows(group_.rank(), 1))});
  group_.all_gather(all);
  std::vector<int32_t> offsets(all.size());
  backend.download(all, offsets.data());
  if (offsets.back() == 0) {  // a dry run downloads zeros, and is timed as if the routing were even
    for (int64_t i = 0; i < all.size(); ++i)
      offsets[i] = static_cast<int32_t>(saved.rows.size() * (i % stride) / (stride - 1));
  }
  return plan_rounds(offsets, group_.place(), router_.experts, capacity(tokens));
}

void Dispatcher::run_rounds(const Saved& saved, const RoutedTokens& tokens,
                            FunctionRef<Ticket(size_t round, const Tensor& buffer)> fetch, Work work) const {
  Backend& backend = context_.backend;
  const Buffer offsets = backend.allocate_like({"routing"}, saved.offsets);
  const ops::RowGroups groups{offsets, group_.size() * tokens.leaves.count(tokens.rows)};
  std::array<Buffer, kKeptRounds> buffers;
  for (Buffer& buffer : buffers)
    buffer = backend.allocate({"experts' rows", MemoryCategory::communication}, context_.dtype, capacity(tokens),
                              saved.outputs.cols());
  const auto buffer_of = [&](size_t round) {
    return buffers[round % kKeptRounds].slice_rows(0, saved.rounds[round].rows());
  };

  Ticket coming = fetch(0, buffer_of(0));
  Ticket returning{};
  for (size_t round = 0; round < saved.rounds.size(); ++round) {
    const Ticket own = coming;
    if (round + 1 < saved.rounds.size()) {
      if (round + 1 >= kKeptRounds) group_.wait(returning);  // the next round needs the last one's buffer
      coming = fetch(round + 1, buffer_of(round + 1));
    }
    group_.wait(own);
    group_.progress_in_background();
    if (saved.rounds[round].rows() > 0 || round == 0) {  // a rank without tokens allocates as the plan did, too
      backend.upload(saved.rounds[round].offsets.data(), offsets);
      work(round, groups, buffer_of(round));
    }
    returning = exchange(saved.rounds[round], Way::back, saved.outputs, buffer_of(round));
  }
  group_.wait(returning);
}

Communicator::Ticket Dispatcher::exchange(const ExchangeRound& round, Way way, const Tensor& sorted,
                                          const Tensor& buffer) const {
  const bool goes_out = way == Way::out;
  std::vector<Transfer> transfers;
  // Lists one side's transfers, and returns the rows that stay on this rank.
  const auto list = [&](const std::vector<ExchangeRound::Message>& messages, const Tensor& tensor, bool sends) {
    std::vector<Tensor> staying;
    for (const auto& [peer, rows] : messages) {
      const Tensor part = tensor.slice_rows(rows.begin, rows.size());
      if (peer == group_.rank()) {
        staying.push_back(part);
      } else {
        transfers.push_back({sends ? Transfer::Direction::send : Transfer::Direction::receive, peer, part});
      }
    }
    return staying;
  };
  const std::vector<Tensor> own = list(round.own, sorted, goes_out);
  const std::vector<Tensor> guests = list(round.guests, buffer, !goes_out);
  const Ticket ticket = group_.start_exchange(transfers);
  for (size_t i = 0; i < own.size(); ++i)
    context_.backend.run(goes_out ? ops::Convert{own[i], guests[i]} : ops::Convert{guests[i], own[i]});
  return ticket;
}

}  // namespace lockstep
