#include "training/device/gpu_proof.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/cpu/cpu_backend.h"
#include "core/error.h"
#include "core/gpu/attention_check.h"
#include "core/gpu/cross_check.h"
#include "core/system/stopwatch.h"
#include "parallel/shape_world.h"
#include "training/device/attention_path.h"
#include "training/device/bitwise_proof.h"
#include "training/device/proof_step.h"
#include "training/trainer.h"

namespace lockstep {
namespace {

/// The relative error allowed in 16 bits. Two correct results in bf16 differ by about 0.003; a wrong stride or mask
/// gives about 1.
constexpr double kTolerance16 = 0.02;

/// Compares each op on the GPU with the CPU's, and returns a summary for the log. Attention runs on the portable
/// kernels here, which are afterwards the reference for cuDNN.
std::string prove_ops(const Config& config, const Config& small, GpuBackend& gpu) {
  const std::unique_ptr<Backend> cpu = make_cpu_backend(1);
  const std::unique_ptr<World> alone = make_solo_world();
  CrossCheckedBackend both(*cpu, gpu,
                           working_dtype(small) == DType::fp32 ? CrossCheckedBackend::kFp32Tolerance : kTolerance16);
  gpu.use_fused_attention(false);
  RankContext rank(small, *alone, both);
  Trainer trainer(rank);
  // The first step is not checked. It makes the second a real test: it moves biases and adapters from zero, and sets
  // FP8's scales.
  both.check_ops(false);
  trainer.step(small_batch(small, 1), 1);
  // Adapters have their first real gradients in the second step, which then settles a bitwise run's quanta.
  if (small.run.bitwise) trainer.step(small_batch(small, 3), 1);
  both.check_ops(true);
  trainer.step(small_batch(small, 2), 2);
  run_ops_outside_the_small_step(both, config);
  gpu.use_fused_attention(true);
  return fmt::format("{} ops agree with the CPU's within {:.1e}", both.checked_ops(), both.largest_error());
}

/// One attention shape for each cuDNN graph that the job's full microbatches can take, and one for the start of a
/// sequence-length warm-up.
std::vector<AttentionShape> shapes_to_prove(const Config& config, const AttentionShape& full,
                                            const CudnnSetting& cudnn) {
  std::vector<AttentionShape> shapes = cudnn_variants(full);
  if (const Ramp& ramp = config.training.length_ramp; ramp && full.backward) {
    AttentionShape& first = shapes.emplace_back(full);
    first.seq_length = std::min(std::max(ramp.start, kShortestCudnnSequence), full.seq_length);
    first.longest_document = std::min(full.longest_document, first.seq_length);
  }
  if (full.window > 0 && config.model.windowed_layers() < config.model.num_layers) {
    for (AttentionShape shape : std::vector(shapes)) {
      shape.window = 0;
      shapes.push_back(shape);
    }
  }
  for (AttentionShape& shape : shapes) {
    shape.soft_cap = std::min(shape.soft_cap, 1.0F);  // the trial's scores would come nowhere near a real cap
    shape.has_dropout = false;  // evaluation has none, and so takes cuDNN even where training does not
    if (full.has_dropout || !obstacle_to_cudnn(shape, cudnn).empty()) shape.backward = false;
  }
  std::erase_if(shapes, [&](const AttentionShape& shape) { return !obstacle_to_cudnn(shape, cudnn).empty(); });
  return shapes;
}

/// What is wrong with cuDNN's attention; empty if it agrees with the portable kernels. Throws if cuDNN has left the GPU
/// unusable.
std::string fault_of_cudnn(std::span<const AttentionShape> shapes, GpuBackend& gpu) {
  const std::string& name = gpu.info().description;
  try {
    for (const AttentionShape& shape : shapes) {
      if (const double error = fused_attention_error(gpu, shape); error > kTolerance16)
        return fmt::format("on the {} its attention differs from theirs by {:.2g}", name, error);
    }
    return {};
  } catch (const std::runtime_error& error) {
    try {
      gpu.wait();
    } catch (const std::runtime_error&) {
      fail("cuDNN's attention has brought the {} down ({}); run.fused_attention=false does without it", name,
           error.what());
    }
    return fmt::format("on the {}, {}", name, error.what());
  }
}

bool is_within_rounding(std::span<const float> actual, std::span<const float> expected) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    errors += std::pow(double{actual[i]} - expected[i], 2);
    squares += std::pow(double{expected[i]}, 2);
  }
  return errors <= kTolerance16 * kTolerance16 * squares;
}

/// What is wrong with CUDA graphs; empty if a replay, on other tokens than were captured, gives the same gradients as
/// plain launches.
std::string fault_of_graphs(const Config& small, GpuBackend& gpu) {
  constexpr int kMostPassesBeforeAReplay = 6;
  const std::unique_ptr<World> alone = make_solo_world();
  RankContext rank(small, *alone, gpu);
  Trainer trainer(rank);
  const Tensor gradients = trainer.parameters().gradients().at({0, trainer.parameters().size()});
  const auto gradients_for = [&](uint64_t seed) {
    gpu.run(ops::Zero{gradients});
    trainer.compute_gradients(small_batch(small, seed), 1);
    return download_floats(gpu, gradients);
  };
  if (small.run.bitwise)
    gradients_for(2);  // a pass sets the quanta of the next, so both compared passes follow this one
  const std::vector<float> expected = gradients_for(1);

  std::string fault;
  gpu.use_graphs([&fault](const std::string& reason) { fault = "a capture has failed: " + reason; });
  const int64_t replays_before = gpu.graph_replays();
  for (int pass = 0; pass < kMostPassesBeforeAReplay && gpu.graph_replays() == replays_before; ++pass) gradients_for(2);
  const std::vector<float> actual = gradients_for(1);
  gpu.use_graphs(nullptr);
  if (!fault.empty()) return fault;
  if (gpu.graph_replays() == replays_before) return "no graph was replayed";

  const FusedAttention* fused = gpu.fused_attention();
  const bool repeats =
      fused == nullptr || attention_path(small, attention_shape(small), fused->setting()).is_deterministic;
  const bool agrees = repeats ? std::memcmp(actual.data(), expected.data(), actual.size() * sizeof(float)) == 0
                              : is_within_rounding(actual, expected);
  return agrees ? "" : "a replay has changed the gradients";
}

/// Collective over `world`. Returns whether cuDNN's attention was checked and found correct, and turns it off
/// otherwise.
bool prove_attention(const Config& config, const AttentionShape& shape, GpuBackend& gpu, World& world, Log& log) {
  if (gpu.fused_attention() == nullptr) return false;
  const CudnnSetting cudnn = gpu.fused_attention()->setting();
  std::vector<AttentionShape> shapes = shapes_to_prove(config, shape, cudnn);
  if (config.has_teacher()) {
    const Config teacher = config_of_teacher(config);
    for (const AttentionShape& own : shapes_to_prove(teacher, attention_shape(teacher).forward(), cudnn))
      shapes.push_back(own);
  }
  std::string fault;
  together(world, [&] { fault = fault_of_cudnn(shapes, gpu); });
  const std::optional<std::string> merged = merge_messages(world, fault);
  if (merged) warn_of_portable_attention(*merged, log);
  gpu.use_fused_attention(!merged && !shapes.empty());
  return gpu.fused_attention() != nullptr;
}

std::string without_graphs(const std::string& reason) {
  return fmt::format("{}kernels are launched one by one, without CUDA graphs: {}", kGpuFallback, reason);
}

/// Collective over `world`. Checks CUDA graphs, and returns whether they are now on.
bool prove_graphs(const Config& small, GpuBackend& gpu, World& world, Log& log) {
  if (!small.run.cuda_graphs || !gpu.can_use_graphs()) return false;
  std::string fault;
  together(world, [&] { fault = fault_of_graphs(small, gpu); });
  if (!fault.empty()) fault = fmt::format("on the {} {}", gpu.info().description, fault);
  if (const std::optional<std::string> merged = merge_messages(world, fault)) {
    log.warn_once(without_graphs(*merged));
    return false;
  }
  turn_graphs_on(gpu, log);
  return true;
}

}  // namespace

void warn_of_portable_attention(const std::string& reason, Log& log) {
  log.warn_once(
      fmt::format("{}attention runs on the slow portable kernels instead of cuDNN: {}", kGpuFallback, reason));
}

void turn_graphs_on(GpuBackend& gpu, Log& log) {
  gpu.use_graphs([&log](const std::string& reason) {
    log.warn_from_this_rank(without_graphs("a capture has failed: " + reason));
  });
}

void prove_gpu(const Config& config, Work work, GpuBackend& gpu, World& world, Log& log) {
  const Stopwatch watch;
  const Config small = small_config(config, work);
  AttentionShape shape = attention_shape(config);
  shape.backward = work == Work::training;
  shape.has_dropout = shape.has_dropout && shape.backward;

  gpu.use_graphs(nullptr);
  std::string ops;
  together(world, [&] { ops = prove_ops(config, small, gpu); });
  if (config.has_teacher()) {
    const Config teacher = config_of_teacher(config);
    together(world, [&] { prove_ops(teacher, small_config(teacher, Work::inference), gpu); });
  }
  if (config.run.bitwise) together(world, [&] { prove_bitwise(small, gpu); });
  const bool has_cudnn = prove_attention(config, shape, gpu, world, log);
  const bool has_graphs = prove_graphs(small, gpu, world, log);
  gpu.reset_memory();
  log.info("proof: {}{}{}{}, in {:.1f} s", ops, config.run.bitwise ? ", shards with the whole bit for bit" : "",
           has_cudnn ? ", cuDNN with the portable attention" : "", has_graphs ? ", graphs with plain launches" : "",
           watch.seconds());

  if (work == Work::inference && !config.run.fused_attention) return;  // `generate` turns cuDNN off by itself
  const AttentionPath path =
      attention_path(config, shape, has_cudnn ? std::optional(gpu.fused_attention()->setting()) : std::nullopt);
  const bool is_unasked =
      (path.is_slow && config.run.may_use_cudnn()) || (!path.is_deterministic && config.run.deterministic_attention);
  is_unasked ? log.warn_once("attention: " + path.description) : log.info("attention: {}", path.description);
}

}  // namespace lockstep
