#pragma once

#include "optim/adamw.h"
#include "optim/muon/matrix_exchange.h"
#include "optim/muon/newton_schulz.h"
#include "parallel/groups.h"

namespace lockstep {

/// How a matrix's shape, [outputs, inputs], scales Muon's step. The names are PyTorch's.
enum class MuonScaleMode : std::uint8_t {
  match_rms_adamw,  ///< 0.2 × √max(outputs, inputs): about the size of AdamW's step, so that the two can share a rate
  original,         ///< √max(1, outputs / inputs)
};

struct MuonSettings {
  double momentum = 0.95;
  bool nesterov = true;
  int64_t newton_schulz_steps = 5;
  MuonScaleMode scale_mode = MuonScaleMode::match_rms_adamw;

  /// The `ops::UpdateRule::muon_scale` of a parameter's matrices.
  double scale_for(const ParameterSpec& spec) const;
};

/// Muon for the parameters whose rule says so, and AdamW for the others. It is torch.optim.Muon's algorithm:
///
///   M ← μ M + (1 − μ) G,   W ← W (1 − lr × decay) − lr × scale × orthogonalise((1 − μ) G + μ M)
///
/// M lies with AdamW's first moments, and is sharded and saved as they are. Each matrix is orthogonalised whole, once,
/// by one of the ranks that hold it, so the layout does not change the optimizer.
class Muon : public AdamW {
 public:
  /// The iteration runs in `dtype`. The table, the segments and the groups must outlive the optimizer.
  Muon(const ParameterTable& table, const OwnedSegments& segments, const Groups& groups, const AdamWSettings& adamw,
       const MuonSettings& settings, DType dtype);

  /// Collective over this pipeline stage's ranks.
  void step(const Step& step) override;

 private:
  std::vector<MuonMatrix> matrices_in(UnitKind kind) const;

  MuonSettings muon_;
  NewtonSchulz iteration_;
  MatrixExchange dense_;
  MatrixExchange experts_;
};

}  // namespace lockstep
