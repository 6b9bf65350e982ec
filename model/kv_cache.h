#pragma once

#include <map>

#include "core/backend.h"
#include "core/ops/scalar_math.h"

namespace lockstep {

/// The KV cache for generation: the keys and values of one sequence's tokens so far, for this rank's layers and heads.
///
/// The first forward pass adds the prompt, of any length (prefill). Each later one adds a single token (decode).
class KvCache {
 public:
  KvCache(Backend& backend, int64_t capacity) : backend_(backend), capacity_(capacity) {}

  int64_t capacity() const { return capacity_; }
  /// Announces the positions of the next forward pass's tokens. The last of them attends to those from `first_visible`
  /// on.
  void expect(Range tokens, int64_t first_visible) {
    new_tokens_ = tokens;
    first_visible_ = first_visible;
  }
  int64_t length() const { return new_tokens_.end; }
  bool has_past() const { return new_tokens_.begin > 0; }

  /// Stores the new tokens' keys and values, `kv` [new tokens, K | V]. Returns the cached rows that the last new token
  /// attends to, within the layer's sliding `window`.
  Tensor add(int64_t layer, const Tensor& kv, int64_t window) {
    Buffer& stored = layers_[layer];
    if (!stored) stored = backend_.allocate({"KV cache"}, kv.dtype(), capacity_, kv.cols());
    backend_.run(ops::Convert{kv, stored.slice_rows(new_tokens_.begin, new_tokens_.size())});
    const int64_t first = ops::first_key_in_window(first_visible_, new_tokens_.end - 1, window);
    return stored.slice_rows(first, new_tokens_.end - first);
  }

 private:
  Backend& backend_;
  int64_t capacity_;
  Range new_tokens_;
  int64_t first_visible_ = 0;
  std::map<int64_t, Buffer> layers_;
};

}  // namespace lockstep
