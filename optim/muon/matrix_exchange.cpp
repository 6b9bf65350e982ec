#include "optim/muon/matrix_exchange.h"

#include <algorithm>

namespace lockstep {
namespace {

constexpr MemoryLabel kWholeMatrices{"Muon's whole matrices", MemoryCategory::communication};

int parts_of(const MuonMatrix& matrix) { return matrix.rows.parts * matrix.cols.parts; }

/// One part of a matrix, as a view of the whole matrix.
Tensor part_in(const Tensor& whole, const MuonMatrix& matrix, int part) {
  const bool splits_rows = matrix.rows.parts > 1;
  const Range own = even_part(splits_rows ? whole.rows() : whole.cols(), parts_of(matrix), part);
  return splits_rows ? whole.slice_rows(own.begin, own.size()) : whole.slice_cols(own.begin, own.size());
}

/// The same part where each is contiguous, and they lie one after another.
Tensor packed_part_in(const Tensor& packed, const MuonMatrix& matrix, int part) {
  const Tensor whole = packed.view(0, matrix.rows.global, matrix.cols.global);
  if (matrix.cols.parts == 1) return part_in(whole, matrix, part);
  const Range cols = even_part(whole.cols(), matrix.cols.parts, part);
  return packed.view(whole.rows() * cols.begin, whole.rows(), cols.size());
}

Transfer::Direction sends_if(bool condition) {
  return condition ? Transfer::Direction::send : Transfer::Direction::receive;
}

}  // namespace

void MatrixExchange::Flight::start_exchange(Communicator& members, std::span<const Transfer> transfers) {
  if (transfers.empty()) return;
  group = &members;
  ticket = members.start_exchange(transfers);
}

void MatrixExchange::Flight::wait() {
  if (group != nullptr) std::exchange(group, nullptr)->wait(ticket);
}

MatrixExchange::MatrixExchange(const ParameterTable& table, std::vector<MuonMatrix> matrices, Communicator& replicas,
                               Communicator* tensor)
    : table_(table),
      replicas_(replicas),
      tensor_(tensor),
      tensor_place_(tensor != nullptr ? tensor->place() : Axis()),
      waves_(deal_into_waves(std::move(matrices), replicas.size(), tensor_place_.size)) {}

void MatrixExchange::run(Transform transform) const {
  // A wave spends one round in each step that communicates, and so overlaps another wave's computation.
  const int64_t replica_lag = replicas_.size() > 1 ? 1 : 0;
  const int64_t tensor_lag = tensor_place_.size > 1 ? 1 : 0;
  const int64_t waves = std::ssize(waves_);
  std::vector<Flight> flights(waves);
  for (int64_t round = 0; round < waves + 2 * (replica_lag + tensor_lag); ++round) {
    int64_t wave = round;
    const auto after = [&](int64_t lag, const auto& step) {
      wave -= lag;
      if (wave < 0 || wave >= waves) return;
      flights[wave].wait();
      step(flights[wave]);
    };
    after(0, [&](Flight& flight) { exchange_among_replicas(flight = stage(waves_[wave]), Way::to_the_owner); });
    after(replica_lag, [&](Flight& flight) { exchange_among_tensor_ranks(flight, Way::to_the_owner); });
    after(tensor_lag, [&](Flight& flight) {
      compute(flight, transform);
      exchange_among_tensor_ranks(flight, Way::back);
    });
    after(tensor_lag, [&](Flight& flight) {
      exchange_among_replicas(flight, Way::back);
      if (table_.zero_stage() == 0 && replicas_.size() > 1) all_reduce_results(flight);
    });
    after(replica_lag, [](Flight& flight) { flight.staged.clear(); });
  }
}

bool MatrixExchange::owns(const MuonMatrix& matrix) const {
  return matrix.replica == replicas_.rank() && matrix.tensor_rank == tensor_place_.rank;
}

MatrixExchange::Flight MatrixExchange::stage(const Wave& wave) const {
  Flight flight{&wave};
  for (const MuonMatrix& matrix : wave) {
    const int64_t elements = owns(matrix) ? matrix.rows.global * matrix.cols.global : matrix.flat.size();
    flight.staged.push_back(matrix.replica == replicas_.rank()
                                ? table_.backend().allocate(kWholeMatrices, DType::fp32, 1, elements)
                                : Buffer());
  }
  return flight;
}

Tensor MatrixExchange::shard_in(const Tensor& staged, const MuonMatrix& matrix, int rank) const {
  // Where there are more tensor ranks than parts, as with a few KV heads, neighbours hold copies of a part.
  return owns(matrix) ? packed_part_in(staged, matrix, rank / (tensor_place_.size / parts_of(matrix))).flat() : staged;
}

void MatrixExchange::exchange_among_replicas(Flight& flight, Way way) const {
  std::vector<Transfer> transfers;
  for (size_t i = 0; i < flight.wave->size(); ++i) {
    const MuonMatrix& matrix = (*flight.wave)[i];
    const auto piece_of = [&](int replica) {
      if (table_.zero_stage() == 0) return replica == matrix.replica ? matrix.flat : Range();
      return matrix.flat.overlap(table_.shard_of(matrix.parameter->slot.unit, replica));
    };
    const Range own = piece_of(replicas_.rank());
    if (matrix.replica != replicas_.rank()) {
      if (own.size() > 0)
        transfers.push_back({sends_if(way == Way::to_the_owner), matrix.replica, table_.gradients().at(own)});
      continue;
    }
    const Tensor shard = shard_in(flight.staged[i], matrix, tensor_place_.rank);
    for (int replica = 0; replica < replicas_.size(); ++replica) {
      const Range piece = piece_of(replica);
      if (piece.size() == 0) continue;
      const Tensor staged = shard.slice_cols(piece.begin - matrix.flat.begin, piece.size());
      if (replica != replicas_.rank()) {
        transfers.push_back({sends_if(way == Way::back), replica, staged});
        continue;
      }
      const Tensor home = table_.gradients().at(own);
      table_.backend().run(way == Way::back ? ops::Convert{staged, home} : ops::Convert{home, staged});
    }
  }
  flight.start_exchange(replicas_, transfers);
}

void MatrixExchange::all_reduce_results(Flight& flight) const {
  std::vector<Range> ranges;  // neighbours are joined, because a layer's experts are many
  for (const MuonMatrix& matrix : *flight.wave) {
    if (matrix.replica != replicas_.rank()) table_.backend().run(ops::Zero{table_.gradients().at(matrix.flat)});
    if (ranges.empty() || ranges.back().end != matrix.flat.begin) ranges.push_back(matrix.flat);
    ranges.back().end = matrix.flat.end;
  }
  flight.group = &replicas_;
  for (const Range& flat : ranges) flight.ticket = replicas_.start_all_reduce(table_.gradients().at(flat));
}

void MatrixExchange::exchange_among_tensor_ranks(Flight& flight, Way way) const {
  if (tensor_place_.size == 1) return;
  std::vector<Transfer> transfers;
  for (size_t i = 0; i < flight.wave->size(); ++i) {
    const MuonMatrix& matrix = (*flight.wave)[i];
    if (matrix.replica != replicas_.rank()) continue;
    const int copies = tensor_place_.size / parts_of(matrix);
    for (int rank = 0; rank < tensor_place_.size; ++rank) {
      // The owner needs one copy of each part that it lacks, and every copy needs the result.
      const bool is_needed = rank % copies == 0 && rank / copies != matrix.tensor_rank / copies;
      if (rank == matrix.tensor_rank || (way == Way::to_the_owner && !is_needed)) continue;
      if (owns(matrix)) {
        transfers.push_back({sends_if(way == Way::back), rank, shard_in(flight.staged[i], matrix, rank)});
      } else if (rank == tensor_place_.rank) {
        transfers.push_back({sends_if(way == Way::to_the_owner), matrix.tensor_rank, flight.staged[i]});
      }
    }
  }
  flight.start_exchange(*tensor_, transfers);
}

void MatrixExchange::compute(const Flight& flight, Transform transform) const {
  const Wave& wave = *flight.wave;
  std::vector<size_t> own;
  for (size_t i = 0; i < wave.size(); ++i) {
    if (owns(wave[i])) own.push_back(i);
  }
  if (own.empty()) return;
  Backend& backend = table_.backend();
  const int64_t rows = wave[own[0]].rows.global;
  const Buffer stack = backend.allocate(kWholeMatrices, DType::fp32, std::ssize(own) * rows, wave[own[0]].cols.global);
  const auto copy_parts = [&](Way way) {
    for (int64_t place = 0; place < std::ssize(own); ++place) {
      const MuonMatrix& matrix = wave[own[place]];
      for (int part = 0; part < parts_of(matrix); ++part) {
        const Tensor packed = packed_part_in(flight.staged[own[place]], matrix, part);
        const Tensor in_place = part_in(stack.slice_rows(place * rows, rows), matrix, part);
        backend.run(way == Way::back ? ops::Convert{in_place, packed} : ops::Convert{packed, in_place});
      }
    }
  };
  replicas_.progress_in_background();
  if (tensor_ != nullptr) tensor_->progress_in_background();
  copy_parts(Way::to_the_owner);
  transform(stack, std::ssize(own));
  copy_parts(Way::back);
}

}  // namespace lockstep
