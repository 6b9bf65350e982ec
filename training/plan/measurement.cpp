#include "training/plan/measurement.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>
#include <stop_token>

#include "core/cpu/cpu_backend.h"
#include "core/system/host.h"
#include "core/system/stopwatch.h"
#include "parallel/shape_world.h"
#include "training/commands/benchmark.h"
#include "training/device/gpu_setup.h"
#include "training/flops_counter.h"
#include "training/plan/costs.h"
#include "training/plan/dry_run.h"

namespace lockstep {
namespace {

constexpr double kProbeSeconds = 0.4;  ///< the longest that a probe's step may take at the peak FLOP/s
constexpr double kMeasuringSeconds = 3;
constexpr int64_t kProbeBytes = kGiB;

/// Halves the probe's work, starting with the sizes that change the ops' shapes least. Returns false once nothing is
/// left to halve.
bool halve(Config& probe) {
  ModelConfig& model = probe.model;
  const auto cut = [](int64_t& size, int64_t least) {
    return std::exchange(size, std::max(size / 2, std::min(size, least))) > least;
  };
  const bool has_cut_vocabulary = cut(model.vocab_size, 1024);  // with the layers, so that the head keeps its share
  if (cut(model.num_layers, 1) || has_cut_vocabulary || cut(probe.training.micro_batch_size, 1)) return true;
  if (probe.data.seq_length > model.hidden_size) return cut(probe.data.seq_length, 16);
  const int64_t group = model.num_attention_heads / model.num_key_value_heads;
  cut(model.num_attention_heads, 1);
  model.num_key_value_heads = model.num_attention_heads / std::gcd(group, model.num_attention_heads);
  if (model.multi_latent_attention) model.num_key_value_heads = model.num_attention_heads;
  cut(model.moe.ffn_hidden_size, 64);
  cut(model.moe.shared_expert_intermediate_size, 64);
  const bool has_cut_mlp = cut(model.ffn_hidden_size, 64);
  return cut(model.hidden_size, 64) || has_cut_mlp;
}

/// The config to time: one microbatch on one rank, of the same model or of a smaller one like it.
Config probe_for(Config config, World& world, Backend& backend, double peak_flops, int64_t most_bytes) {
  TrainingConfig& training = config.training;
  if (training.micro_batch_size == 0) training.micro_batch_size = 1;
  training.objective = ObjectiveKind::cross_entropy;  // the other objectives have the same kinds of op
  config.parallel = {};
  config.model.init_from.clear();
  config.model.padding_idx = -1;
  config.model.moe.layer_freq = {{1}};
  config.model.lora.targets = LoraSpec().targets;  // the config's targets may name layers that the probe lacks
  config.model.lora.modules_to_save.clear();
  while (true) {
    training.global_batch_size = training.micro_batch_size;
    const FlopsCounter counter(config);
    const bool is_quick = counter.flops(counter.full_batch(), FlopsConvention::hardware) <= kProbeSeconds * peak_flops;
    if ((is_quick && dry_run(config, world, backend).max_reserved <= most_bytes) || !halve(config)) return config;
  }
}

class Probe {
 public:
  Probe(const Config& config, Backend& backend)
      : world_(make_solo_world()),
        rank_(config, *world_, backend),
        trainer_(rank_),
        batches_(random_batches(config, rank_.batch_share(), 0, 1)) {}

  double step() {
    const Stopwatch watch;
    trainer_.step(batches_, 1);
    return watch.seconds();
  }

 private:
  std::unique_ptr<World> world_;
  RankContext rank_;
  Trainer trainer_;
  std::vector<Batch> batches_;
};

/// Keeps the other ranks' cores as busy as a job would, since they share caches, memory and perhaps a clock.
class BackgroundLoad {
 public:
  BackgroundLoad(const Config& probe, int count, int threads) {
    for (int i = 0; i < count; ++i) {
      busy_.push_back(std::async(std::launch::async, [&probe, threads, stop = stop_.get_token()] {
        const std::unique_ptr<Backend> backend = make_cpu_backend(threads);
        for (Probe own(probe, *backend); !stop.stop_requested();) own.step();
      }));
    }
  }
  BackgroundLoad(const BackgroundLoad&) = delete;
  BackgroundLoad& operator=(const BackgroundLoad&) = delete;
  ~BackgroundLoad() { stop_.request_stop(); }

 private:
  std::stop_source stop_;
  std::vector<std::future<void>> busy_;
};

double seconds_of_an_empty_op(Backend& backend) {
  constexpr int kOps = 2000;
  const Buffer value = backend.zeros({"probe"}, DType::fp32, 1, 1);
  const Stopwatch watch;
  for (int i = 0; i < kOps; ++i) backend.run(ops::Zero{value});
  backend.wait();
  return watch.seconds() / kOps;
}

/// The FLOPs or bytes a second of each OpWork::Kind, after `op_seconds` of launch overhead is taken off every op.
std::array<double, OpWork::kKinds> measure_rates(const Config& config, Backend& backend, int64_t edge,
                                                 double op_seconds) {
  struct Total {
    double calls = 0;
    double amount = 0;
    double seconds = 0;
  };
  std::array<Total, OpWork::kKinds> totals{};
  double observed = 0;
  Probe probe(config, backend);
  probe.step();
  // Observing slows a step, so it only tells each kind's share of the plain steps in between.
  std::vector<double> plain;
  for (const Stopwatch watch; plain.size() < 2 || watch.seconds() < kMeasuringSeconds;) {
    plain.push_back(probe.step());
    backend.observe_ops([&](const Op& op, double seconds) {
      const auto [kind, amount] = work_of(op, edge);
      Total& total = totals[static_cast<size_t>(kind)];
      total = {total.calls + 1, total.amount + amount, total.seconds + seconds};
      observed += seconds;
    });
    probe.step();
    backend.observe_ops(nullptr);
  }
  double visible = 0;
  for (const auto& [window, share] : inventory_of(config.model).window_shares())
    visible += share * visible_share(window, config.data.seq_length);
  totals[static_cast<size_t>(OpWork::Kind::attention)].amount *= visible;
  std::array<double, OpWork::kKinds> rates{};
  std::ranges::transform(totals, rates.begin(), [&](const Total& total) {
    const double seconds = total.seconds / observed * median(plain) * static_cast<double>(plain.size());
    return total.amount / std::max(seconds - total.calls * op_seconds, seconds / 2);
  });
  return rates;
}

/// Without ranks to measure, a message is taken to cost a copy out to the host's memory and a copy back in.
double link_bytes_a_second(Backend& backend) {
  const Buffer tensor = backend.zeros({"probe"}, DType::byte, 1, 32 * kMiB);
  std::vector<std::byte> host(tensor.bytes());
  std::vector<double> seconds;
  for (int i = 0; i < 5; ++i) {
    const Stopwatch watch;
    backend.download(tensor, host.data());
    backend.upload(host.data(), tensor);
    backend.wait();
    seconds.push_back(watch.seconds());
  }
  return static_cast<double>(tensor.bytes()) / median(seconds);
}

double to_three_digits(double value) { return std::stod(fmt::format("{:.3g}", value)); }

}  // namespace

Hardware measure_this_host(Config& config, int ranks, World& world, Log& log) {
  const int cores = usable_core_count();
  const int threads = requested_threads(config) > 0 ? requested_threads(config) : std::max(cores / ranks, 1);
  config.run.threads = threads;
  Config alone = config;
  alone.parallel = {};
  const Placement placement = open_device(alone, world, log);
  config.run = alone.run;
  Backend& backend = *placement.backend;

  const bool is_gpu = config.run.device == Device::cuda;
  const int side_by_side = is_gpu ? 1 : std::clamp(cores / threads, 1, ranks);
  const double crowding = is_gpu ? 1 : static_cast<double>(ranks) / side_by_side;  // ranks that take turns on the cores
  const int64_t available = backend.available_bytes();
  const double known_peak = backend.peak_flops(working_dtype(config));
  const double peak = known_peak > 0 ? known_peak : 1e14;  // for a GPU without a data sheet
  const Config probe =
      probe_for(config, world, backend, peak, std::min(is_gpu ? available : kProbeBytes, available / 2 / side_by_side));

  Hardware hardware{.name = backend.info().description + ", as measured",
                    .device = config.run.device,
                    .architecture = is_gpu ? find_gpus(world).architecture : 0,
                    .threads = is_gpu ? 0 : threads,
                    .ranks_per_host = ranks,
                    .memory_gib = to_three_digits(static_cast<double>(available) / kGiB),
                    .product_edge = is_gpu ? read_hardware("h100").product_edge : kCpuMatmulEdge};
  const BackgroundLoad other_ranks(probe, side_by_side - 1, threads);
  const double op_seconds = seconds_of_an_empty_op(backend);
  const auto [gemms, attention, elementwise, optimizer] =
      measure_rates(probe, backend, hardware.product_edge, op_seconds);
  const auto in_units_of = [&](double unit, double rate) { return to_three_digits(rate / unit / crowding); };
  const double top = known_peak > 0 ? known_peak : gemms;
  const DType dtype = working_dtype(config);
  (dtype == DType::fp32   ? hardware.fp32_tflops
   : dtype == DType::bf16 ? hardware.bf16_tflops
                          : hardware.fp16_tflops) = in_units_of(1e12, top);
  if (config.run.precision == Precision::fp8) hardware.fp8_tflops = hardware.bf16_tflops;
  hardware.product_efficiency = to_three_digits(gemms / top);
  hardware.attention_efficiency = to_three_digits(attention / top);
  if (is_gpu) hardware.portable_attention_efficiency = hardware.attention_efficiency;  // whichever the probe ran
  hardware.elementwise_gb_per_sec = in_units_of(1e9, elementwise);
  hardware.optimizer_gb_per_sec = in_units_of(1e9, optimizer);
  hardware.op_microseconds = to_three_digits(1e6 * op_seconds * crowding);
  hardware.host = hardware.network = {in_units_of(1e9, link_bytes_a_second(backend)), 10 * crowding};
  return hardware;
}

}  // namespace lockstep
