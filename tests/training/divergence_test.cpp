#include "training/monitors/divergence.h"

#include <cmath>
#include <functional>
#include <random>

#include "tests/support/files.h"

namespace lockstep::test {
namespace {

/// A made-up run with GPT-2's vocabulary, on which guessing gives 10.8.
class LossCurve {
 public:
  explicit LossCurve(bool is_untrained = true) : detector({std::log(50257.0), 200, "aaaaaaaaaaaa", is_untrained}, {}) {}

  /// `loss` is a function of the steps that this call has made. It ends early if a blow-up has lasted.
  void go(int64_t steps, const std::function<double(double)>& loss, double lr = 1e-3) {
    for (int64_t i = 0; i < steps && !detector.has_lasted(); ++i) {
      if (const auto alert = detector.add({++step, loss(static_cast<double>(i)), lr, 1, 100})) alerts.push_back(*alert);
    }
  }
  void stay(int64_t steps, double loss, double lr = 1e-3) {
    go(steps, [loss](double /*step*/) { return loss; }, lr);
  }
  void learn() {
    go(1000, [](double i) { return 3 + 7.8 * std::exp(-i / 60); });
  }
  void resume(const std::string& task = "aaaaaaaaaaaa") {
    detector = DivergenceDetector({std::log(50257.0), 200, task, false}, detector.state());
  }

  DivergenceDetector detector;
  int64_t step = 0;
  std::vector<std::string> alerts;
};

TEST(DivergenceDetector, NoisyRunsThatLearnRaiseNothing) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto uniform = [&] { return static_cast<double>(random()) / 0x1p32; };
    const double start = seed % 2 == 0 ? 11 : 1 + 2 * uniform();
    const double floor = start * (0.02 + 0.3 * uniform());
    const double noise = uniform();  // at 1, as with one example in a batch
    LossCurve run(seed % 2 == 0);
    run.go(2000, [&](double i) {
      const double mean = floor + (start - floor) * std::exp(-i / 100);
      return mean + std::min(mean, 2.0) * noise * (2 * uniform() - 1);
    });
    EXPECT_TRUE(run.alerts.empty()) << seed << ": " << run.alerts.front();
  }
}

TEST(DivergenceDetector, ACollapseBelowGuessingLastsAndNamesTheRate) {
  LossCurve run;
  run.learn();
  EXPECT_EQ(run.detector.sound_step(), std::nullopt);
  run.stay(1, 3, 0.1);
  EXPECT_EQ(run.detector.sound_step(), 1000);  // before the loss can show anything
  run.stay(100, 7.5, 0.1);
  run.resume();
  run.stay(1000, 7.5, 0.1);
  ASSERT_EQ(run.alerts.size(), 1);
  EXPECT_TRUE(contains(run.alerts[0], "since step 1002: it is 7.5, where it was 3 and guessing gives 10.8"));
  EXPECT_TRUE(contains(run.alerts[0], "rose from 0.001 to 0.1"));
  EXPECT_EQ(run.step, 1206);
  EXPECT_TRUE(run.detector.settle(run.step, 7.4));
  EXPECT_EQ(run.detector.sound_step(), 1000);
}

TEST(DivergenceDetector, ASlowSpikeHealsAndTheSoundStepStaysUntilTheLossIsBack) {
  LossCurve run;
  run.learn();
  run.go(1500, [](double i) { return 3.5 + 6 * std::exp(-i / 400); });
  EXPECT_EQ(run.step, 2500);
  EXPECT_EQ(run.alerts.size(), 1);
  EXPECT_FALSE(run.detector.has_blown_up());
  EXPECT_EQ(run.detector.sound_step(), 999);
  run.stay(20, 3);
  EXPECT_EQ(run.detector.sound_step(), std::nullopt);
}

TEST(DivergenceDetector, ASlowClimbIsNoticedThoughNoStepSpikes) {
  LossCurve run;
  run.learn();
  run.go(10000, [](double i) { return 3 + i / 1000; });
  EXPECT_TRUE(run.detector.has_lasted());
  EXPECT_LT(run.detector.sound_step().value_or(9999), 1500);
}

TEST(DivergenceDetector, TuningThatRuinsAModelInItsFirstStepsIsNoticed) {
  LossCurve run(false);
  run.stay(1, 2);
  run.stay(1000, 8);
  EXPECT_TRUE(run.detector.has_lasted());
  EXPECT_TRUE(contains(run.detector.diagnosis(), "warm up"));
}

TEST(DivergenceDetector, OtherDataHasALevelOfItsOwnAndMayBeginWorseThanGuessing) {
  LossCurve run;
  run.learn();
  run.resume("bbbbbbbbbbbb");
  run.stay(1000, 9);
  EXPECT_TRUE(run.alerts.empty());
  run.resume("cccccccccccc");
  run.stay(1000, 20);
  ASSERT_EQ(run.alerts.size(), 1);
  EXPECT_TRUE(contains(run.alerts[0], "tokenizer"));
  EXPECT_FALSE(run.detector.is_in_doubt());
  run.stay(10, 100, 3);
  EXPECT_TRUE(contains(run.detector.diagnosis(), "learning rate"));
}

TEST(DivergenceDetector, NoDataExcusesALossOfManyTimesAGuess) {
  LossCurve run(false);
  run.stay(1000, 500);
  EXPECT_TRUE(run.detector.has_lasted());
}

TEST(DivergenceDetector, ARuinAtTheStartOfOtherDataDoesNotBecomeItsLevel) {
  LossCurve run;
  run.learn();
  run.resume("bbbbbbbbbbbb");
  run.stay(1, 3.2, 0.1);
  for (int i = 0; i < 500 && !run.detector.has_lasted(); ++i) {
    run.stay(1, i == 1 ? 6.9 : 5.8, 0.1);
    ASSERT_EQ(run.detector.sound_step(), 1000) << i;
  }
  EXPECT_TRUE(run.detector.has_lasted());
}

TEST(DivergenceDetector, OtherDataDoesNotExcuseABlowUp) {
  for (const int high_steps : {2, 10}) {
    LossCurve run;
    run.learn();
    run.stay(high_steps, 9);
    run.resume("bbbbbbbbbbbb");
    run.stay(10, 9);
    EXPECT_TRUE(run.detector.has_blown_up());
  }
}

TEST(DivergenceDetector, WeightsThatStillDoWellOnAnEarlierBatchAreAcquitted) {
  LossCurve run;
  run.learn();
  run.stay(1000, 9);
  ASSERT_TRUE(run.detector.has_lasted());
  EXPECT_EQ(run.detector.usual_step(), 1000);
  EXPECT_FALSE(run.detector.settle(run.step, 3.1));
  run.stay(1000, 9);
  EXPECT_FALSE(run.detector.is_in_doubt());
}

TEST(DivergenceDetector, ItsStateStaysFinite) {
  LossCurve run;
  run.stay(3, 1e38);
  run.stay(3, NAN);
  run.detector.add({7, 5, 1e39, 1, INFINITY});
  EXPECT_TRUE(run.detector.settle(7, NAN));
  for (const auto& [name, numbers] : run.detector.state()) {
    for (const double number : numbers) EXPECT_TRUE(std::isfinite(number)) << name;
  }
}

}  // namespace
}  // namespace lockstep::test
