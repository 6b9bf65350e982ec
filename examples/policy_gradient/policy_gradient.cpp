// Usage: policy_gradient RUN_DIR [section.key=value...], alone or under mpirun.
// Teaches a small model to sort three digits, from nothing but a reward. For each question the model writes a group of
// answers, and those that score above their group's mean become likelier: REINFORCE with the baseline of GRPO.
#include <lockstep/train.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <random>

namespace {

constexpr int64_t kDigits = 3;
constexpr int32_t kArrow = 10;  // the id after the ten digits, which ends a question
constexpr int64_t kAnswersPerQuestion = 8;

using Ids = std::vector<int32_t>;

Ids question(int64_t number) {
  std::mt19937_64 random(number);
  Ids ids(kDigits);
  std::ranges::generate(ids, [&] { return static_cast<int32_t>(random() % 10); });
  ids.push_back(kArrow);
  return ids;
}

/// The share of the answer's digits that are right. `tokens` begin with the question, and `labels` end with the answer.
double reward(std::span<const int32_t> tokens, std::span<const int32_t> labels) {
  Ids sorted(tokens.begin(), tokens.begin() + kDigits);
  std::ranges::sort(sorted);
  double right = 0;
  for (int64_t i = 0; i < kDigits; ++i) right += labels.last(kDigits)[i] == sorted[i] ? 1 : 0;
  return right / kDigits;
}

/// A sample is one question with its group of answers.
double policy_gradient_loss(const lockstep::ScoredSample& group) {
  double baseline = 0;
  for (const lockstep::ScoredSequence& answer : group.sequences)
    baseline += reward(answer.tokens, answer.labels) / kAnswersPerQuestion;
  double value = 0;
  for (const lockstep::ScoredSequence& answer : group.sequences) {
    const double advantage = reward(answer.tokens, answer.labels) - baseline;
    value -= advantage * answer.log_prob();
    std::ranges::fill(answer.weights, advantage);
  }
  return value;
}

/// One step's samples, by number. They follow from the weights and the numbers alone, so a resume writes the same ones.
class Rollouts {
 public:
  void write(lockstep::RunHandle& run) {
    groups_.clear();
    double total = 0;
    for (const int64_t number : run.sample_numbers()) {
      const Ids prompt = question(number);
      for (int64_t i = 0; i < kAnswersPerQuestion; ++i) {
        const Ids answer =
            run.model().generate(prompt, kDigits, {.temperature = 1, .seed = number * kAnswersPerQuestion + i});
        groups_[number].push_back(lockstep::sequence_of(prompt, answer));
        total += reward(prompt, answer);
      }
    }
    const double mean = total / static_cast<double>(groups_.size() * kAnswersPerQuestion);
    run.report("reward", mean);
    if (run.rank() == 0 && (run.step() == 1 || run.step() % 20 == 0))
      std::cout << "step " << run.step() << ": reward " << mean << '\n' << std::flush;
  }

  std::vector<lockstep::Sequence> group(int64_t number) const { return groups_.at(number); }

 private:
  std::map<int64_t, std::vector<lockstep::Sequence>> groups_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: policy_gradient RUN_DIR [section.key=value...]");
  Rollouts rollouts;
  lockstep::TrainRequest request{
      .overrides = {std::string("run.dir=") + argv[1], "run.device=cpu", "run.threads=1", "model.vocab_size=11",
                    "model.num_layers=2", "model.hidden_size=64", "model.num_attention_heads=4", "data.seq_length=8",
                    "training.global_batch_size=16", "training.train_iters=200", "optimizer.lr=1e-3",
                    "monitoring.log_interval=100"},
      .callbacks = {.before_step = [&](lockstep::RunHandle& run) { rollouts.write(run); }},
      .data = {.name = "sorting",
               .sample = [&](int64_t number) { return rollouts.group(number); },
               .sequences_per_sample = kAnswersPerQuestion},
      .loss = {.value = policy_gradient_loss},
  };
  request.overrides.insert(request.overrides.end(), argv + 2, argv + argc);
  if (!lockstep::train(request).is_finished) return 0;

  const std::unique_ptr<lockstep::Model> model = lockstep::load_model(argv[1], {"run.device=cpu"});
  double total = 0;
  for (int64_t number = -100; number < 0; ++number)
    total += reward(question(number), model->generate(question(number), kDigits, {}));
  std::cout << "the trained model's greedy answers get a reward of " << total / 100 << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
