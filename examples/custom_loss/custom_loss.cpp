// Usage: custom_loss TEXT_FILE NEW_FOLDER, alone or under mpirun.
// Trains a small model twice: with the built-in cross entropy, and with the same loss written as a custom one.
#include <lockstep/train.h>

#include <algorithm>
#include <cmath>
#include <iostream>

namespace {

/// A sample's value is −Σ log p(label), so −∂value/∂log p is 1 for every token. Other weights would make this a
/// weighted fine-tuning.
double cross_entropy(const lockstep::ScoredSample& sample) {
  double value = 0;
  for (const lockstep::ScoredSequence& sequence : sample.sequences) {
    value -= sequence.log_prob();
    std::ranges::fill(sequence.weights, 1.0);
  }
  return value;
}

std::vector<double> losses_of_a_run(const std::string& text, const std::string& run_dir,
                                    const lockstep::CustomLoss& loss) {
  std::vector<double> losses;
  const auto keep_the_loss = [&](lockstep::RunHandle& /*run*/, std::span<const lockstep::Metric> metrics) {
    losses.push_back(lockstep::find_number(metrics, "loss").value_or(NAN));
  };
  lockstep::train({
      .overrides = {"data.train=" + text, "run.dir=" + run_dir, "run.share_gpus=true", "model.num_layers=2",
                    "model.hidden_size=64", "model.num_attention_heads=4", "data.seq_length=32",
                    "training.global_batch_size=8", "training.train_iters=30", "optimizer.lr=3e-3"},
      .callbacks = {.after_step = keep_the_loss},
      .loss = loss,
  });
  return losses;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: custom_loss TEXT_FILE NEW_FOLDER");
  const std::string folder = argv[2];
  const std::vector<double> built_in = losses_of_a_run(argv[1], folder + "/built-in", {});
  const std::vector<double> custom = losses_of_a_run(argv[1], folder + "/custom", {.value = cross_entropy});
  if (built_in.empty()) throw std::invalid_argument(folder + " has finished runs already");

  const bool agree = std::ranges::equal(built_in, custom, [](double a, double b) { return std::abs(a - b) < 1e-9; });
  std::cout << "the " << custom.size() << " losses " << (agree ? "agree" : "DIFFER") << ", and end at "
            << built_in.back() << '\n';
  return agree ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
