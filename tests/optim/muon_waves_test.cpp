#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>

#include "optim/muon/newton_schulz.h"
#include "optim/muon/waves.h"

namespace lockstep::test {
namespace {

/// The matrices of Llama 3 8B.
std::vector<MuonMatrix> llama_matrices() {
  std::vector<MuonMatrix> matrices;
  for (int layer = 0; layer < 32; ++layer) {
    for (const auto& [rows, cols] : {std::pair(4096, 4096),
                                     {1024, 4096},
                                     {1024, 4096},
                                     {4096, 4096},
                                     {14336, 4096},
                                     {14336, 4096},
                                     {4096, 14336}}) {
      const int64_t number = std::ssize(matrices);
      matrices.push_back({nullptr, Extent::whole(rows), Extent::whole(cols), {number, number + 1}});
    }
  }
  return matrices;
}

TEST(MuonWaves, EachMatrixHasOneOwnerAndTheWorkIsEven) {
  for (const auto& [replicas, tensor_ranks] : {std::pair(1, 1), {3, 2}, {4, 8}}) {
    std::multiset<int64_t> seen;
    std::vector<double> loads(static_cast<size_t>(replicas) * tensor_ranks);
    for (const Wave& wave : deal_into_waves(llama_matrices(), replicas, tensor_ranks)) {
      std::map<int, std::set<std::pair<int64_t, int64_t>>> shapes;
      for (const MuonMatrix& matrix : wave) {
        const int owner = matrix.replica * tensor_ranks + matrix.tensor_rank;
        seen.insert(matrix.flat.begin);
        loads.at(owner) += NewtonSchulz::flops(matrix.rows.global, matrix.cols.global);
        shapes[owner].emplace(matrix.rows.global, matrix.cols.global);
        EXPECT_EQ(shapes[owner].size(), 1);
      }
    }
    EXPECT_EQ(seen.size(), 224);
    EXPECT_EQ(std::set(seen.begin(), seen.end()).size(), 224);
    EXPECT_LE(std::ranges::max(loads), 1.01 * std::ranges::min(loads));
  }
}

TEST(MuonWaves, SmallMatricesOfOneShapeAreOneBatch) {
  const std::vector<MuonMatrix> experts(16, {nullptr, Extent::whole(384), Extent::whole(512)});
  EXPECT_EQ(deal_into_waves(experts, 1, 1).size(), 1);
}

}  // namespace
}  // namespace lockstep::test
