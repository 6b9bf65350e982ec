// Every operation that a back end runs, as plain data.
//
// T is the number of tokens in a microbatch. "Real" operands are fp32, bf16 or fp16, and those of one op share a type
// unless it says otherwise; arithmetic is always at least fp32, and a result too large for its real type becomes
// infinite. Outputs are overwritten unless marked `+=`. `d_x` is the gradient of the loss with respect to x. An
// optional operand is left out by passing an empty Tensor.
// Ops that compare equal do the same to the same memory, which is how the GPU back end knows that it can replay a CUDA
// graph.
// Operands may have a row stride larger than their width. No op uses floating-point atomics: the same inputs give the
// same bits.
#pragma once

#include <string_view>
#include <variant>

#include "core/ops/activation.h"
#include "core/ops/attention.h"
#include "core/ops/bitwise.h"
#include "core/ops/experts.h"
#include "core/ops/linear.h"
#include "core/ops/loss.h"
#include "core/ops/muon.h"
#include "core/ops/optimizer.h"
#include "core/ops/residual.h"
#include "core/ops/values.h"

namespace lockstep {

using Op =
    std::variant<ops::Zero, ops::FillNormal, ops::Convert, ops::Quantize, ops::Checksum, ops::Summarize, ops::Matmul,
                 ops::SumRows, ops::Embed, ops::EmbedBackward, ops::BiasDropoutAdd, ops::Norm, ops::NormBackward,
                 ops::Activation, ops::ActivationBackward, ops::SoftCap, ops::RotaryTable, ops::Rotary, ops::Attention,
                 ops::AttentionBackward, ops::DecodeAttention, ops::LogitStats, ops::CrossEntropy, ops::KlStats,
                 ops::KlDivergence, ops::PredictionStats, ops::GradientNorm, ops::ClipFactor, ops::UpdateWeights,
                 ops::AddRows, ops::AddIntegers, ops::FromFixedPoint, ops::AddExactly, ops::RoundToFp8,
                 ops::SelectColumns, ops::AttentionSinks, ops::Route, ops::RouteBackward, ops::CountChoices,
                 ops::SortByExpert, ops::Permute, ops::Combine, ops::GroupedMatmul, ops::GroupedGradient,
                 ops::BatchedMatmul, ops::MuonMomentum, ops::NormalizeRows, ops::Symmetrize>;

std::string_view name_of(const Op& op);

/// The op itself if it is an Attention, its `forward` if it is an AttentionBackward, and otherwise null.
inline const ops::Attention* attention_of(const Op& op) {
  const auto* backward = std::get_if<ops::AttentionBackward>(&op);
  return backward != nullptr ? &backward->forward : std::get_if<ops::Attention>(&op);
}

/// Throws, naming the op and the operand, unless types and shapes are as the op's header documents them.
void check_operands(const Op& op);

}  // namespace lockstep
