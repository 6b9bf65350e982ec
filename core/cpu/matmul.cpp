#include "core/cpu/matmul.h"

#include "core/cpu/fp8.h"
#include "core/cpu/gemm.h"
#include "core/cpu/gemm_plan.h"
#include "core/cpu/instructions.h"
#include "core/cpu/kernels.h"
#include "core/cpu/threads.h"
#include "core/memory.h"

namespace lockstep::cpu {
namespace {

/// The bf16 GEMM, with an fp32 result, that emulates an FP8 one: bf16 holds both FP8 formats exactly. Its tensors lie
/// at the start of the workspace.
struct UnscaledGemm {
  ops::Matmul op{.transpose_b = true};
  int64_t bytes = 0;

  UnscaledGemm(const ops::Matmul& fp8, std::byte* workspace) {
    const auto take = [&](const Tensor& like, DType dtype) {
      const Tensor tensor(workspace + bytes, dtype, like.rows(), like.cols());
      bytes += round_up(tensor.bytes(), MemoryPool::kAlignment);
      return tensor;
    };
    op.a = take(fp8.a, DType::bf16);
    op.b = take(fp8.b, DType::bf16);
    op.out = take(fp8.out, DType::fp32);
  }
};

/// The op without its epilogue, which the CPU runs as a separate step.
ops::Matmul before_epilogue(ops::Matmul op) {
  if (op.epilogue == ops::Epilogue::gelu) op.out = op.gelu_input;
  op.epilogue = ops::Epilogue::none;
  op.gelu_input = {};
  return op;
}

void run_epilogue(const ops::Matmul& op) {
  if (op.epilogue == ops::Epilogue::gelu) {
    run(ops::Activation{ops::ActivationKind::gelu, op.gelu_input, op.out}, {});
  } else {
    run(ops::ActivationBackward{ops::ActivationKind::gelu, op.gelu_input, op.out, op.out}, {});
  }
}

}  // namespace

int64_t MatmulEngine::workspace_bytes(const ops::Matmul& op) {
  if (op.epilogue != ops::Epilogue::none) return workspace_bytes(before_epilogue(op));
  if (is_fp8(op.a.dtype())) {
    const UnscaledGemm unscaled(op, op.a.data());  // any address will do
    return unscaled.bytes + plain_bytes(unscaled.op, Operands::exact);
  }
  return plain_bytes(op, Operands::may_be_rounded);
}

void MatmulEngine::run(const ops::Matmul& op, const Tensor& workspace) {
  if (op.epilogue != ops::Epilogue::none) {
    run(before_epilogue(op), workspace);
    run_epilogue(op);
  } else if (is_fp8(op.a.dtype())) {
    const UnscaledGemm unscaled(op, workspace.data());
    widen_fp8(op.a, unscaled.op.a);
    widen_fp8(op.b, unscaled.op.b);
    run_plain(unscaled.op, workspace.slice_cols(unscaled.bytes, workspace.cols() - unscaled.bytes), Operands::exact);
    finish_fp8_gemm(op, unscaled.op.out);
  } else {
    run_plain(op, workspace, Operands::may_be_rounded);
  }
}

int64_t MatmulEngine::workspace_bytes(const ops::BatchedMatmul& op) {
  const std::optional<int64_t> bytes = amx_bytes(op.item(0));
  if (bytes) return *bytes;
  return thread_count() * GemmPlan::most_share_bytes(op.rows.size(), op.cols.size(), op.out.dtype() != DType::fp32);
}

void MatmulEngine::run(const ops::BatchedMatmul& op, const Tensor& workspace) {
  // A GEMM that has a thread to itself needs no fork, and packs its operands once. All threads share those left over.
  const int64_t alone = amx_bytes(op.item(0)) ? 0 : op.count / thread_count() * thread_count();
  run_on_a_thread_each(alone, workspace,
                       [&](int64_t index, const Tensor& scratch) { multiply_with_vectors(op.item(index), scratch); });
  for (int64_t index = alone; index < op.count; ++index) run(op.item(index), workspace);
}

int64_t MatmulEngine::plain_bytes(const ops::Matmul& op, Operands operands) {
  const std::optional<int64_t> bytes = amx_bytes(op);
  return bytes ? *bytes : vector_gemm_bytes(op, operands);
}

void MatmulEngine::run_plain(const ops::Matmul& op, const Tensor& workspace, Operands operands) {
  amx_bytes(op) && amx_ ? amx_->run(op, workspace) : multiply_with_vectors(op, workspace, operands);
}

std::optional<int64_t> MatmulEngine::amx_bytes(const ops::Matmul& op) {
  // oneDNN orders a sum by the shape of the whole GEMM, which a bitwise run cannot have.
  if (op.a.dtype() != DType::bf16 || !instruction_set().has_amx || is_bitwise() || op.fixed_point) return std::nullopt;
  if (!amx_) amx_.emplace();
  return amx_->workspace_bytes(op);
}

}  // namespace lockstep::cpu
