#pragma once

#include <optional>

#include "model/lora/embedding_adapter.h"
#include "model/microbatch.h"

namespace lockstep {

/// This tensor rank's rows of a [vocabulary, hidden] matrix. All ranks' shards are padded to the same size. A shard is
/// a `Unit` by itself, so that ZeRO shards the two copies of a tied embedding alike.
struct VocabularyShard {
  Slot slot;
  Range ids;  ///< the token ids that this rank has rows for; may be empty

  /// This rank's token ids, and the number of padding rows that follow them.
  static std::pair<Range, int64_t> rows_of(const ModelContext& context);
  /// Declares the input embedding, or the last pipeline stage's copy of it for a tied output head.
  static VocabularyShard declare_embedding(const ModelContext& context);
  static VocabularyShard declare_untied_head(const ModelContext& context);
};

/// The vocabulary-parallel word embedding, plus learned positions if the model has them. See model/context.h for the
/// notation.
///
///   y = multiplier × dropout(E[token] + P[position])
///
///   E  [padded vocabulary / tp, hidden]  split by rows; a rank yields zeros for the ids that it lacks
///   P  [positions, hidden]               replicated
///   y  [tokens / sp, hidden]
///
/// Forward: an all-reduce of the lookups over the tensor group, or with sequence parallelism a reduce-scatter.
/// Backward: no collective, or with sequence parallelism an all-gather of d_y.
class Embedding {
 public:
  explicit Embedding(const ModelContext& context);

  const VocabularyShard& words() const { return words_; }

  Units units() const;
  /// The units whose weights `backward_weight` reads: none, but for a LoRA adapter's.
  Units units_read_backward() const { return adapter_ ? Units{adapter_->a().unit} : Units(); }

  /// Returns y. Collective over the tensor group.
  Buffer forward(const Microbatch& batch) const;
  /// Adds to the gradients of E, P and the adapter. Collective over the tensor group.
  void backward_weight(Buffer d_y, const Microbatch& batch) const;

 private:
  /// Adds d_y to the rows of a table that has the word embedding's ids.
  void add_to_rows(const Slot& table, const Tensor& d_y, const Microbatch& batch) const;
  void scale_and_drop(const Tensor& x, const Microbatch& batch) const;

  const ModelContext& context_;
  VocabularyShard words_;
  Slot positions_;
  std::optional<EmbeddingAdapter> adapter_;
  float multiplier_;
};

}  // namespace lockstep
