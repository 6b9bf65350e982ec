#include "optim/gradient_clipper.h"

#include "core/error.h"
#include "core/ops/scalar_math.h"

namespace lockstep {

GlobalNormClipper::GlobalNormClipper(const ParameterTable& table, const OwnedSegments& segments, Communicator& group,
                                     int64_t most_ranges, const ClipSettings& settings)
    : table_(table),
      settings_(settings),
      segments_(segments),
      group_(group),
      range_norms_(table.backend().zeros({"gradient norms", MemoryCategory::communication}, DType::fp64,
                                         group.size() * most_ranges, ops::NormPart::kFields)),
      chunk_norms_(table.backend().allocate({"gradient norms by chunk", MemoryCategory::workspace}, DType::fp64,
                                            segments.chunks(), ops::NormPart::kFields)) {
  require(std::ssize(segments.ranges()) <= most_ranges,
          "this rank owns {} ranges of its table, and the norm has room for {}", segments.ranges().size(), most_ranges);
}

void GlobalNormClipper::compute_factor(double loss_scale, const Tensor& result) {
  Backend& backend = table_.backend();
  int64_t row = range_norms_.rows() / group_.size() * group_.rank();
  int64_t chunk = 0;
  for (const auto& [flat, segments] : segments_.ranges()) {
    backend.run(ops::GradientNorm{table_.gradients().at(flat), segments, settings_.norm_type,
                                  range_norms_.slice_rows(row++, 1), chunk_norms_.slice_rows(chunk, segments.chunks)});
    chunk += segments.chunks;
  }
  // Every rank joins the same all-gathered parts in the same order, and so gets the same factor.
  group_.all_gather(range_norms_);
  backend.run(ops::ClipFactor{range_norms_, settings_.norm_type, settings_.max_norm, result, loss_scale});
}

GradientClipper::ParameterNorms GlobalNormClipper::last_norms() const {
  std::vector<ops::NormPart> chunks(chunk_norms_.rows());
  if (!chunks.empty()) table_.backend().download(chunk_norms_, chunks.data());
  ParameterNorms norms;
  auto next = chunks.begin();
  for (const auto& [parameter, count] : segments_.parameters()) {
    ops::NormPart& part = norms.emplace_back(parameter, ops::NormPart{}).second;
    for (int64_t i = 0; i < count; ++i) part = ops::join_parts(part, *next++, settings_.norm_type);
  }
  return norms;
}

ops::NormPart GlobalNormClipper::last_whole() const {
  std::vector<ops::NormPart> parts(range_norms_.rows());
  table_.backend().download(range_norms_, parts.data());
  ops::NormPart whole{};
  for (const ops::NormPart& part : parts) whole = ops::join_parts(whole, part, settings_.norm_type);
  return whole;
}

ExactNormClipper::ExactNormClipper(const ParameterTable& table, const OwnedSegments& segments, Communicator& group,
                                   int64_t most_ranges, const ClipSettings& settings, World& world)
    : GlobalNormClipper(table, segments, group, most_ranges, settings),
      world_(world),
      blocks_(table.counted_blocks()),
      sum_(table.backend(), 1) {
  std::erase_if(blocks_, [&](const Block& block) {
    return segments.rule_of(block.parameter->spec.name).method == ops::UpdateMethod::frozen;
  });
}

void ExactNormClipper::compute_factor(double loss_scale, const Tensor& result) {
  // The ordinary pass finds what no order changes: the largest gradient, the zeros, and whether all are finite.
  GlobalNormClipper::compute_factor(loss_scale, result);
  ops::NormPart whole = last_whole();
  const double p = settings_.norm_type;
  if (std::isinf(p) || !std::isfinite(whole.sum)) return;

  const ops::Term term = p == 2 ? ops::Term::square : p == 1 ? ops::Term::magnitude : ops::Term::power;
  if (term != ops::Term::power || whole.max == 0) whole.max = 1;
  sum_.clear();
  for (const Block& block : blocks_)
    table_.backend().run(ops::AddExactly{table_.gradients().at(block.flat()), sum_[0], term, p, whole.max});
  whole.sum = sum_.totals(world_).front();
  const ops::ClipResult exact = ops::clip_result(&whole, 1, p, settings_.max_norm, loss_scale);
  table_.backend().upload(&exact, result);
}

}  // namespace lockstep
