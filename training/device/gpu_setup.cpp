#include "training/device/gpu_setup.h"

#include <algorithm>
#include <set>

#include "core/cpu/cpu_backend.h"
#include "core/error.h"
#include "core/system/module.h"
#include "parallel/gpu/gpu_world.h"
#include "training/device/attention_path.h"
#include "training/device/gpu_proof.h"

namespace lockstep {
namespace {

/// Collective over `world`. Loads cuDNN's attention. Null means the portable kernels, which all ranks use if any must.
std::unique_ptr<FusedAttention> fused_attention(const Config& config, int gpu, World& world, Log& log) {
  AttentionShape evaluation = attention_shape(config).forward();
  evaluation.has_dropout = false;
  if (!config.run.may_use_cudnn() || !obstacle_to_cudnn(evaluation, {}).empty()) return nullptr;
  const auto warn = [&log](const std::string& reason) { warn_of_portable_attention(reason, log); };
  std::unique_ptr<FusedAttention> fused;
  try {
    together(world, [&] {
      fused = load_module<CudnnModule>().make_attention(gpu, {config.run.deterministic_attention, warn});
    });
    return fused;
  } catch (const AgreedError& error) {
    warn(error.what());
    return nullptr;
  }
}

/// Collective over `world`. Loads NCCL; null, with a warning, if any rank cannot.
const NcclModule* find_nccl(World& world, Log& log) {
  const NcclModule* nccl = nullptr;
  try {
    together(world, [&] { nccl = &load_module<NcclModule>(); });
    return nccl;
  } catch (const AgreedError& error) {
    log.warn_once(
        fmt::format("{}the ranks talk through host memory, slowly, for want of NCCL: {}", kGpuFallback, error.what()));
    return nullptr;
  }
}

}  // namespace

void check_fp8_for_a_gpu(const Config& config) {
  if (config.run.precision != Precision::fp8) return;
  if (config.fp8.format == Fp8Format::e5m2)
    config.reject("fp8.format", "is e5m2, and a GPU cannot multiply two such operands; use hybrid, or the CPU");
  const auto require_multiple = [&](const char* what, int64_t width) {
    if (width % ops::kFp8Multiple == 0) return;
    config.reject(
        "run.precision",
        fmt::format("is fp8, for which a GPU needs multiples of 16, but it would get {} for {}", width, what));
  };
  require_multiple("the hidden size", config.model.hidden_size);
  const int64_t tensor = config.parallel.tensor;
  for (const LayerSpec& layer : config.model.layers()) {
    const AttentionSpec& attention = layer.attention;
    const int64_t q = attention.heads / tensor * attention.head_size;
    const int64_t kv = std::max<int64_t>(attention.kv_heads / tensor, 1) * attention.head_size;
    require_multiple("a tensor rank's query channels", q);
    require_multiple("a tensor rank's Q, K and V channels", q + 2 * kv);
    require_multiple("a tensor rank's MLP channels",
                     (layer.mixture ? layer.mixture->shared_size : layer.mlp.ffn_size) / tensor);
    if (!attention.latent) continue;
    const LatentSpec& latent = *attention.latent;
    for (const int64_t width :
         {latent.q_rank, latent.kv_rank, (latent.q_rank + latent.kv_rank + latent.rotary_channels) / tensor,
          attention.heads / tensor * latent.value_channels, attention.heads / tensor * latent.plain_channels})
      require_multiple("a projection of latent attention", width);
  }
}

GpuSearch find_gpus(World& world) {
  GpuSearch search;
  std::string obstacle;
  try {
    const std::vector<GpuDescription> gpus = load_module<CudaModule>().list_gpus();
    if (gpus.empty()) fail("no GPU is visible");
    search.gpu = place_among(world, world.host_ranks()).rank % static_cast<int>(gpus.size());
    const GpuDescription& own = gpus[search.gpu];
    search.uuid = own.uuid;
    search.architecture = own.architecture;
    if (own.architecture < CudaModule::kOldestArchitecture) {
      fail("the {} is sm_{}, and it takes sm_{} (Ampere) or later", own.name, own.architecture,
           CudaModule::kOldestArchitecture);
    }
  } catch (const std::runtime_error& error) {
    obstacle = fmt::format("CUDA cannot be used: {}", error.what());
  }
  search.obstacle = merge_messages(world, obstacle);
  return search;
}

Placement open_gpu(const Config& config, const GpuSearch& search, World& world, Log& log) {
  together(world, [&] { check_fp8_for_a_gpu(config); });
  Placement placement{.host_memory = make_cpu_backend(1)};
  placement.host_memory->set_heartbeat(world.heartbeat());
  const std::vector<std::string> uuids = world.all_gather(search.uuid);
  std::set<std::string> on_this_host;
  for (const int rank : world.host_ranks()) {
    on_this_host.insert(uuids[rank]);
    if (uuids[rank] == search.uuid) placement.memory_sharers.push_back(rank);
  }
  together(world, [&] {
    if (config.run.share_gpus || on_this_host.size() == world.host_ranks().size()) return;
    refuse(
        "too few GPUs: {} ranks on one host have {} between them. Start one rank for each GPU, or set "
        "run.share_gpus=true to try the layout slowly, or run.device=cpu",
        world.host_ranks().size(), on_this_host.size());
  });

  const bool any_shared = std::set(uuids.begin(), uuids.end()).size() < uuids.size();
  if (any_shared) log.info("ranks share a GPU, which NCCL refuses, so they talk through host memory");
  placement.gpu_world =
      make_gpu_world(world, *placement.host_memory, any_shared || world.size() == 1 ? nullptr : find_nccl(world, log),
                     [&log](const std::string& message) { log.warn_from_this_rank(message); });
  placement.world = placement.gpu_world.get();

  GpuOptions options{.fused = fused_attention(config, search.gpu, world, log),
                     .matmul_algorithm = static_cast<int>(config.run.matmul_algorithm)};
  together(world, [&] {
    std::unique_ptr<GpuBackend> backend = load_module<CudaModule>().make_backend(search.gpu, std::move(options));
    placement.gpu = backend.get();
    placement.backend = std::move(backend);
  });
  if (config.run.cuda_graphs && placement.gpu->can_use_graphs()) turn_graphs_on(*placement.gpu, log);
  return placement;
}

}  // namespace lockstep
