#include "training/plan/op_work.h"

namespace lockstep {
namespace {

/// Attention computes a tile on the causal diagonal whole, and a score's softmax costs about as much as
/// `kSoftmaxChannels` more channels of the head.
constexpr double kAttentionTile = 64;
constexpr double kSoftmaxChannels = 32;

/// Adding a leaf's product to the fixed-point sums costs about as much as this many more tokens.
constexpr int64_t kLeafDepth = 8;

template <class... Tensors>
OpWork pass_over(const Tensors&... tensors) {
  return {OpWork::Kind::elementwise, (real(tensors.bytes()) + ...)};
}

/// An op that reads and writes a tensor names it twice, unless the second access hits the cache. Vectors and partial
/// sums are left out.
struct WorkCounter {
  int64_t edge;

  OpWork operator()(const ops::Matmul& op) const {
    const int64_t leaves = op.fixed_point ? op.leaves.count(op.depth()) : 0;
    return {OpWork::Kind::matmul, 2 * real(op.out.rows() + edge) * real(op.out.cols() + edge) *
                                      real(op.depth() + edge + leaves * kLeafDepth)};
  }
  OpWork operator()(const ops::BatchedMatmul& op) const {
    return {OpWork::Kind::matmul, real(op.count) * (*this)(op.item(0)).amount};
  }
  /// As if the groups were equal.
  OpWork operator()(const ops::GroupedMatmul& op) const {
    return {OpWork::Kind::matmul,
            2 * real(op.out.rows() + op.groups.count() * edge) * real(op.out.cols() + edge) * real(op.a.cols() + edge)};
  }
  OpWork operator()(const ops::GroupedGradient& op) const {
    const int64_t more = op.groups.count() * (edge + (op.fixed_point ? op.groups.pieces * kLeafDepth : 0));
    return {OpWork::Kind::matmul, 2 * real(op.d_y.cols() + edge) * real(op.x.cols() + edge) * real(op.x.rows() + more)};
  }
  OpWork operator()(const ops::Attention& op) const {
    const double pairs = real(op.q.rows()) * (real(op.seq_length) + kAttentionTile) / 2;
    return {OpWork::Kind::attention, 4 * pairs * real(op.heads()) * (real(op.head_size) + kSoftmaxChannels)};
  }
  OpWork operator()(const ops::AttentionBackward& op) const {
    return {OpWork::Kind::attention, 2.5 * (*this)(op.forward).amount};  // five GEMMs for the forward pass's two
  }

  OpWork operator()(const ops::GradientNorm& op) const { return {OpWork::Kind::optimizer, real(op.gradients.bytes())}; }
  OpWork operator()(const ops::UpdateWeights& op) const {
    // Muon's matrices have two passes over the gradients and none over a variance, which comes to the same.
    return {OpWork::Kind::optimizer, 8 * real(op.weights.bytes()) + real(op.working.bytes())};
  }
  OpWork operator()(const ops::MuonMomentum& /*op*/) const { return {}; }  // counted with the update
  OpWork operator()(const ops::NormalizeRows& op) const { return pass_over(op.in, op.in, op.out); }
  OpWork operator()(const ops::Symmetrize& op) const { return pass_over(op.lower, op.term, op.out); }

  OpWork operator()(const ops::Zero& op) const { return pass_over(op.out); }
  OpWork operator()(const ops::Convert& op) const { return pass_over(op.in, op.out); }
  OpWork operator()(const ops::Quantize& op) const { return pass_over(op.in, op.cast.out, op.cast.transposed); }
  OpWork operator()(const ops::SumRows& op) const { return pass_over(op.in); }
  OpWork operator()(const ops::Embed& op) const { return pass_over(op.out, op.out); }
  OpWork operator()(const ops::EmbedBackward& op) const { return pass_over(op.d_out, op.d_out, op.d_out); }
  OpWork operator()(const ops::BiasDropoutAdd& op) const { return pass_over(op.in, op.residual, op.out); }
  OpWork operator()(const ops::Norm& op) const {
    return pass_over(op.add.in, op.add.residual, op.x, op.out, op.cast.out, op.cast.transposed);
  }
  OpWork operator()(const ops::NormBackward& op) const {
    return pass_over(op.x, op.d_out, op.d_residual, op.d_x, op.sum.in == op.d_residual ? Tensor() : op.sum.in);
  }
  OpWork operator()(const ops::Activation& op) const {
    return pass_over(op.in, op.out, op.cast.out, op.cast.transposed);
  }
  OpWork operator()(const ops::ActivationBackward& op) const {
    return pass_over(op.in, op.d_out, op.d_in, op.cast.out, op.cast.transposed);
  }
  OpWork operator()(const ops::SoftCap& op) const { return pass_over(op.in, op.d_out, op.out); }
  OpWork operator()(const ops::Rotary& op) const { return pass_over(op.x, op.x); }
  OpWork operator()(const ops::LogitStats& op) const { return pass_over(op.shard.logits); }
  OpWork operator()(const ops::CrossEntropy& op) const { return pass_over(op.shard.logits, op.shard.logits); }
  OpWork operator()(const ops::PredictionStats& op) const { return pass_over(op.shard.logits); }
  OpWork operator()(const ops::KlStats& op) const { return pass_over(op.logits.student.logits, op.logits.teacher); }
  OpWork operator()(const ops::KlDivergence& op) const {
    return op.gradient ? pass_over(op.logits.student.logits, op.logits.teacher, op.logits.teacher) : OpWork();
  }

  OpWork operator()(const ops::AddRows& op) const { return pass_over(op.in, op.x); }
  OpWork operator()(const ops::RoundToFp8& op) const { return pass_over(op.in, op.out); }
  OpWork operator()(const ops::AddIntegers& op) const { return pass_over(op.in, op.sums, op.sums); }
  OpWork operator()(const ops::FromFixedPoint& op) const { return pass_over(op.in, op.out); }
  OpWork operator()(const ops::AddExactly& op) const { return pass_over(op.in); }

  OpWork operator()(const ops::SelectColumns& op) const { return pass_over(op.in, op.out); }
  OpWork operator()(const ops::AttentionSinks& op) const { return pass_over(op.out, op.out); }
  OpWork operator()(const ops::Route& op) const { return pass_over(op.logits, op.scores); }
  OpWork operator()(const ops::RouteBackward& op) const { return pass_over(op.forward.scores, op.d_logits); }
  OpWork operator()(const ops::CountChoices& op) const { return pass_over(op.experts); }
  OpWork operator()(const ops::SortByExpert& op) const { return pass_over(op.experts, op.rows); }
  OpWork operator()(const ops::Permute& op) const { return pass_over(op.in, op.out, op.weights ? op.out : Tensor()); }
  OpWork operator()(const ops::Combine& op) const { return pass_over(op.in, op.out); }

  // These are tiny, or no part of a repeated training step.
  OpWork operator()(const ops::ClipFactor& /*op*/) const { return {}; }
  OpWork operator()(const ops::RotaryTable& /*op*/) const { return {}; }
  OpWork operator()(const ops::FillNormal& /*op*/) const { return {}; }
  OpWork operator()(const ops::Checksum& /*op*/) const { return {}; }
  OpWork operator()(const ops::Summarize& /*op*/) const { return {}; }
  OpWork operator()(const ops::DecodeAttention& /*op*/) const { return {}; }
};

}  // namespace

OpWork work_of(const Op& op, int64_t product_edge) { return std::visit(WorkCounter{product_edge}, op); }

}  // namespace lockstep
