#pragma once

#include "core/cpu/gemm.h"
#include "core/cpu/onednn.h"

namespace lockstep::cpu {

/// Runs each GEMM on AMX, if oneDNN can, or else on the vector kernel. FP8 operands are first widened whole, to bf16.
class MatmulEngine {
 public:
  int64_t workspace_bytes(const ops::Matmul& op);
  void run(const ops::Matmul& op, const Tensor& workspace);
  int64_t workspace_bytes(const ops::BatchedMatmul& op);
  void run(const ops::BatchedMatmul& op, const Tensor& workspace);

 private:
  /// For an op of real types, without an epilogue.
  int64_t plain_bytes(const ops::Matmul& op, Operands operands);
  void run_plain(const ops::Matmul& op, const Tensor& workspace, Operands operands);
  /// The workspace of the op on AMX; nothing if AMX cannot run it.
  std::optional<int64_t> amx_bytes(const ops::Matmul& op);

  std::optional<OneDnnGemms> amx_;  ///< made at first use
};

}  // namespace lockstep::cpu
