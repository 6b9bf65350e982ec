#pragma once

#include <optional>

#include "model/layers/norm.h"
#include "model/layers/ulysses.h"

namespace lockstep {

/// QK norm: normalises the queries, or the keys, before RoPE. Each head is normalised alone, with one gain [head_size]
/// for all heads; or as in OLMo all heads together, with a gain [heads × head_size].
///
/// For the second kind, the tensor ranks trade their heads for a share of the tokens and back, which is two all-to-alls
/// in each pass. A row is then summed on one rank, in an order that no layout changes. With either kind a rank sees
/// only some rows, so the gain's gradient is all-reduced over the tensor group.
class QkNorm {
 public:
  struct Saved {
    Buffer rows;  ///< the norm's input
    Norm::Saved norm;
  };

  /// `heads` is the whole model's number of query heads, or of KV heads.
  QkNorm(const ModelContext& context, const AttentionSpec& attention, const NormSpec& spec, const std::string& name,
         int64_t heads);

  /// `forward` and `backward` work in place on [tokens, this rank's heads × head_size].
  Saved forward(const Tensor& x) const;
  void backward(Saved saved, const Tensor& d_x) const;

 private:
  /// Copies the heads into the contiguous rows that the norm takes. `put_back` is the inverse.
  Buffer as_rows(const Tensor& x) const;
  void put_back(const Tensor& rows, const Tensor& x) const;
  void zero(const Tensor& x) const;

  const ModelContext& context_;
  int64_t width_;
  Norm norm_;
  std::optional<UlyssesAllToAll> exchange_;
  /// This rank's KV head is also on an earlier tensor rank. The exchange adds a head's copies up, and gives each the
  /// result; so this one contributes zeros in the forward pass, and gets a gradient of zeros.
  bool is_later_copy_ = false;
};

}  // namespace lockstep
