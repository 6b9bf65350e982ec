#include "model/fp8/caster.h"

namespace lockstep {
namespace {

constexpr int64_t kUnscaleColumn = 4;  // 16 bytes after the amax: an FP8 GEMM needs its scales so aligned

Tensor amax_of(const Fp8Operand& operand) { return operand.scalars.slice_cols(0, 1); }

}  // namespace

Fp8Caster::Fp8Caster(Backend& backend, const Fp8Recipe& recipe, int64_t linears) : backend_(backend), recipe_(recipe) {
  if (recipe.kind == Fp8RecipeKind::delayed) delayed_.emplace(backend, recipe, linears);
}

ops::Fp8Cast Fp8Caster::prepare(Fp8Operand& operand, Fp8Site site, int64_t rows, int64_t cols, Fp8Copies copies) const {
  operand = {};
  if (!copies.plain && !copies.transposed) return {};
  if (!delayed_) return start_amax(operand);
  ops::Fp8Cast cast = delayed_->cast_at(site);
  operand.unscale = delayed_->unscale_at(site);
  allocate(operand, site, rows, cols, copies, cast);
  return cast;
}

void Fp8Caster::complete(Fp8Operand& operand, Fp8Site site, const Tensor& values, Fp8Copies copies) const {
  const Fp8Copies lacking{copies.plain && !operand.plain, copies.transposed && !operand.transposed};
  if (!lacking.plain && !lacking.transposed) return;
  ops::Quantize op{.in = values};
  if (delayed_) {
    op.cast = delayed_->cast_at(site);
    operand.unscale = delayed_->unscale_at(site);
  } else {
    // Tensorwise scaling takes two passes: the first finds the amax, unless the op that made `values` did.
    if (!operand.scalars) backend_.run(ops::Quantize{values, start_amax(operand)});
    op.cast.amax = amax_of(operand);
    op.unscale = operand.unscale;
  }
  allocate(operand, site, values.rows(), values.cols(), lacking, op.cast);
  backend_.run(op);
}

const Fp8Operand& Fp8Caster::weight(int64_t linear, const Tensor& values, Fp8Copies copies, Fp8Operand& uncached) {
  Fp8Operand& operand = recipe_.caches_weights ? weights_[linear] : uncached;
  complete(operand, {linear, Fp8Role::weight}, values, recipe_.caches_weights ? Fp8Copies{true, true} : copies);
  return operand;
}

Buffer Fp8Caster::rounded(Fp8Site site, const Tensor& values, std::optional<ops::Leaves> column_leaves) const {
  Buffer out = backend_.allocate_like({"FP8 operand"}, values);
  const ops::Fp8Cast cast = delayed_ ? delayed_->cast_at(site) : ops::Fp8Cast();
  backend_.run(ops::RoundToFp8{.in = values,
                               .out = out,
                               .format = recipe_.type_of(site.role),
                               .scale = cast.scale,
                               .amax = cast.amax,
                               .by_columns = column_leaves.has_value(),
                               .leaves = column_leaves.value_or(ops::Leaves())});
  return out;
}

void Fp8Caster::allocate(Fp8Operand& operand, Fp8Site site, int64_t rows, int64_t cols, Fp8Copies copies,
                         ops::Fp8Cast& cast) const {
  const MemoryLabel label =
      site.role == Fp8Role::weight ? MemoryLabel{"FP8 weights", MemoryCategory::weights} : MemoryLabel{"FP8 operand"};
  const auto padded = [&](int64_t height, int64_t width) {
    return backend_.allocate(label, recipe_.type_of(site.role), height, round_up(width, ops::kFp8Multiple));
  };
  if (copies.plain) cast.out = operand.plain = padded(rows, cols);
  if (copies.transposed) cast.transposed = operand.transposed = padded(cols, rows);
}

ops::Fp8Cast Fp8Caster::start_amax(Fp8Operand& operand) const {
  operand.scalars = backend_.zeros({"FP8 amax", MemoryCategory::workspace}, DType::fp32, 1, kUnscaleColumn + 1);
  operand.unscale = operand.scalars.slice_cols(kUnscaleColumn, 1);
  return {.amax = amax_of(operand)};
}

}  // namespace lockstep
