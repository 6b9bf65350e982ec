#include "parallel/grid.h"

#include "core/error.h"

namespace lockstep {

Grid::Grid(Axis world, int tensor, int pipeline, int context, int expert) : context_(context), expert_(expert) {
  require(tensor >= 1 && pipeline >= 1 && context >= 1 && world.size % (int64_t{tensor} * pipeline * context) == 0,
          "tensor {} × pipeline {} × context {} does not divide {} ranks", tensor, pipeline, context, world.size);
  require(expert >= 1 && world.size / pipeline % expert == 0, "expert {} does not divide a stage's {} ranks", expert,
          world.size / pipeline);
  const int replicas = world.size / (tensor * pipeline);
  tensor_ = {world.rank % tensor, tensor};
  replicas_ = {world.rank / tensor % replicas, replicas};
  pipeline_ = {world.rank / tensor / replicas, pipeline};
}

std::vector<int> Grid::ranks_in(Range tensor, Range replicas, Range pipeline) const {
  std::vector<int> ranks;
  for (int64_t p = pipeline.begin; p < pipeline.end; ++p) {
    for (int64_t r = replicas.begin; r < replicas.end; ++r) {
      for (int64_t t = tensor.begin; t < tensor.end; ++t) {
        ranks.push_back(static_cast<int>((p * replicas_.size + r) * tensor_.size + t));
      }
    }
  }
  return ranks;
}

std::vector<int> Grid::expert_ranks_in(Range expert, Range replicas) const {
  const int64_t first = int64_t{pipeline_.rank} * in_stage().size;
  std::vector<int> ranks;
  for (int64_t r = replicas.begin; r < replicas.end; ++r) {
    for (int64_t e = expert.begin; e < expert.end; ++e) ranks.push_back(static_cast<int>(first + r * expert_ + e));
  }
  return ranks;
}

}  // namespace lockstep
