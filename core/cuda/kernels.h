// The GPU's kernels for each op but Matmul and BatchedMatmul (see core/cuda/matmul.h), and the workspace of those that
// need one.
#pragma once

#include "core/cuda/runtime.h"
#include "core/ops/op.h"

namespace lockstep::cuda {

struct Queue {
  cudaStream_t stream = nullptr;
  Tensor workspace;
};

void run(const ops::Zero& op, const Queue& queue);
void run(const ops::FillNormal& op, const Queue& queue);
void run(const ops::Convert& op, const Queue& queue);
void run(const ops::Quantize& op, const Queue& queue);
void run(const ops::Checksum& op, const Queue& queue);
void run(const ops::Summarize& op, const Queue& queue);
void run(const ops::SumRows& op, const Queue& queue);
void run(const ops::Embed& op, const Queue& queue);
void run(const ops::EmbedBackward& op, const Queue& queue);
void run(const ops::BiasDropoutAdd& op, const Queue& queue);
void run(const ops::Norm& op, const Queue& queue);
void run(const ops::NormBackward& op, const Queue& queue);
void run(const ops::Activation& op, const Queue& queue);
void run(const ops::ActivationBackward& op, const Queue& queue);
void run(const ops::SoftCap& op, const Queue& queue);
void run(const ops::RotaryTable& op, const Queue& queue);
void run(const ops::Rotary& op, const Queue& queue);
void run(const ops::Attention& op, const Queue& queue);
void run(const ops::AttentionBackward& op, const Queue& queue);
void run(const ops::DecodeAttention& op, const Queue& queue);
void run(const ops::LogitStats& op, const Queue& queue);
void run(const ops::CrossEntropy& op, const Queue& queue);
void run(const ops::PredictionStats& op, const Queue& queue);
void run(const ops::KlStats& op, const Queue& queue);
void run(const ops::KlDivergence& op, const Queue& queue);
void run(const ops::GradientNorm& op, const Queue& queue);
void run(const ops::ClipFactor& op, const Queue& queue);
void run(const ops::UpdateWeights& op, const Queue& queue);
void run(const ops::MuonMomentum& op, const Queue& queue);
void run(const ops::NormalizeRows& op, const Queue& queue);
void run(const ops::Symmetrize& op, const Queue& queue);
void run(const ops::AddRows& op, const Queue& queue);
void run(const ops::AddIntegers& op, const Queue& queue);
void run(const ops::FromFixedPoint& op, const Queue& queue);
void run(const ops::AddExactly& op, const Queue& queue);
void run(const ops::RoundToFp8& op, const Queue& queue);
void run(const ops::SelectColumns& op, const Queue& queue);
void run(const ops::AttentionSinks& op, const Queue& queue);
void run(const ops::Route& op, const Queue& queue);
void run(const ops::RouteBackward& op, const Queue& queue);
void run(const ops::CountChoices& op, const Queue& queue);
void run(const ops::SortByExpert& op, const Queue& queue);
void run(const ops::Permute& op, const Queue& queue);
void run(const ops::Combine& op, const Queue& queue);
void run(const ops::GroupedMatmul& op, const Queue& queue);
void run(const ops::GroupedGradient& op, const Queue& queue);

/// A GEMM on Lockstep's own kernels, for a bitwise back end or for fixed-point sums.
void run_ordered(const ops::Matmul& op, const Queue& queue);

template <class AnyOtherOp>
int64_t workspace_bytes(const AnyOtherOp& /*op*/) {
  return 0;
}
int64_t workspace_bytes(const ops::EmbedBackward& op);
int64_t workspace_bytes(const ops::Summarize& op);
int64_t workspace_bytes(const ops::SumRows& op);
int64_t workspace_bytes(const ops::NormBackward& op);
int64_t workspace_bytes(const ops::ActivationBackward& op);
int64_t workspace_bytes(const ops::AttentionBackward& op);
int64_t workspace_bytes(const ops::DecodeAttention& op);
int64_t workspace_bytes(const ops::UpdateWeights& op);
int64_t workspace_bytes(const ops::NormalizeRows& op);

/// The shared memory that a block of the portable attention needs. It grows with the head size.
int64_t attention_shared_bytes(const ops::Attention& op);

}  // namespace lockstep::cuda
