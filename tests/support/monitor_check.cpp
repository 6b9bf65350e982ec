#include "tests/support/monitor_check.h"

#include "monitoring/monitors/activations.h"
#include "monitoring/monitors/drift.h"
#include "monitoring/monitors/norms.h"

namespace lockstep::test {
namespace {

class Watched {
 public:
  explicit Watched(Rig& rig)
      : rig_(rig),
        context_(rig.trainer().model().context()),
        catalogue_(context_),
        drift_(context_, catalogue_, modules(), rig.world()) {
    drift_.begin_here();
  }

  std::map<std::string, double> compute_gradients(int64_t step) {
    ActivationMonitor activations(context_, modules());
    rig_.trainer().compute_gradients(rig_.batches(step), step, &activations);
    std::map<std::string, double> values;
    for (const std::vector<Metric>& metrics :
         {norm_metrics(context_.table, catalogue_, NormScope::all, 1, rig_.world()), activations.metrics(rig_.world()),
          drift_.measure(1), drift_.collect(INFINITY).value_or(std::vector<Metric>())}) {
      for (const Metric& metric : metrics) values[metric.name] = metric.number().value_or(NAN);
    }
    return values;
  }

 private:
  std::vector<std::string> modules() const { return modules_matching(context_.spec, {""}); }

  Rig& rig_;
  const ModelContext& context_;
  Catalogue catalogue_;
  DriftMonitor drift_;
};

}  // namespace

void expect_one_ranks_statistics(Rig& rig, const Overrides& model) {
  Rig one(model);
  Watched reference(one);
  Watched watched(rig);
  for (int64_t step = 1; step <= 3; ++step) {
    const std::map<std::string, double> expected = reference.compute_gradients(step);
    std::map<std::string, double> actual = watched.compute_gradients(step);
    EXPECT_EQ(actual.size(), expected.size());
    for (const auto& [name, value] : expected) {
      if (rig.config().run.bitwise) {
        EXPECT_EQ(actual[name], value) << name << ", step " << step;
      }
      // A signed mean may cancel to nothing, so its error is measured against the scatter.
      const double floor = name.ends_with("put_mean") ? expected.at(name.substr(0, name.size() - 4) + "std") : 0;
      EXPECT_TRUE(within({actual[name]}, {value}, name.find("_ratio/") != std::string::npos ? 1e-4 : 1e-5, floor))
          << name << ", step " << step;
    }
    rig.set_gradients(one.gradients());
    for (Rig* side : {&one, &rig}) side->trainer().apply_update({.targets = 1}, step);
  }
}

}  // namespace lockstep::test
