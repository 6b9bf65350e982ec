#include "monitoring/monitors/drift.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <numeric>
#include <thread>

#include "core/error.h"
#include "core/system/stopwatch.h"
#include "model/hugging_face/names.h"
#include "model/lora/targets.h"
#include "monitoring/monitors/norms.h"

namespace lockstep {
namespace {

/// The metrics that the background thread computes for each module, in the order of `compare`'s results. The last two
/// are the ratios of singular values.
std::vector<std::string_view> background_metric_names(bool has_adapters) {
  if (!has_adapters) return {"W_diff_norm", "W_top_1_ratio", "W_top_4_ratio"};
  return {"A_diff_norm", "B_diff_norm", "BA_diff_norm", "scaled_BA_diff_norm", "BA_top_1_ratio", "BA_top_4_ratio"};
}

/// The sum of each list's first `top` values as a fraction of the sum of their first `count`; 0 if they are all zero.
double share_of_top(const std::vector<std::vector<double>>& spectra, int64_t top, int64_t count) {
  const auto sum = [&](int64_t first) {
    double total = 0;
    for (const std::vector<double>& values : spectra)
      total = std::accumulate(values.begin(), values.begin() + std::min({first, count, std::ssize(values)}), total);
    return total;
  };
  return sum(count) > 0 ? sum(top) / sum(count) : 0;
}

/// The header before each block's values in a gather message: where the block lies in the whole matrix.
struct Rectangle {
  Range rows;
  Range cols;
};

}  // namespace

DriftMonitor::DriftMonitor(const ModelContext& context, const Catalogue& catalogue,
                           const std::vector<std::string>& modules, World& world)
    : context_(context), catalogue_(catalogue), world_(world) {
  std::vector<double> loads(world.size());
  for (const std::string& ours : modules) {
    const std::string name = hugging_face::locate(context.spec, ours).module;
    if (!modules_.empty() && modules_.back().name == name) continue;
    const std::vector<int64_t> entries =
        context.spec.lora
            ? std::vector{catalogue.number_of(lora_a_name(context.spec, ours)), catalogue.number_of(lora_b_name(ours))}
            : std::vector{catalogue.number_of(ours + ".weight")};
    // Each module goes to the least loaded rank. The load is the cost of the Gram matrix: rows × cols × min(rows,
    // cols).
    const auto idlest = std::ranges::min_element(loads);
    const int64_t experts = catalogue.parts_of(entries.back()).front()->experts;
    modules_.push_back({name, entries, experts, static_cast<int>(idlest - loads.begin())});
    const Catalogue::Entry& matrix = catalogue.entries()[entries.back()];
    const int64_t side = std::min(matrix.rows / std::max<int64_t>(experts, 1), matrix.cols);
    *idlest += static_cast<double>(matrix.rows * matrix.cols) * static_cast<double>(side);
  }
}

std::vector<std::string> DriftMonitor::tensors() const {
  std::vector<std::string> names;
  for (const Module& module : modules_) {
    for (const int64_t entry : module.entries) {
      for (const ParameterSpec* part : catalogue_.parts_of(entry)) names.push_back(part->name);
    }
  }
  return names;
}

void DriftMonitor::begin_here() { first_ = std::make_shared<Matrices>(gather()); }

void DriftMonitor::begin_from(FunctionRef<const WeightSource&(const std::string&)> source_of) {
  Matrices first;
  for (const Module& module : modules_) {
    for (const int64_t entry : module.rank == world_.rank() ? module.entries : std::vector<int64_t>()) {
      const auto& [name, is_frozen, rows, cols] = catalogue_.entries()[entry];
      HostMatrix& matrix = first[entry] = {rows, cols, std::vector<float>(rows * cols)};
      for (const ParameterSpec* part : catalogue_.parts_of(entry)) {
        std::ranges::copy(source_of(part->name).read(part->name, {0, part->rows.global}, {0, cols}),
                          &matrix.values[catalogue_.first_row_of(part->name) * cols]);
      }
      world_.heartbeat()->pulse();
    }
  }
  first_ = std::make_shared<Matrices>(std::move(first));
}

WholeTensors DriftMonitor::initial_weights() const {
  WholeTensors tensors;
  for (const auto& [entry, matrix] : *first_) {
    for (const ParameterSpec* part : catalogue_.parts_of(entry)) {
      tensors.push_back(
          {part->name, part->shape(), {first_, &matrix.values[catalogue_.first_row_of(part->name) * matrix.cols]}});
    }
  }
  return tensors;
}

std::vector<Metric> DriftMonitor::measure(double loss_scale) {
  require(!is_pending(), "the previous drift has not been collected");
  const LoraSpec& lora = context_.spec.lora;
  std::vector<bool> chosen(catalogue_.size());
  for (const Module& module : modules_) {
    for (const int64_t entry : module.entries) chosen[entry] = true;
  }
  const std::vector<TensorStatistics> tensors = measure_tensors(context_.table, catalogue_, chosen, loss_scale, world_);
  std::vector<Metric> metrics;
  for (const Module& module : modules_) {
    for (size_t i = 0; i < module.entries.size(); ++i) {
      const char letter = lora ? "AB"[i] : 'W';
      metrics.push_back({fmt::format("{}_norm/{}", letter, module.name), tensors[module.entries[i]].weights.norm()});
      metrics.push_back(
          {fmt::format("{}_grad_norm/{}", letter, module.name), tensors[module.entries[i]].gradients.norm()});
    }
  }

  // The thread owns all that it touches, so that a job that must end need not wait for it.
  std::packaged_task<std::vector<double>()> task(
      [now = gather(), first = first_, modules = modules_, lora, rank = world_.rank(), is_abandoned = is_abandoned_] {
        std::vector<double> results;
        for (const Module& module : modules) {
          const bool is_own = module.rank == rank && !*is_abandoned;
          const std::vector<double> own = is_own ? compare(module, now, *first, lora)
                                                 : std::vector<double>(background_metric_names(lora.rank > 0).size());
          results.insert(results.end(), own.begin(), own.end());
        }
        return results;
      });
  results_ = task.get_future();
  std::thread(std::move(task)).detach();
  return metrics;
}

std::vector<std::vector<double>> DriftMonitor::spectra_of(const Module& module, const Matrices& now,
                                                          const Matrices& first) {
  const int64_t a = module.entries.front();
  const int64_t b = module.entries.back();
  const auto spectrum = [&](const Matrices& after, const Matrices& before) {
    return a != b ? singular_values_of_change(after.at(b), after.at(a), before.at(b), before.at(a))
                  : singular_values_of_change(after.at(a), before.at(a));
  };
  if (module.experts == 0) return {spectrum(now, first)};

  const auto of_expert = [&](const Matrices& all, int64_t expert) {
    Matrices own;
    for (const int64_t entry : module.entries) own[entry] = all.at(entry).part(expert, module.experts);
    return own;
  };
  std::vector<std::vector<double>> spectra(module.experts);
  for (int64_t expert = 0; expert < module.experts; ++expert)
    spectra[expert] = spectrum(of_expert(now, expert), of_expert(first, expert));
  return spectra;
}

std::vector<double> DriftMonitor::compare(const Module& module, const Matrices& now, const Matrices& first,
                                          const LoraSpec& lora) {
  std::vector<double> results;
  results.reserve(background_metric_names(true).size());
  for (const int64_t entry : module.entries) results.push_back(distance(now.at(entry), first.at(entry)));
  const double moved = std::accumulate(results.begin(), results.end(), 0.0);
  std::vector<std::vector<double>> spectra;
  if (moved > 0 && std::isfinite(moved)) spectra = spectra_of(module, now, first);
  if (lora) {
    double squares = 0;
    for (const std::vector<double>& values : spectra)
      squares = std::inner_product(values.begin(), values.end(), values.begin(), squares);
    const double norm = spectra.empty() ? moved : std::sqrt(squares);
    results.insert(results.end(), {norm, norm * lora.alpha / static_cast<double>(lora.rank)});
  }
  const int64_t count = lora ? lora.rank : std::numeric_limits<int64_t>::max();
  results.insert(results.end(), {share_of_top(spectra, 1, count), share_of_top(spectra, 4, count)});
  return results;
}

std::optional<std::vector<Metric>> DriftMonitor::collect(double timeout_seconds) {
  const Stopwatch watch;
  for (std::chrono::milliseconds nap(0);; nap = std::chrono::milliseconds(20)) {
    const bool is_busy = results_.wait_for(nap) == std::future_status::timeout;
    std::array votes = {is_busy ? 1.0 : 0.0, watch.seconds() >= timeout_seconds ? 1.0 : 0.0};
    world_.sum(votes);
    world_.heartbeat()->pulse();
    if (votes[0] == 0) break;
    if (votes[1] > 0) return std::nullopt;
  }
  std::vector<double> results;
  together(world_, [&] { results = results_.get(); });
  world_.sum(results);

  const std::vector<std::string_view> names = background_metric_names(context_.spec.lora.rank > 0);
  std::vector<Metric> metrics;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string_view name = names[i % names.size()];
    if (results[i] == 0 && name.ends_with("ratio")) continue;  // there is no change, or it is not finite
    metrics.push_back({fmt::format("{}/{}", name, modules_[i / names.size()].name), results[i]});
  }
  return metrics;
}

void DriftMonitor::abandon() {
  *std::exchange(is_abandoned_, std::make_shared<std::atomic<bool>>()) = true;
  results_ = {};
}

DriftMonitor::Matrices DriftMonitor::gather() const {
  std::map<int64_t, std::vector<Block>> blocks;
  for (const Block& block : context_.table.counted_blocks())
    blocks[catalogue_.number_of(block.parameter->spec.name)].push_back(block);
  Matrices own;
  for (const Module& module : modules_) {
    for (const int64_t entry : module.entries) {
      HostMatrix matrix = gather(entry, module.rank, blocks[entry]);
      if (module.rank == world_.rank()) own[entry] = std::move(matrix);
    }
  }
  return own;
}

HostMatrix DriftMonitor::gather(int64_t entry, int root, const std::vector<Block>& blocks) const {
  const auto& [name, is_frozen, rows, cols] = catalogue_.entries()[entry];
  HostMatrix matrix{rows, cols, std::vector<float>(root == world_.rank() ? rows * cols : 0)};
  const int64_t rows_at_a_time = ceil_div(16 * kMiB, cols);
  for (int64_t top = 0; top < rows; top += rows_at_a_time) {
    std::string message;
    for (const Block& block : blocks) {
      const int64_t first = catalogue_.first_row_of(block.parameter->spec.name) + block.rows.begin;
      const Rectangle part{Range{first, first + block.rows.size()}.overlap({top, top + rows_at_a_time}), block.cols};
      if (part.rows.size() == 0) continue;
      const Tensor values = context_.table.weights()
                                .at(block.flat())
                                .view((part.rows.begin - first) * part.cols.size(), part.rows.size(), part.cols.size());
      message.append(reinterpret_cast<const char*>(&part), sizeof(part)).append(values.bytes(), '\0');
      context_.backend.download(values, &message[message.size() - values.bytes()]);
    }
    for (const std::string& received : world_.gather(message, root)) {
      for (const char* next = received.data(); next < received.data() + received.size();) {
        Rectangle part;
        std::memcpy(&part, std::exchange(next, next + sizeof(part)), sizeof(part));
        const size_t row_bytes = part.cols.size() * sizeof(float);
        for (int64_t row = part.rows.begin; row < part.rows.end; ++row)
          std::memcpy(&matrix.values[row * cols + part.cols.begin], std::exchange(next, next + row_bytes), row_bytes);
      }
    }
  }
  return matrix;
}

}  // namespace lockstep
