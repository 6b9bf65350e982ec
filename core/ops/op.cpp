#include "core/ops/op.h"

#include "core/error.h"

namespace lockstep {
namespace {

using namespace ops;

/// Checks the types and shapes of one op's operands. Every message starts with the op's name.
class Checker {
 public:
  explicit Checker(std::string_view op) : op_(op) {}

  void operator()(const Zero& op) const { holds(op.out && op.out.contiguous(), "out must be contiguous"); }

  void operator()(const FillNormal& op) const { like("out", op.out, op.out, DType::fp32); }

  void operator()(const Convert& op) const {
    real("in", op.in);
    real("out", op.out);
    like("out", op.out, op.in, op.out.dtype());
  }

  void operator()(const Quantize& op) const {
    like("in", op.in, op.in, DType::bf16);
    Fp8Cast cast = op.cast;
    if (op.unscale) {
      is("unscale", op.unscale, DType::fp32, 1, 1);
      holds(cast.amax && cast.has_copies() && !cast.scale, "current scaling takes an amax and a copy, and no scale");
      cast.scale = op.unscale;
    }
    fp8_cast(cast, op.in);
  }

  void operator()(const ops::Checksum& op) const {
    real("in", op.in);
    holds(op.in.rows() == 1 || op.index_stride >= op.in.cols(), "the rows' indices must not overlap");
    is("out", op.out, DType::int64, 1, 1);
  }

  void operator()(const Summarize& op) const {
    real("in", op.in);
    records<Summary>("summary", op.summary, DType::fp64, 1);
  }

  void operator()(const Matmul& op) const {
    const bool fp8 = is_fp8(op.a.dtype());
    fp8 ? fp8_factors(op) : real("a", op.a);
    holds(fp8 || !(op.a_unscale || op.b_unscale), "only FP8 operands have unscales");
    holds(fp8 || !op.fast_accumulation, "only FP8 has fast accumulation");
    const int64_t m = op.transpose_a ? op.a.cols() : op.a.rows();
    const int64_t n = op.out.cols();
    const int64_t k = op.depth();
    is("b", op.b, fp8 ? fp8_like(op.b.dtype()) : op.a.dtype(), op.transpose_b ? n : k, op.transpose_b ? k : n);
    const bool wide_out = fp8 ? op.accumulate : op.out.dtype() == DType::fp32;
    const DType working = fp8 ? DType::bf16 : op.a.dtype();
    is("out", op.out, op.fixed_point ? DType::int64 : wide_out ? DType::fp32 : working, m, n);
    if (op.fixed_point) fixed_point_product(op);
    if (op.bias) is("bias", op.bias, op.out.dtype(), 1, n);
    holds(!(op.bias && op.accumulate), "bias and accumulate cannot be used together");
    holds(m > 0 && n > 0 && k > 0, "m, n and k must all be positive");
    holds(op.epilogue != Epilogue::none || !op.gelu_input, "only an epilogue has a gelu_input");
    if (op.epilogue != Epilogue::none) epilogue(op);
  }

  void operator()(const BatchedMatmul& op) const {
    for (const Tensor& stack : {op.a, op.b, op.out})
      holds(op.count > 0 && stack.rows() % op.count == 0, "each operand must hold `count` matrices");
    real("a", op.a);
    (*this)(op.item(0));
  }

  void operator()(const SumRows& op) const {
    real("in", op.in);
    is("out", op.out, DType::fp32, 1, op.in.cols());
  }

  void operator()(const Embed& op) const {
    real("out", op.out);
    is("ids", op.ids, DType::int32, 1, op.out.rows());
    is("table", op.table, op.out.dtype(), op.table.rows(), op.out.cols());
  }

  void operator()(const EmbedBackward& op) const {
    real("d_out", op.d_out);
    is("ids", op.ids, DType::int32, 1, op.d_out.rows());
    is("d_table", op.d_table, DType::fp32, op.d_table.rows(), op.d_out.cols());
  }

  void operator()(const BiasDropoutAdd& op) const {
    real("in", op.in);
    like("out", op.out, op.in);
    if (op.bias) is("bias", op.bias, op.in.dtype(), 1, op.in.cols());
    if (op.residual) like("residual", op.residual, op.in);
    holds(op.runs.length > 0, "runs.length must be positive");
  }

  void operator()(const Norm& op) const {
    norm_inputs(op.x, op.gain, op.stats);
    if (op.out || !op.cast) like("out", op.out, op.x);
    fp8_cast(op.cast, op.x);
    if (op.bias) like("bias", op.bias, op.gain);
    if (!op.add.in) return;
    (*this)(op.add);
    like("add.out", op.add.out, op.x);
    holds(op.add.out.data() == op.x.data(), "add.out must be x");
  }

  void operator()(const NormBackward& op) const {
    norm_inputs(op.x, op.gain, op.stats);
    like("d_out", op.d_out, op.x);
    like("d_x", op.d_x, op.x);
    if (op.d_gain || op.d_bias) like("d_gain", op.d_gain, op.gain, DType::fp32);
    if (op.d_residual) like("d_residual", op.d_residual, op.x);
    if (op.d_bias) like("d_bias", op.d_bias, op.d_gain);
    if (!op.sum.in && !op.sum.out) return;
    (*this)(op.sum);
    like("sum.in", op.sum.in, op.x);
    holds(op.sum.in.data() != op.d_x.data(), "sum.in must not be d_x");
  }

  void operator()(const Activation& op) const {
    real("in", op.in);
    holds(!is_gated(op.kind) || op.in.cols() % 2 == 0, "with a gate, in must have an even number of columns");
    const Tensor result = op.in.slice_cols(0, op.width());
    if (op.out || !op.cast) like("out", op.out, result);
    fp8_cast(op.cast, result);
  }

  void operator()(const ActivationBackward& op) const {
    (*this)(Activation{op.kind, op.in, op.d_out});
    if (op.d_in || !op.cast) like("d_in", op.d_in, op.in);
    if (op.d_bias) is("d_bias", op.d_bias, DType::fp32, 1, op.in.cols());
    fp8_cast(op.cast, op.in);
    holds(!op.cast.has_copies() || !is_gated(op.kind) || op.d_out.cols() % kFp8Multiple == 0,
          "to cast a gated gradient, each half must be a multiple of 16 wide");
  }

  void operator()(const SoftCap& op) const {
    real("in", op.in);
    if (op.d_out) like("d_out", op.d_out, op.in);
    like("out", op.out, op.in);
    holds(op.cap > 0, "the cap must be positive");
  }

  void operator()(const RotaryTable& op) const {
    rotary_table(op.table);
    is("frequencies", op.frequencies, DType::fp64, 1, op.table.cols() / 2);
  }

  void operator()(const Rotary& op) const {
    real("x", op.x);
    is("positions", op.positions, DType::int32, 1, op.x.rows());
    rotary_table(op.table);
    holds(op.head_size > 0 && op.x.cols() % op.head_size == 0, "x must hold whole heads");
    holds(op.table.cols() <= op.head_size, "the table is wider than a head");
  }

  void operator()(const Attention& op) const {
    real("q", op.q);
    holds(op.seq_length > 0 && op.q.rows() % op.seq_length == 0, "q must hold whole sequences");
    holds(op.head_size > 0 && op.q.cols() % op.head_size == 0, "q must hold whole heads");
    holds(op.kv_heads() > 0 && op.heads() % op.kv_heads() == 0, "the KV heads must divide the heads");
    is("k", op.k, op.q.dtype(), op.q.rows(), op.kv_heads() * op.head_size);
    like("v", op.v, op.k);
    like("out", op.out, op.q);
    is("first_visible", op.first_visible, DType::int32, 1, op.q.rows());
    if (op.document_starts) is("document_starts", op.document_starts, DType::int32, 1, op.document_starts.cols());
    is("lse", op.lse, DType::fp32, op.q.rows(), op.heads());
  }

  void operator()(const AttentionBackward& op) const {
    (*this)(op.forward);
    like("d_out", op.d_out, op.forward.q);
    like("d_q", op.d_q, op.forward.q);
    like("d_k", op.d_k, op.forward.k);
    like("d_v", op.d_v, op.forward.k);
  }

  void operator()(const DecodeAttention& op) const {
    real("q", op.q);
    holds(op.head_size > 0 && op.q.cols() % op.head_size == 0 && op.q.rows() == 1, "q must hold one token's heads");
    holds(op.kv_heads() > 0 && op.heads() % op.kv_heads() == 0, "the KV heads must divide the heads");
    holds(op.k.rows() > 0, "k must have at least one row");
    is("k", op.k, op.q.dtype(), op.k.rows(), op.kv_heads() * op.head_size);
    like("v", op.v, op.k);
    like("out", op.out, op.q);
    if (op.lse) is("lse", op.lse, DType::fp32, 1, op.heads());
  }

  void operator()(const AttentionSinks& op) const {
    real("out", op.out);
    is("sinks", op.sinks, op.out.dtype(), 1, op.lse.cols());
    is("lse", op.lse, DType::fp32, op.out.rows(), op.sinks.cols());
    holds(op.out.cols() % op.sinks.cols() == 0, "out must hold whole heads");
    if (!op.d_out && !op.terms) return;
    like("d_out", op.d_out, op.out);
    like("terms", op.terms, op.lse);
  }

  void operator()(const LogitStats& op) const {
    logits(op.shard);
    records<LogitSummary>("stats", op.stats, DType::fp32, op.shard.logits.rows());
  }

  void operator()(const CrossEntropy& op) const {
    logits(op.shard);
    records<LogitSummary>("stats", op.stats, DType::fp32, round_up(op.stats.rows(), op.shard.logits.rows()));
    if (op.loss_sum) is("loss_sum", op.loss_sum, DType::fp64, 1, 1);
    if (op.losses) is("losses", op.losses, DType::fp32, 1, op.shard.logits.rows());
    if (op.z_sum) like("z_sum", op.z_sum, op.loss_sum);
    if (op.z_losses) like("z_losses", op.z_losses, op.losses);
    holds(!op.computes_stats || op.stats.rows() == op.shard.logits.rows(), "computes_stats needs a single shard");
    if (op.weights) is("weights", op.weights, DType::fp32, 1, op.shard.logits.rows());
  }

  void operator()(const KlStats& op) const {
    logits(op.logits);
    records<KlSummary>("stats", op.stats, DType::fp32, op.logits.teacher.rows());
  }

  void operator()(const KlDivergence& op) const {
    logits(op.logits);
    records<KlSummary>("stats", op.stats, DType::fp32, round_up(op.stats.rows(), op.logits.teacher.rows()));
    is("losses", op.losses, DType::fp32, 1, op.logits.teacher.rows());
  }

  void operator()(const PredictionStats& op) const {
    logits(op.shard);
    records<PredictionSummary>("stats", op.stats, DType::fp32, op.shard.logits.rows());
  }

  void operator()(const GradientNorm& op) const {
    flat_parameters(op.gradients, op.segments);
    records<NormPart>("part", op.part, DType::fp64, 1);
    records<NormPart>("chunks", op.chunks, DType::fp64, op.segments.chunks);
    holds(op.p >= 1, "p must be at least 1");
  }

  void operator()(const ClipFactor& op) const {
    records<NormPart>("parts", op.parts, DType::fp64, op.parts.rows());
    records<ClipResult>("result", op.result, DType::fp64, 1);
    holds(op.loss_scale > 0, "the loss scale must be positive");
  }

  void operator()(const UpdateWeights& op) const {
    flat_parameters(op.gradients, op.segments);
    like("weights", op.weights, op.gradients);
    is("mean", op.mean, DType::fp32, 1, op.mean.cols());
    is("variance", op.variance, DType::fp32, 1, op.variance.cols());
    if (op.working)
      like("working", op.working, op.gradients, op.working.dtype() == DType::fp16 ? DType::fp16 : DType::bf16);
    records<ClipResult>("clip", op.clip, DType::fp64, 1);
    is("sum_squares", op.sum_squares, DType::fp64, 1, 1);
  }

  void operator()(const MuonMomentum& op) const {
    flat_parameters(op.gradients, op.segments);
    is("mean", op.mean, DType::fp32, 1, op.mean.cols());
    records<ClipResult>("clip", op.clip, DType::fp64, 1);
  }

  void operator()(const NormalizeRows& op) const {
    real("out", op.out);
    like("in", op.in, op.out, DType::fp32);
    holds(op.epsilon > 0, "epsilon must be positive");
  }

  void operator()(const Symmetrize& op) const {
    real("out", op.out);
    like("lower", op.lower, op.out, DType::fp32);
    if (op.term) like("term", op.term, op.out);
    holds(op.out.cols() > 0 && op.out.rows() % op.out.cols() == 0, "out must hold square matrices");
  }

  void operator()(const AddRows& op) const {
    real("in", op.in);
    is("sums", op.sums, DType::int64, op.ids ? op.sums.rows() : 1, op.in.cols());
    records<FixedPoint>("fixed_point", op.fixed_point, DType::fp32, 1);
    if (op.ids) is("ids", op.ids, DType::int32, 1, op.in.rows());
    if (!op.x && !op.stats) return;
    like("x", op.x, op.in);
    is("stats", op.stats, DType::fp32, op.in.rows(), 2);
  }

  void operator()(const AddIntegers& op) const {
    is("in", op.in, DType::int64, 1, op.in.cols());
    like("sums", op.sums, op.in);
  }

  void operator()(const FromFixedPoint& op) const {
    is("in", op.in, DType::int64, 1, op.in.cols());
    like("out", op.out, op.in, DType::fp32);
    holds(op.out.data() + op.out.bytes() <= op.in.data() || op.in.data() + op.in.bytes() <= op.out.data(),
          "out must not overlap in");
  }

  void operator()(const AddExactly& op) const {
    real("in", op.in);
    records<LongSum>("sum", op.sum, DType::int64, 1);
    holds(op.power >= 1 && op.unit > 0, "the power must be at least 1, and the unit positive");
  }

  void operator()(const RoundToFp8& op) const {
    like("in", op.in, op.in, DType::bf16);
    like("out", op.out, op.in);
    holds(is_fp8(op.format), "the format must be one of FP8's");
    holds(op.leaves.run > 0 && op.leaves.length > 0, "the leaves must not be empty");
    if (!op.scale && !op.amax) return;
    is("scale", op.scale, DType::fp32, 1, 1);
    is("amax", op.amax, DType::fp32, 1, 1);
  }

  void operator()(const SelectColumns& op) const {
    real("in", op.in);
    is("out", op.out, op.in.dtype(), op.in.rows(), op.columns.cols());
    like("columns", op.columns, op.columns, DType::int32);
  }

  void operator()(const Route& op) const {
    const RoutingRule& rule = op.rule;
    const int64_t count = op.logits.cols();
    like("logits", op.logits, op.logits, DType::fp32);
    like("scores", op.scores, op.logits);
    if (op.bias) is("bias", op.bias, DType::fp32, 1, count);
    is("experts", op.experts, DType::int32, op.logits.rows(), op.experts.cols());
    if (op.favourites) like("favourites", op.favourites, op.experts);
    like("weights", op.weights, op.experts, DType::fp32);
    holds(rule.groups >= 1 && rule.groups <= kMostRoutingGroups && count % rule.groups == 0,
          "there must be 1 to 64 equal groups");
    holds(rule.chosen_groups <= rule.groups && op.experts.cols() <= count / rule.groups * rule.chosen_groups,
          "the chosen groups must have enough experts");
  }

  void operator()(const RouteBackward& op) const {
    (*this)(op.forward);
    like("d_weights", op.d_weights, op.forward.weights);
    like("d_logits", op.d_logits, op.forward.logits);
    if (!op.samples && !op.counts && !op.terms) return;
    (*this)(CountChoices{op.forward.experts, op.samples, op.counts});
    holds(op.counts.cols() == op.d_logits.cols(), "counts must have a column for each expert");
    is("terms", op.terms, DType::fp32, 2, op.d_logits.rows());
  }

  void operator()(const CountChoices& op) const {
    like("experts", op.experts, op.experts, DType::int32);
    is("samples", op.samples, DType::int32, 1, op.experts.rows());
    like("counts", op.counts, op.counts, DType::int64);
  }

  void operator()(const SortByExpert& op) const {
    like("experts", op.experts, op.experts, DType::int32);
    like("rows", op.rows, op.experts);
    holds(op.experts.contiguous() && op.rows.contiguous(), "experts and rows must be contiguous");
    holds(op.leaves.run > 0 && op.leaves.length > 0 && op.experts.size() > 0, "the leaves must not be empty");
    row_groups({op.offsets, op.leaf_count()});
  }

  void operator()(const Permute& op) const {
    (*this)(Combine{op.out, op.rows, op.in, op.weights});
    if (op.weights || op.d_weights) like("d_weights", op.d_weights, op.weights);
  }

  void operator()(const Combine& op) const {
    real("the tokens", op.out);
    const int64_t chosen = op.rows ? op.rows.cols() : 1;
    if (op.rows) is("rows", op.rows, DType::int32, op.out.rows(), chosen);
    if (op.weights) is("weights", op.weights, DType::fp32, op.out.rows(), chosen);
    is("the choices", op.in, op.out.dtype(), op.out.rows() * chosen, op.out.cols());
  }

  void operator()(const GroupedMatmul& op) const {
    row_groups(op.groups);
    real("a", op.a);
    const int64_t n = op.out.cols();
    const int64_t k = op.a.cols();
    is("b", op.b, op.a.dtype(), op.groups.count() * (op.transpose_b ? n : k), op.transpose_b ? k : n);
    is("out", op.out, op.a.dtype(), op.a.rows(), n);
    if (op.bias) is("bias", op.bias, op.a.dtype(), op.groups.count(), n);
    holds(!(op.bias && op.accumulate), "bias and accumulate cannot be used together");
  }

  void operator()(const GroupedGradient& op) const {
    row_groups(op.groups);
    real("d_y", op.d_y);
    is("x", op.x, op.d_y.dtype(), op.d_y.rows(), op.x.cols());
    is("out", op.out, op.fixed_point ? DType::int64 : DType::fp32, op.groups.count() * op.d_y.cols(), op.x.cols());
    if (op.fixed_point) records<FixedPoint>("fixed_point", op.fixed_point, DType::fp32, 1);
  }

 private:
  void row_groups(const RowGroups& groups) const {
    holds(groups.pieces > 0 && groups.count() > 0, "there must be groups, and pieces in each");
    is("offsets", groups.offsets, DType::int32, 1, groups.count() * groups.pieces + 1);
  }

  void holds(bool condition, std::string_view rule) const { require(condition, "{}: {}", op_, rule); }

  void is(std::string_view name, const Tensor& tensor, DType dtype, int64_t rows, int64_t cols) const {
    if (tensor && tensor.dtype() == dtype && tensor.rows() == rows && tensor.cols() == cols) return;
    require(false, "{}: {} is {}, but must be {}[{}, {}]", op_, name, tensor.describe(), name_of(dtype), rows, cols);
  }
  void like(std::string_view name, const Tensor& tensor, const Tensor& model, DType dtype) const {
    is(name, tensor, dtype, model.rows(), model.cols());
  }
  void like(std::string_view name, const Tensor& tensor, const Tensor& model) const {
    like(name, tensor, model, model.dtype());
  }
  void real(std::string_view name, const Tensor& tensor) const {
    like(name, tensor, tensor, is_real(tensor.dtype()) ? tensor.dtype() : DType::fp32);
  }
  static DType fp8_like(DType dtype) { return is_fp8(dtype) ? dtype : DType::e4m3; }
  template <class Record>
  void records(std::string_view name, const Tensor& tensor, DType dtype, int64_t rows) const {
    is(name, tensor, dtype, rows, Record::kFields);
    require(tensor.contiguous(), "{}: {} must be contiguous", op_, name);
  }

  void fp8_factors(const Matmul& op) const {
    holds(op.transpose_b && !op.transpose_a, "in FP8, b must be transposed and a must not");
    holds(op.a && op.a.contiguous() && op.b.contiguous(), "in FP8, a and b must be contiguous");
    holds(op.depth() % kFp8Multiple == 0, "in FP8, the inner dimension must be a multiple of 16");
    is("a_unscale", op.a_unscale, DType::fp32, 1, 1);
    is("b_unscale", op.b_unscale, DType::fp32, 1, 1);
    for (const Tensor& unscale : {op.a_unscale, op.b_unscale})
      holds(reinterpret_cast<uintptr_t>(unscale.data()) % 16 == 0, "the unscales must be aligned to 16 bytes");
  }
  void fixed_point_product(const Matmul& op) const {
    records<FixedPoint>("fixed_point", op.fixed_point, DType::fp32, 1);
    holds(is_real(op.a.dtype()) && op.transpose_a && !op.transpose_b && op.accumulate,
          "in fixed point, a must be real and transposed, b must not be transposed, and the op must accumulate");
    holds(op.leaves.run > 0 && op.leaves.length > 0 && op.leaves.length <= kLongestLeaf, "a leaf has 1 to 512 tokens");
  }
  void epilogue(const Matmul& op) const {
    like("gelu_input", op.gelu_input, op.out);
    holds(op.out.dtype() == op.a.dtype() && !op.accumulate,
          "with an epilogue, out must have the operands' type and cannot be accumulated");
    holds(op.gelu_input.data() != op.out.data(), "gelu_input must not be out");
    holds(op.epilogue == Epilogue::gelu || !op.bias, "GELU's backward pass has no bias");
  }
  void fp8_cast(const Fp8Cast& cast, const Tensor& values) const {
    if (!cast) return;
    holds(values.dtype() == DType::bf16, "only bf16 is cast to FP8");
    const DType format = fp8_like(cast.format());
    if (cast.out) is("cast.out", cast.out, format, values.rows(), round_up(values.cols(), kFp8Multiple));
    if (cast.transposed)
      is("cast.transposed", cast.transposed, format, values.cols(), round_up(values.rows(), kFp8Multiple));
    if (cast.has_copies()) is("cast.scale", cast.scale, DType::fp32, 1, 1);
    if (cast.amax) is("cast.amax", cast.amax, DType::fp32, 1, 1);
  }
  void rotary_table(const Tensor& table) const {
    like("table", table, table, DType::fp32);
    holds(table.cols() % 2 == 0, "the table must have an even number of columns");
  }

  void norm_inputs(const Tensor& x, const Tensor& gain, const Tensor& stats) const {
    real("x", x);
    is("gain", gain, x.dtype(), 1, x.cols());
    is("stats", stats, DType::fp32, x.rows(), 2);
  }
  void logits(const LogitShard& shard) const {
    real("logits", shard.logits);
    holds(shard.logits.rows() > 0, "there are no tokens");
    is("labels", shard.labels, DType::int32, 1, shard.logits.rows());
    holds(shard.vocabulary.size() >= 0 && shard.vocabulary.size() <= shard.logits.cols(),
          "the vocabulary is wider than the logits");
  }
  void logits(const LogitPair& pair) const {
    logits(pair.student);
    like("teacher", pair.teacher, pair.student.logits);
    holds(pair.temperature > 0, "the temperature must be positive");
  }
  void flat_parameters(const Tensor& gradients, const SegmentTable& segments) const {
    is("gradients", gradients, DType::fp32, 1, gradients.cols());
    records<Segment>("segments", segments.rows, DType::int64, segments.rows.rows());
  }

  std::string_view op_;
};

}  // namespace

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& alternative) { return alternative.kName; }, op);
}

void check_operands(const Op& op) { std::visit(Checker(name_of(op)), op); }

}  // namespace lockstep
