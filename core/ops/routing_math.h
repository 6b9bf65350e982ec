// The router's maths for one token, which every back end shares. It works in fp64, from IEEE arithmetic alone.
#pragma once

#include <cmath>

#include "core/ops/experts.h"
#include "core/portable_math.h"

namespace lockstep::ops {

/// The rows of a tensor, in a form that a kernel can take.
template <class T>
struct RowsOf {
  T* data;
  int64_t stride;

  explicit RowsOf(const Tensor& tensor) : data(tensor.data<T>()), stride(tensor.stride()) {}
  LOCKSTEP_PORTABLE explicit operator bool() const { return data != nullptr; }
  LOCKSTEP_PORTABLE T* operator[](int64_t row) const { return data + row * stride; }
};

LOCKSTEP_PORTABLE inline double log_sum_exp(const float* logits, int count) {
  float max = logits[0];
  for (int e = 1; e < count; ++e) max = logits[e] > max ? logits[e] : max;
  double sum = 0;
  for (int e = 0; e < count; ++e) sum += portable::exp(double{logits[e]} - max);
  return max + portable::log(sum);
}

/// Route, a token at a time.
class TokenRouter {
 public:
  explicit TokenRouter(const Route& op)
      : rule_(op.rule),
        count_(static_cast<int>(op.logits.cols())),
        chosen_(static_cast<int>(op.experts.cols())),
        logits_(op.logits),
        bias_(op.bias.data<float>()),
        scores_(op.scores),
        experts_(op.experts),
        favourites_(op.favourites),
        weights_(op.weights),
        keeps_experts_(op.keeps_experts) {}

  LOCKSTEP_PORTABLE void operator()(int64_t token) const {
    const float* logits = logits_[token];
    float* scores = scores_[token];
    const double shift = is_softmax() ? log_sum_exp(logits, count_) : 0;
    for (int e = 0; e < count_; ++e) {
      const double logit = logits[e];
      scores[e] = static_cast<float>(is_softmax() ? portable::exp(logit - shift) : 1 / (1 + portable::exp(-logit)));
    }
    if (!keeps_experts_) {
      // The logits are in the order of the scores, and stay apart where those round to the same number.
      const bool is_plain = bias_ == nullptr && rule_.groups == 1;
      choose(is_plain ? logits : scores, bias_, best_groups(scores), experts_[token]);
      if (favourites_) choose(logits, nullptr, kAllGroups, favourites_[token]);
    }
    const double factor = rule_.scale / divisor(token);
    for (int k = 0; k < chosen_; ++k) weights_[token][k] = static_cast<float>(scores[experts_[token][k]] * factor);
  }

 protected:
  LOCKSTEP_PORTABLE bool is_softmax() const { return rule_.scores == ScoreFunction::softmax; }

  /// What the chosen experts' scores are divided by.
  LOCKSTEP_PORTABLE double divisor(int64_t token) const {
    if (!rule_.renormalizes) return 1;
    double sum = kLeastSum;
    for (int k = 0; k < chosen_; ++k) sum += scores_[token][experts_[token][k]];
    return sum;
  }

  static constexpr double kLeastSum = 1e-20;

  RoutingRule rule_;
  int count_;
  int chosen_;
  RowsOf<const float> logits_;
  const float* bias_;
  RowsOf<float> scores_;
  RowsOf<int32_t> experts_;

 private:
  static constexpr uint64_t kAllGroups = ~uint64_t{0};

  LOCKSTEP_PORTABLE static float key_of(const float* values, const float* bias, int e) {
    return bias != nullptr ? values[e] + bias[e] : values[e];
  }

  LOCKSTEP_PORTABLE float group_score(const float* scores, int group) const {
    const int size = count_ / static_cast<int>(rule_.groups);
    float first = -INFINITY;
    float second = -INFINITY;
    for (int e = group * size; e < (group + 1) * size; ++e) {
      const float key = key_of(scores, bias_, e);
      second = fmaxf(second, fminf(first, key));
      first = fmaxf(first, key);
    }
    return size > 1 ? first + second : first;
  }

  /// A bit for each group that the token may choose from.
  LOCKSTEP_PORTABLE uint64_t best_groups(const float* scores) const {
    if (rule_.chosen_groups == rule_.groups) return kAllGroups;
    uint64_t kept = 0;
    for (int round = 0; round < rule_.chosen_groups; ++round) {
      uint64_t best = 0;
      float best_score = 0;
      for (int group = 0; group < rule_.groups; ++group) {
        if ((kept >> group & 1U) != 0) continue;
        const float score = group_score(scores, group);
        if (best != 0 && !(score > best_score)) continue;
        best = uint64_t{1} << group;
        best_score = score;
      }
      kept |= best;
    }
    return kept;
  }

  /// Keeps `best` sorted while the experts pass by. An expert overtakes only those that it beats.
  LOCKSTEP_PORTABLE void choose(const float* values, const float* bias, uint64_t groups, int32_t* best) const {
    const int size = count_ / static_cast<int>(rule_.groups);
    for (int e = 0, filled = 0; e < count_; ++e) {
      if ((groups >> (e / size) & 1U) == 0) continue;
      int place = filled;
      for (; place > 0 && key_of(values, bias, e) > key_of(values, bias, best[place - 1]); --place) {
        if (place < chosen_) best[place] = best[place - 1];
      }
      if (place < chosen_) best[place] = e;
      if (filled < chosen_) ++filled;
    }
  }

  RowsOf<int32_t> favourites_;
  RowsOf<float> weights_;
  bool keeps_experts_;
};

/// RouteBackward, a token at a time.
class TokenRouterBackward : private TokenRouter {
 public:
  explicit TokenRouterBackward(const RouteBackward& op)
      : TokenRouter(op.forward),
        d_weights_(op.d_weights),
        d_logits_(op.d_logits),
        samples_(op.samples.data<int32_t>()),
        counts_(op.counts),
        terms_(op.terms),
        balance_weight_(op.balance_weight),
        z_weight_(op.z_weight) {}

  LOCKSTEP_PORTABLE void operator()(int64_t token) const {
    const float* scores = scores_[token];
    const int32_t* experts = experts_[token];
    const float* d_weights = d_weights_[token];
    const Losses losses = losses_of(token);

    // A chosen score's gradient is factor × (its weight's gradient − shared). `mean` is Σ score × its gradient, which
    // the softmax subtracts. The balance loss adds nothing to that, and with renormalising neither do the weights.
    const double sum = divisor(token);
    const double factor = rule_.scale / sum;
    double weighted = 0;
    for (int k = 0; k < chosen_; ++k) weighted += double{d_weights[k]} * scores[experts[k]];
    const double shared = rule_.renormalizes ? weighted / sum : 0;
    const double mean = rule_.renormalizes ? 0 : factor * weighted;

    for (int e = 0; e < count_; ++e) {
      double d_score = 0;
      for (int k = 0; k < chosen_; ++k) d_score += experts[k] == e ? factor * (d_weights[k] - shared) : 0;
      double of_z = 0;
      if (losses.counts != nullptr) {
        const double pull = losses.per_count * static_cast<double>(losses.counts[e]) - losses.balance;
        d_score += balance_weight_ * pull / losses.total_score;
        const double share = is_softmax() ? scores[e] : portable::exp(logits_[token][e] - losses.log_sum);
        of_z = z_weight_ * 2 * losses.log_sum * share;
      }
      const double score = scores[e];
      d_logits_[token][e] =
          static_cast<float>((is_softmax() ? score * (d_score - mean) : score * (1 - score) * d_score) + of_z);
    }
  }

 private:
  struct Losses {
    const int64_t* counts = nullptr;  ///< null: the token has no losses
    double per_count = 0;             ///< E / (K × n²)
    double total_score = 0;
    double balance = 0;
    double log_sum = 0;
  };

  /// Also writes the token's terms.
  LOCKSTEP_PORTABLE Losses losses_of(int64_t token) const {
    if (samples_ == nullptr) return {};
    Losses losses;
    if (samples_[token] >= 0) {
      losses.counts = counts_[samples_[token]];
      losses.total_score = kLeastSum;
      double choices = 0;
      for (int e = 0; e < count_; ++e) {
        const auto count = static_cast<double>(losses.counts[e]);
        choices += count;
        losses.total_score += scores_[token][e];
        losses.balance += count * scores_[token][e];
      }
      losses.per_count = count_ * chosen_ / (choices * choices);
      losses.balance *= losses.per_count / losses.total_score;
      losses.log_sum = log_sum_exp(logits_[token], count_);
    }
    terms_[0][token] = static_cast<float>(losses.balance);
    terms_[1][token] = static_cast<float>(losses.log_sum * losses.log_sum);
    return losses;
  }

  RowsOf<const float> d_weights_;
  RowsOf<float> d_logits_;
  const int32_t* samples_;
  RowsOf<const int64_t> counts_;
  RowsOf<float> terms_;
  double balance_weight_;
  double z_weight_;
};

}  // namespace lockstep::ops
