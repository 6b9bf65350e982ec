#include "training/trainer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/ops/scalar_math.h"
#include "model/inventory.h"
#include "optim/muon/muon.h"
#include "training/checkpoint/fp8_state.h"
#include "training/checkpoint/reader.h"
#include "training/config/update_rules.h"
#include "training/weights/loading.h"

namespace lockstep {
namespace {

constexpr const char* kLossScaleState = "loss_scale";
constexpr const char* kFixedPointState = "fixed_point.exponents";

/// An upper bound on the number of flat-buffer ranges that any rank owns, computed without a collective. Under ZeRO a
/// rank owns one range of each sharding unit.
int64_t max_owned_ranges(const Config& config) {
  if (config.parallel.zero_stage == 0) return 1;
  const std::vector<int64_t> counts = layers_by_stage(config);
  const int64_t layers = std::ranges::max(counts) * std::ssize(counts) / config.parallel.pipeline;
  const Inventory model = inventory_of(config.model);
  int64_t units_of_a_layer = 0;
  for (const LayerInventory& layer : model.layers) units_of_a_layer = std::max(units_of_a_layer, layer.units);
  return layers * units_of_a_layer + model.units_outside_layers;
}

/// ZeRO stage 3 exists so that no rank holds all the weights, so at that stage their FP8 copies are not cached either.
Fp8Recipe fp8_recipe(const Config& config, const ParameterTable& table) {
  Fp8Recipe recipe = config.fp8;
  recipe.caches_weights &= table.zero_stage() < 3;
  return recipe;
}

std::unique_ptr<GradientClipper> make_clipper(RankContext& rank, const ModelShard& model,
                                              const OwnedSegments& segments) {
  Communicator& group = *model.groups().optimizer;
  const int64_t ranges = max_owned_ranges(rank.config);
  const ClipSettings& settings = rank.config.optimizer.clipping;
  if (!rank.config.run.bitwise)
    return std::make_unique<GlobalNormClipper>(model.parameters(), segments, group, ranges, settings);
  return std::make_unique<ExactNormClipper>(model.parameters(), segments, group, ranges, settings, rank.world);
}

std::unique_ptr<Optimizer> make_optimizer(const Config& config, const ModelShard& model,
                                          const OwnedSegments& segments) {
  const OptimizerConfig& optimizer = config.optimizer;
  if (optimizer.type == OptimizerType::adamw)
    return std::make_unique<AdamW>(model.parameters(), segments, optimizer.adamw);
  // fp16 lacks the range for a normalised matrix's small elements.
  const DType dtype = config.run.precision == Precision::fp32 ? DType::fp32 : DType::bf16;
  return std::make_unique<Muon>(model.parameters(), segments, model.groups(), optimizer.adamw, optimizer.muon, dtype);
}

FixedPointGradients::TermCounts term_counts(const ModelSpec& spec, const BatchTotals& batch) {
  const auto samples = std::max<int64_t>(std::llround(batch.sequences), 1);
  const auto length = std::max<int64_t>(std::llround(batch.tokens) / samples, 1);
  // QK norm has one gain for all heads.
  return {.leaves = samples * leaves_for(spec, length).count(length),
          .rows = samples * length * (spec.qk_layernorm ? spec.num_attention_heads : 1)};
}

}  // namespace

Trainer::Trainer(RankContext& rank, Weights weights)
    : rank_(rank),
      model_(rank),
      objective_(make_objective(rank)),
      reducer_(parameters(), model_.replicas(), rank.config.parallel.ddp_bucket_size),
      segments_(parameters(), update_rules(rank.config, model_.inventory())),
      clipper_(make_clipper(rank, model_, segments_)),
      optimizer_(make_optimizer(rank.config, model_, segments_)),
      results_(rank.backend.zeros({"step results"}, DType::fp64, 1, kSquaresColumn + std::ssize(segments_.ranges()))) {
  const Config& config = rank.config;
  parameters().allocate_gradients();
  if (config.run.bitwise) {
    bitwise_.emplace(
        Bitwise{{parameters(), model_.inventory().parameters}, {rank.backend, 1}, parameters().counted_blocks()});
  }
  if (weights == Weights::random) {
    parameters().draw_frozen_weights(init_key(config.run.seed));
    parameters().draw_weights(init_key(config.run.seed));
    if (ModelShard* teacher = objective_->teacher())
      teacher->parameters().draw_frozen_weights(random_key(config, "teacher"));
  }
  if (config.model.moe) tally_.emplace(rank.backend, config.model);
  if (scales_loss()) scaler_.scale = config.optimizer.loss_scale.initial;
  if (config.run.precision == Precision::fp8) {
    const int64_t linears = model_.inventory().linear_numbers.size() - 1;  // the last, the output head, stays in bf16
    fp8_.emplace(rank.backend, fp8_recipe(config, parameters()), linears);
  }
}

BatchTotals Trainer::compute_gradients(std::span<const Batch> batches, int64_t step, ActivationObserver* observer) {
  const BatchTotals batch = count_global_batch(rank_, model_.inventory(), batches);
  // A bitwise run repeats the passes in the rare step whose gradients do not suit the quanta of its fixed-point sums.
  attempts_ = 0;
  do {
    if (bitwise_) bitwise_->gradients.begin(term_counts(rank_.config.model, batch));
    forward_backward(batches, batch, step, attempts_++ == 0 ? observer : nullptr);
    // Finish the data-parallel all-reduce of the gradients (with ZeRO, a reduce-scatter), which began during the
    // backward pass. Then all-reduce the partial sums of parameters that have copies, such as a tied embedding.
    // Together, that is Megatron's finalize_model_grads.
    reducer_.finish();
    objective_->require_success();
  } while (bitwise_ && !bitwise_->gradients.finish(rank_.world));
  return batch;
}

StepResult Trainer::apply_update(const BatchTotals& batch, int64_t step) {
  StepResult result{.batch = batch, .lr = rank_.config.optimizer.schedule.at(step), .loss_scale = scaler_.scale};
  const Timeline::Scope scope(rank_.timeline, Phase::optimizer);

  // Clip: compute the global gradient norm, and from it the factor that unscales and clips the gradients.
  clipper_->compute_factor(scaler_.scale, clip_result());
  // Update: apply that factor, update the master weights and zero the gradients. A non-finite norm skips the update.
  optimizer_->step({.lr = result.lr,
                    .clip = clip_result(),
                    .skip = objective_->count_terms(batch) == 0,
                    .weight_squares = weight_squares()});
  parameters().note_change();  // with ZeRO, the next forward pass all-gathers the new weights

  std::vector<double> values(results_.size());
  rank_.backend.download(results_, values.data());  // the host waits here for the whole step
  const Timeline::Scope agreement(rank_.timeline, Phase::agreement);
  all_reduce_results(values, result);
  if (result.applied) optimizer_->count_update();
  update_scales(result);
  if (tally_) {
    result.routing = tally_->totals(rank_.world);
    const auto is_frozen = [&](const std::string& name) { return rule_of(name).method == ops::UpdateMethod::frozen; };
    if (result.applied) update_balancing_biases(rank_.config.model, result.routing, parameters(), is_frozen);
  }
  return result;
}

void Trainer::forward_backward(std::span<const Batch> batches, const BatchTotals& batch, int64_t step,
                               ActivationObserver* observer) {
  // Each term of the loss is weighted by loss_scale / (terms in the global batch). Accumulating and all-reducing the
  // gradients is then a plain sum, however the batch is divided among microbatches and replicas.
  objective_->begin(batch, scaler_.scale / std::max(objective_->count_terms(batch), 1.0), loss_accumulators());
  if (tally_) tally_->begin(batch.real_sequences, batch.real_tokens, scaler_.scale);

  const Microbatch::Use use{.dropout_key = dropout_key(rank_.config, step),
                            .fp8 = fp8_ ? &*fp8_ : nullptr,
                            .observer = observer,
                            .gelu_epilogue = rank_.config.run.gelu_epilogue,
                            .tally = tally_ ? &*tally_ : nullptr,
                            .replay = replay_};
  const auto at_head = [&](HeadInput input) { return objective_->at_head(std::move(input)); };
  // The pipeline schedule runs every microbatch forward and backward, and the gradients accumulate.
  model_.run(rank_.config.parallel.schedule, batches, {use, at_head, &reducer_}, objective_->teacher());
  if (fp8_) fp8_->forget_weights();  // the update will make the cached FP8 weights stale
}

double Trainer::total_weight_squares(std::span<const double> values) {
  if (bitwise_) {
    const ExactSums& squares = bitwise_->weight_squares;
    squares.clear();
    for (const Block& block : bitwise_->counted_blocks)
      rank_.backend.run(ops::AddExactly{parameters().weights().at(block.flat()), squares[0], ops::Term::square});
    return squares.totals(rank_.world).front();
  }
  // Count everything once in the all-reduce: without ZeRO the data-parallel replicas all have the same weights.
  const bool counts = parameters().norms_span_replicas() || rank_.grid.replicas().is_first();
  std::array sum = {counts ? std::accumulate(values.begin() + kSquaresColumn, values.end(), 0.0) : 0.0};
  rank_.world.sum(sum);
  return sum[0];
}

void Trainer::all_reduce_results(std::span<const double> values, StepResult& result) {
  const ops::ClipResult clip{values[0], values[1], values[2]};
  const LossSums sums = objective_->sums(values.subspan(kLossColumn, Objective::kAccumulators));
  const double terms = objective_->count_terms(result.batch);
  result.loss = sums.loss / terms;
  result.objective_metrics = sums.means_over(terms);
  result.param_norm = std::sqrt(total_weight_squares(values));
  result.applied = terms > 0 && ops::is_usable_norm(clip.norm);
  result.grad_norm = clip.norm;
  result.num_zeros = static_cast<int64_t>(clip.zeros);
}

void Trainer::update_scales(StepResult& result) {
  // Every rank has the global gradient norm, so all agree on whether fp16 has overflowed.
  if (scales_loss() && objective_->count_terms(result.batch) > 0) {
    const LossScaleSettings& settings = rank_.config.optimizer.loss_scale;
    result.scale_was_too_high = !result.applied && std::isfinite(result.loss) && scaler_.scale > settings.floor;
    scaler_.update(!result.applied, settings);
  }
  if (Fp8Scaling* scaling = delayed_scaling()) {
    // fp8.interval counts updates, not steps, so that a skipped step cannot miss a refresh of the scales.
    scaling->end_step(optimizer_->updates(), rank_.world);
  }
}

std::vector<StateBuffer> Trainer::state_buffers() const {
  std::vector<StateBuffer> buffers = {{kWeightsKind, parameters().weights()}};
  for (const StateBuffer& buffer : optimizer_->state_buffers()) buffers.push_back(buffer);
  return buffers;
}

NamedState Trainer::named_state() {
  NamedState state = optimizer_->named_state();
  if (scales_loss()) {
    state[kLossScaleState] = {scaler_.scale, static_cast<double>(scaler_.good_steps),
                              static_cast<double>(scaler_.overflows)};
  }
  if (const Fp8Scaling* scaling = delayed_scaling()) state.merge(fp8_named_state(*scaling, rank_.config, rank_.world));
  if (bitwise_) state[kFixedPointState] = bitwise_->gradients.state();
  if (rank_.config.model.lora) return state;  // the buffers are the frozen base's
  for (const auto& [name, buffer] : parameters().buffers()) state[name] = {buffer.values.begin(), buffer.values.end()};
  return state;
}

void Trainer::load(const Checkpoint& checkpoint) {
  together(rank_.world, [&] {
    for (const StateBuffer& buffer : state_buffers()) checkpoint.load(parameters(), buffer);
    load_buffers(*weights_in(checkpoint), parameters());
    const NamedState& state = checkpoint.manifest().state;
    with_context(checkpoint.folder().string(), [&] {
      optimizer_->load_named_state(state);
      if (bitwise_ && state.contains(kFixedPointState)) bitwise_->gradients.set_state(state.at(kFixedPointState));
    });
    // A checkpoint from another precision or FP8 recipe may have no loss scale and no amax history.
    if (scales_loss() && state.contains(kLossScaleState)) {
      const std::vector<double>& saved = state.at(kLossScaleState);
      scaler_ = {std::max(saved.at(0), rank_.config.optimizer.loss_scale.floor), static_cast<int64_t>(saved.at(1)),
                 static_cast<int64_t>(saved.at(2))};
    }
    if (Fp8Scaling* scaling = delayed_scaling()) load_fp8_state(*scaling, state, rank_.config, rank_.world);
  });
  parameters().refresh_working_weights();
}

}  // namespace lockstep
