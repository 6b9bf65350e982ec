#include "optim/muon/waves.h"

#include <algorithm>
#include <tuple>

#include "optim/muon/newton_schulz.h"

namespace lockstep {
namespace {

/// A batch has at most so many elements, unless it is a single matrix. That is enough to keep a GPU busy, and it bounds
/// the memory of the waves in flight.
constexpr int64_t kLargestBatch = 8 * kMiB;

double cost_of(const MuonMatrix& matrix) { return NewtonSchulz::flops(matrix.rows.global, matrix.cols.global); }

struct Owner {
  double load = 0;
  size_t batches = 0;
  std::pair<int64_t, int64_t> last_shape;
  int64_t last_elements = 0;  ///< in its last batch
};

}  // namespace

std::vector<MuonMatrix> matrices_of(const Parameter& parameter) {
  const auto& [spec, slot] = parameter;
  if (spec.experts == 0) return {{&parameter, spec.rows, spec.cols, slot.flat()}};
  const int64_t rows = spec.rows.global / spec.matrices;
  std::vector<MuonMatrix> matrices;
  for (int64_t first = slot.offset; first < slot.flat().end; first += rows * slot.cols)
    matrices.push_back({&parameter, Extent::whole(rows), spec.cols, {first, first + rows * slot.cols}});
  return matrices;
}

std::vector<Wave> deal_into_waves(std::vector<MuonMatrix> matrices, int replicas, int tensor_ranks) {
  // Longest processing time first: the costliest matrix goes to the owner with the least work so far.
  std::ranges::sort(matrices, std::greater(), [](const MuonMatrix& matrix) {
    return std::tuple(cost_of(matrix), matrix.rows.global, matrix.cols.global, -matrix.flat.begin);
  });
  std::vector<Owner> owners(static_cast<size_t>(replicas) * tensor_ranks);
  std::vector<Wave> waves;
  for (MuonMatrix& matrix : matrices) {
    const auto owner = std::ranges::min_element(owners, {}, &Owner::load);
    matrix.replica = static_cast<int>(owner - owners.begin()) / tensor_ranks;
    matrix.tensor_rank = static_cast<int>(owner - owners.begin()) % tensor_ranks;
    owner->load += cost_of(matrix);

    const std::pair shape(matrix.rows.global, matrix.cols.global);
    const int64_t elements = shape.first * shape.second;
    if (std::exchange(owner->last_shape, shape) != shape || owner->last_elements + elements > kLargestBatch) {
      ++owner->batches;
      owner->last_elements = 0;
    }
    owner->last_elements += elements;
    waves.resize(std::max(waves.size(), owner->batches));
    waves[owner->batches - 1].push_back(matrix);
  }
  return waves;
}

}  // namespace lockstep
