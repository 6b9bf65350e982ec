#include "training/plan/layout_search.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "training/config/layout.h"
#include "training/config/schema.h"
#include "training/device/gpu_setup.h"
#include "training/plan/dry_run.h"
#include "training/plan/rough_model.h"

namespace lockstep {
namespace {

/// The most tokens of a microbatch on one context-parallel rank. Larger microbatches make no device faster.
constexpr int64_t kMostSearchedTokens = 65536;
constexpr int64_t kMostSearchedStages = 128;
constexpr int64_t kMostVirtualStages = 8;
/// A layout is not estimated if its rough time promises less of a gain than this.
constexpr double kLeastGain = 0.02;
/// The search also ends once this many estimates in a row have not changed the list of the best.
constexpr int kPatience = 24;

struct Layout {
  int64_t tensor = 1;
  int64_t context = 1;
  int64_t pipeline = 1;
  int64_t expert = 1;
  int64_t zero_stage = 0;
  bool sequence_parallel = false;
  int64_t micro_batch_size = 1;
  ScheduleKind schedule = ScheduleKind::one_f_one_b;
  int64_t virtual_stages = 1;
  Recompute recompute = Recompute::none;

  auto family() const { return std::tuple(tensor, context, pipeline, expert, zero_stage); }

  void apply_to(Config& config) const {
    ParallelConfig& parallel = config.parallel;
    parallel = {.tensor = tensor,
                .pipeline = pipeline,
                .context = context,
                .expert = expert,
                .sequence_parallel = sequence_parallel,
                .schedule = schedule,
                .virtual_stages = virtual_stages,
                .zero_stage = zero_stage,
                .ddp_bucket_size = parallel.ddp_bucket_size,
                .overlap_communication = parallel.overlap_communication};
    config.training.micro_batch_size = micro_batch_size;
    config.training.recompute = recompute;
    config.training.recompute_num_layers = 0;
  }
};

std::vector<int64_t> divisors_up_to(int64_t whole, int64_t most) {
  std::vector<int64_t> divisors;
  for (int64_t divisor = 1; divisor <= std::min(whole, most); ++divisor) {
    if (whole % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

class LayoutSearch {
 public:
  LayoutSearch(const Config& config, int ranks, const Hardware& hardware)
      : given_(config), trial_(config), ranks_(ranks), hardware_(hardware), rough_(ranks, hardware) {
    trial_.origins.emplace("training.micro_batch_size", "the search");
    const int64_t heads = config.model.num_attention_heads;
    for (const int64_t tensor : divisors_up_to(ranks, heads)) {
      for (const int64_t context : divisors_up_to(ranks / tensor, heads / tensor)) {
        if (heads % (tensor * context) != 0) continue;
        for (const int64_t pipeline :
             divisors_up_to(ranks / tensor / context, std::min(config.model.num_layers + 1, kMostSearchedStages))) {
          const int64_t experts = std::max<int64_t>(
              (config.model.moe || !config.has_teacher() ? config.model : config.distill.model).moe.num_experts, 1);
          for (const int64_t expert : divisors_up_to(std::gcd<int64_t>(ranks / pipeline, experts), experts))
            add_grid({tensor, context, pipeline, expert});
        }
      }
    }
  }

  /// Estimates the candidates in the order of their rough times, until the rest could not get among the best.
  SearchResult best(SearchLimits limits) {
    SearchResult found;
    std::multimap<double, std::pair<Layout, Estimate>> list;  // by estimated time
    int in_vain = 0;
    for (const auto& [rough_seconds, layout] : candidates_) {
      const double hope = rough_seconds * (1 + kLeastGain);
      const bool is_full = std::ssize(list) == limits.layouts;
      if (is_full && (list.rbegin()->first <= hope || in_vain >= kPatience)) break;
      const auto family = layout.family();
      auto rival = std::ranges::find_if(list, [&](const auto& entry) { return entry.second.first.family() == family; });
      if (rival == list.end() && is_full) --rival;
      if (rival != list.end() && rival->first <= hope) continue;

      const int64_t effort = effort_of(layout);
      found.is_complete = found.is_complete && effort <= limits.effort;
      if (effort > limits.effort) continue;
      limits.effort -= effort;
      layout.apply_to(trial_);
      Estimate result = estimate(trial_, ranks_, hardware_, Detail::quick);
      const double seconds = result.step.total();
      ++in_vain;
      if (!result.fits || (rival != list.end() && rival->first <= seconds)) continue;
      if (rival != list.end()) list.erase(rival);
      list.emplace(seconds, std::pair(layout, std::move(result)));
      in_vain = 0;
    }

    for (auto& [seconds, entry] : list) {
      entry.first.apply_to(trial_);
      found.layouts.push_back({trial_, std::move(entry.second), overrides_for(trial_)});
    }
    return found;
  }

 private:
  /// The cost of estimating a layout, in the units of SearchLimits::effort. About four stages are simulated, and each
  /// builds all stages' schedules first.
  int64_t effort_of(const Layout& layout) {
    layout.apply_to(trial_);
    const int64_t microbatches = microbatches_per_step(trial_, ranks_);
    return std::min<int64_t>(layout.pipeline, 4) * std::min(microbatches, kDryRunRounds * layout.pipeline) *
           (given_.model.num_layers / layout.pipeline + layout.pipeline * layout.virtual_stages / 16 + 1);
  }

  void add_grid(Layout layout) {
    const int64_t replicas = ranks_ / (layout.tensor * layout.context * layout.pipeline);
    const int64_t batch = given_.training.global_batch_size;
    if (batch % replicas != 0) return;
    const int64_t sharers = layout.tensor * layout.context;  // a microbatch's tokens may have to divide by this
    const int64_t largest =
        std::max(kMostSearchedTokens * layout.context / (given_.data.seq_length * sequences_per_sample(given_)),
                 given_.data.seq_length % sharers == 0 ? 1 : sharers);
    for (const int64_t micro : divisors_up_to(batch / replicas, largest)) {
      for (const bool sequence_parallel : {false, true}) {
        layout.micro_batch_size = micro;
        layout.sequence_parallel = sequence_parallel;
        if ((!sequence_parallel || layout.tensor > 1) && is_valid(layout)) add_variants(layout);
      }
    }
  }

  /// Adds the layout with every ZeRO stage, schedule and recompute mode, none of which can make a valid layout invalid.
  /// `gpipe` is left out, as `1f1b` is as fast in less memory.
  void add_variants(Layout layout) {
    std::vector<std::pair<ScheduleKind, int64_t>> schedules = {{ScheduleKind::one_f_one_b, 1}};
    if (layout.pipeline > 1) {
      schedules.emplace_back(ScheduleKind::zero_bubble, 1);
      for (int64_t chunks = 2; chunks <= kMostVirtualStages; chunks *= 2) {
        if (chunks * layout.pipeline <= given_.model.num_layers)
          schedules.emplace_back(ScheduleKind::interleaved, chunks);
      }
    }
    const int64_t last_stage = layout.tensor * layout.pipeline < ranks_ ? 3 : 0;
    for (layout.zero_stage = 0; layout.zero_stage <= last_stage; ++layout.zero_stage) {
      for (const auto& schedule : schedules) {
        std::tie(layout.schedule, layout.virtual_stages) = schedule;
        for (const Recompute recompute : {Recompute::none, Recompute::selective, Recompute::full}) {
          if (layout.schedule == ScheduleKind::zero_bubble && recompute != Recompute::none) break;  // it would be 1f1b
          layout.recompute = recompute;
          layout.apply_to(trial_);
          if (const RoughModel::Guess guess = rough_.guess(trial_); guess.may_fit)
            candidates_.emplace(guess.seconds, layout);
        }
      }
    }
  }

  bool is_valid(const Layout& layout) try {
    layout.apply_to(trial_);
    check_layout(trial_, ranks_);
    return true;
  } catch (const InputError&) {
    return false;
  }

  /// An override for each searched key that is not at its default, or that the user's config sets.
  std::vector<std::string> overrides_for(Config config) const {
    Config defaults;
    const std::vector<Key> default_keys = keys_of(defaults);
    const std::vector<Key> keys = keys_of(config);
    std::vector<std::string> overrides;
    for (size_t i = 0; i < keys.size(); ++i) {
      const std::string_view name = keys[i].name;
      const std::optional<std::string> value = keys[i].applicability.holds ? keys[i].field.write() : std::nullopt;
      const bool is_kept = name == "parallel.overlap_communication" || (name == "parallel.ddp_bucket_size" && value);
      const bool is_searched = name.starts_with("parallel.") || name.starts_with("training.recompute") ||
                               name == "training.micro_batch_size";
      const bool is_usual = !value || value == default_keys[i].field.write();
      if (is_searched && !is_kept && (!is_usual || given_.is_given(name)))
        overrides.push_back(fmt::format("{}={}", name, value.value_or("null")));
    }
    return overrides;
  }

  const Config& given_;
  Config trial_;
  int ranks_;
  const Hardware& hardware_;
  RoughModel rough_;
  std::multimap<double, Layout> candidates_;  ///< by their rough time
};

}  // namespace

SearchResult search_layouts(const Config& config, int ranks, const Hardware& hardware, const SearchLimits& limits) {
  return LayoutSearch(config, ranks, hardware).best(limits);
}

void check_layout(Config& config, int ranks) {
  resolve_layout(config, ranks);
  if (config.run.device == Device::cuda) check_fp8_for_a_gpu(config);
}

}  // namespace lockstep
