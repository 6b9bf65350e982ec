#include "monitoring/sinks/console_sink.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"

namespace lockstep {

void ConsoleSink::write(int64_t step, std::span<const Metric> metrics) {
  const auto number = [&](std::string_view name) { return find_number(metrics, name).value_or(NAN); };
  const auto parts_of_the_loss = [&](const std::string& prefix) {
    std::string text;
    for (const auto& [name, label] :
         {std::pair("rewards/margins", "margin"), {"rewards/accuracies", "accuracy"}, {"kl_loss", "KL"}}) {
      if (const auto value = find_number(metrics, prefix + name)) text += fmt::format(" | {} {:.4f}", label, *value);
    }
    return text;
  };
  const bool is_skipped = std::ranges::any_of(skipped_steps_, [&](Range steps) { return steps.contains(step); });
  if (find_number(metrics, "loss") && !is_skipped) {
    const double mfu = number("mfu");
    const double mean = losses_ > 0 ? loss_sum_ / static_cast<double>(losses_) : number("loss");
    loss_sum_ = 0;
    losses_ = 0;
    log_.info(
        "{} | loss {:.4f} | mean {:.4f}{} | lr {:.2e} | grad norm {:.3f} | param norm {:.2f} | {} tokens/s | {:.3g} "
        "TFLOP/s | MFU {} | {} left",
        progress_.place(step), number("loss"), mean, parts_of_the_loss(""), number("lr"), number("grad_norm"),
        number("param_norm"), with_commas(std::llround(number("tokens_per_sec"))), number("tflops_per_device"),
        std::isnan(mfu) ? "unknown" : fmt::format("{:.1f}%", 100 * mfu), progress_.time_left(step));
  }
  if (!find_number(metrics, "valid_loss")) return;
  constexpr std::string_view kOfASet = "valid_loss/";
  std::string sets;
  for (const Metric& metric : metrics) {
    if (metric.name.starts_with(kOfASet))
      sets += fmt::format(" | {} {:.4f}", metric.name.substr(kOfASet.size()), number(metric.name));
  }
  log_.info("{} | validation loss {:.4f}{}{}", progress_.place(step), number("valid_loss"), parts_of_the_loss("valid_"),
            sets);
}

}  // namespace lockstep
