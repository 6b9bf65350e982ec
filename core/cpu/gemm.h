#pragma once

#include "core/function_ref.h"
#include "core/ops/op.h"

namespace lockstep::cpu {

/// Whether a bf16 GEMM may round its operands to blocks of int16. In a bitwise run and in fixed point it never does.
enum class Operands : std::uint8_t { may_be_rounded, exact };

/// Runs a GEMM of real types on vector instructions. It ignores the op's epilogue.
void multiply_with_vectors(const ops::Matmul& op, const Tensor& workspace,
                           Operands operands = Operands::may_be_rounded);
/// The workspace that `multiply_with_vectors` needs.
int64_t vector_gemm_bytes(const ops::Matmul& op, Operands operands);
/// Calls `multiply` for each of `count` GEMMs, in order, on whichever thread is free. A GEMM that it runs uses only
/// that thread, and that thread's equal part of the workspace.
void run_on_a_thread_each(int64_t count, const Tensor& workspace,
                          FunctionRef<void(int64_t index, const Tensor& scratch)> multiply);

}  // namespace lockstep::cpu
