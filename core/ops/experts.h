// The ops of a mixture of experts, in which each of T tokens chooses K of E experts.
// core/ops/op.h has the conventions that all ops share.
#pragma once

#include <string_view>

#include "core/ops/bitwise.h"
#include "core/tensor.h"

namespace lockstep::ops {

inline constexpr int64_t kMostRoutingGroups = 64;

enum class ScoreFunction : std::uint8_t { softmax, sigmoid };

/// How a token's logits become its experts and their weights.
struct RoutingRule {
  ScoreFunction scores = ScoreFunction::softmax;
  bool renormalizes = true;  ///< the chosen experts' scores are divided by their sum
  float scale = 1;           ///< a factor on the weights
  /// The experts form so many equal groups. A token chooses only from the `chosen_groups` whose two best experts have
  /// the largest sums.
  int64_t groups = 1;
  int64_t chosen_groups = 1;
  bool operator==(const RoutingRule&) const = default;
};

/// Chooses each token's K experts, best first. Of equal ones the lower wins. The experts are valid and distinct even if
/// the logits are not finite, and the weights then are not finite either.
struct Route {
  static constexpr std::string_view kName = "route";
  RoutingRule rule;
  Tensor logits;   ///< fp32 [T, E]
  Tensor bias;     ///< fp32 [1, E], optional: added to the scores for the choice, and not for the weights
  Tensor scores;   ///< like `logits`, overwritten: their softmax, or their sigmoids
  Tensor experts;  ///< int32 [T, K], overwritten unless `keeps_experts`
  /// Like `experts`, optional: the choice without the bias and the groups, which the balance loss counts.
  Tensor favourites;
  Tensor weights;              ///< fp32 [T, K], overwritten
  bool keeps_experts = false;  ///< `experts` and `favourites` are inputs
  bool operator==(const Route&) const = default;
};

/// Route's backward pass, with the gradients of the router's two losses added. For a token with the normalised scores
/// p, in a sample of n tokens of which c[e] chose expert e, the terms of those losses are
///   balance  Σ p[e] × E × c[e] / (K × n²), which add up to 1 in a balanced sample
///   z        logsumexp(logits)²
struct RouteBackward {
  static constexpr std::string_view kName = "route_backward";
  Route forward;     ///< the forward op as it was run; all its tensors are inputs here
  Tensor d_weights;  ///< like `weights`
  Tensor d_logits;   ///< like `logits`, overwritten; it may alias them
  // The rest is optional, all of it together.
  Tensor samples;  ///< int32 [1, T]: each token's row of `counts`; negative for padding, whose terms are 0
  Tensor counts;   ///< int64 [samples, E]: c, over each whole sample
  Tensor terms;    ///< fp32 [2, T], overwritten: the balance terms, and the z terms
  float balance_weight = 0;
  float z_weight = 0;
  bool operator==(const RouteBackward&) const = default;
};

/// counts[samples[t], e] += 1 for each expert e of each token t that is not padding. With one row, `counts` takes all
/// the samples.
struct CountChoices {
  static constexpr std::string_view kName = "count_choices";
  Tensor experts;  ///< int32 [T, K]
  Tensor samples;  ///< int32 [1, T]; negative for padding
  Tensor counts;   ///< int64 [samples, E] or [1, E], +=
  bool operator==(const CountChoices&) const = default;
};

/// Gives each choice its row in the order by expert and then by token. A *piece* is the rows of one expert that come
/// from one leaf of the tokens.
struct SortByExpert {
  static constexpr std::string_view kName = "sort_by_expert";
  Tensor experts;  ///< int32 [T, K]
  Leaves leaves;
  Tensor rows;     ///< like `experts`, overwritten
  Tensor offsets;  ///< int32 [1, E × leaves + 1], overwritten: the first row of each piece, and then T × K

  int64_t leaf_count() const { return leaves.count(experts.rows()); }
  bool operator==(const SortByExpert&) const = default;
};

/// Copies each token to the rows of its choices: out[rows[t, k]] = in[t]. With `weights` it is Combine's backward pass,
/// in place of Combine's input: d_weights[t, k] = in[t] · out[row], and then out[row] = weights[t, k] × in[t].
struct Permute {
  static constexpr std::string_view kName = "permute";
  Tensor in;         ///< [T, n]
  Tensor rows;       ///< int32 [T, K]; if absent, K is 1 and a token's row is its own
  Tensor out;        ///< [T × K, n]
  Tensor weights;    ///< fp32 [T, K], optional
  Tensor d_weights;  ///< like `weights`, with them: overwritten
  bool operator==(const Permute&) const = default;
};

/// out[t] = Σ weights[t, k] × in[rows[t, k]], in the order of k.
struct Combine {
  static constexpr std::string_view kName = "combine";
  Tensor in;       ///< [T × K, n]
  Tensor rows;     ///< as in Permute
  Tensor out;      ///< [T, n]: overwritten, or += with `accumulate`
  Tensor weights;  ///< fp32 [T, K]; if absent, they are 1
  bool accumulate = false;
  bool operator==(const Combine&) const = default;
};

/// Divides the first rows of a matrix into consecutive groups, one for each expert, and each group into `pieces`
/// pieces. Any of them may be empty. Only the device reads the offsets.
struct RowGroups {
  Tensor offsets;  ///< int32 [1, groups × pieces + 1]: the first row of each piece, and then the end of the last
  int64_t pieces = 1;

  int64_t count() const { return (offsets.cols() - 1) / pieces; }
  bool operator==(const RowGroups&) const = default;
};

/// A GEMM for each group g of a's rows: out = a × b[g] + bias[g]. Rows outside the groups are neither read nor written.
/// An element's bits do not depend on the other rows.
struct GroupedMatmul {
  static constexpr std::string_view kName = "grouped_matmul";
  RowGroups groups;
  Tensor a;     ///< [rows, k]
  Tensor b;     ///< [groups × k, n], or [groups × n, k] if transposed: the groups' matrices, one below the other
  Tensor bias;  ///< [groups, n], optional
  Tensor out;   ///< [rows, n]: overwritten, or += with `accumulate`
  bool transpose_b = false;
  bool accumulate = false;
  bool operator==(const GroupedMatmul&) const = default;
};

/// The gradient of a GroupedMatmul's transposed b: out[g] += d_yᵀ x over the rows of group g. With `fixed_point`, the
/// product over each piece is one term of the sums, and no piece may be longer than kLongestLeaf.
struct GroupedGradient {
  static constexpr std::string_view kName = "grouped_gradient";
  RowGroups groups;
  Tensor d_y;          ///< [rows, n]
  Tensor x;            ///< [rows, k]
  Tensor out;          ///< fp32 or int64 [groups × n, k], +=
  Tensor fixed_point;  ///< optional, updated in place: a FixedPoint
  bool operator==(const GroupedGradient&) const = default;
};

}  // namespace lockstep::ops
