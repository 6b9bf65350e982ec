// The CPU's kernel for each op but Matmul and BatchedMatmul (see core/cpu/matmul.h), and the workspace of those that
// need one.
#pragma once

#include "core/ops/op.h"

namespace lockstep::cpu {

void run(const ops::Zero& op, const Tensor& workspace);
void run(const ops::FillNormal& op, const Tensor& workspace);
void run(const ops::Convert& op, const Tensor& workspace);
void run(const ops::Quantize& op, const Tensor& workspace);
void run(const ops::Checksum& op, const Tensor& workspace);
void run(const ops::Summarize& op, const Tensor& workspace);
void run(const ops::SumRows& op, const Tensor& workspace);
void run(const ops::Embed& op, const Tensor& workspace);
void run(const ops::EmbedBackward& op, const Tensor& workspace);
void run(const ops::BiasDropoutAdd& op, const Tensor& workspace);
void run(const ops::Norm& op, const Tensor& workspace);
void run(const ops::NormBackward& op, const Tensor& workspace);
void run(const ops::Activation& op, const Tensor& workspace);
void run(const ops::ActivationBackward& op, const Tensor& workspace);
void run(const ops::SoftCap& op, const Tensor& workspace);
void run(const ops::RotaryTable& op, const Tensor& workspace);
void run(const ops::Rotary& op, const Tensor& workspace);
void run(const ops::Attention& op, const Tensor& workspace);
void run(const ops::AttentionBackward& op, const Tensor& workspace);
void run(const ops::DecodeAttention& op, const Tensor& workspace);
void run(const ops::LogitStats& op, const Tensor& workspace);
void run(const ops::CrossEntropy& op, const Tensor& workspace);
void run(const ops::PredictionStats& op, const Tensor& workspace);
void run(const ops::KlStats& op, const Tensor& workspace);
void run(const ops::KlDivergence& op, const Tensor& workspace);
void run(const ops::GradientNorm& op, const Tensor& workspace);
void run(const ops::ClipFactor& op, const Tensor& workspace);
void run(const ops::UpdateWeights& op, const Tensor& workspace);
void run(const ops::MuonMomentum& op, const Tensor& workspace);
void run(const ops::NormalizeRows& op, const Tensor& workspace);
void run(const ops::Symmetrize& op, const Tensor& workspace);
void run(const ops::AddRows& op, const Tensor& workspace);
void run(const ops::AddIntegers& op, const Tensor& workspace);
void run(const ops::FromFixedPoint& op, const Tensor& workspace);
void run(const ops::AddExactly& op, const Tensor& workspace);
void run(const ops::RoundToFp8& op, const Tensor& workspace);
void run(const ops::SelectColumns& op, const Tensor& workspace);
void run(const ops::AttentionSinks& op, const Tensor& workspace);
void run(const ops::Route& op, const Tensor& workspace);
void run(const ops::RouteBackward& op, const Tensor& workspace);
void run(const ops::CountChoices& op, const Tensor& workspace);
void run(const ops::SortByExpert& op, const Tensor& workspace);
void run(const ops::Permute& op, const Tensor& workspace);
void run(const ops::Combine& op, const Tensor& workspace);
void run(const ops::GroupedMatmul& op, const Tensor& workspace);
void run(const ops::GroupedGradient& op, const Tensor& workspace);

template <class AnyOtherOp>
int64_t workspace_bytes(const AnyOtherOp& /*op*/) {
  return 0;
}
int64_t workspace_bytes(const ops::SumRows& op);
int64_t workspace_bytes(const ops::Norm& op);
int64_t workspace_bytes(const ops::NormBackward& op);
int64_t workspace_bytes(const ops::Activation& op);
int64_t workspace_bytes(const ops::ActivationBackward& op);
int64_t workspace_bytes(const ops::Attention& op);
int64_t workspace_bytes(const ops::AttentionBackward& op);
int64_t workspace_bytes(const ops::DecodeAttention& op);
int64_t workspace_bytes(const ops::UpdateWeights& op);
int64_t workspace_bytes(const ops::NormalizeRows& op);
int64_t workspace_bytes(const ops::GroupedMatmul& op);
int64_t workspace_bytes(const ops::GroupedGradient& op);

}  // namespace lockstep::cpu
