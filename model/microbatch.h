#pragma once

#include <optional>
#include <string>

#include "core/batch.h"
#include "model/context.h"
#include "model/fp8/caster.h"
#include "model/kv_cache.h"
#include "model/observer.h"

namespace lockstep {

enum class DropoutSite : std::uint8_t { embedding, attention_weights, attention_output, mlp_output };

/// The leaves of samples of this length, which follow from the model and the length alone. The context ranks must
/// divide the heads, and a microbatch's tokens. So however many they are, each has whole runs of this many tokens:
/// seq_length / gcd(seq_length, heads).
ops::Leaves leaves_for(const ModelSpec& spec, int64_t seq_length);

class RoutingTally;
class RoutingReplay;

/// The tokens that one rank routes to experts. Each token has one such rank in a stage: where the tensor ranks have the
/// same residual they take equal shares of it, and rows of zeros fill the last shares up.
struct RoutedTokens {
  int64_t rows = 0;
  Range own;  ///< the residual's rows that come first among them
  bool is_a_share = false;
  ops::Leaves leaves;           ///< that cut the experts' rows into pieces
  int64_t sequences = 0;        ///< in the microbatch
  Buffer samples;               ///< int32 [1, rows]: each row's sample in the microbatch; -1 for any kind of padding
  std::vector<int64_t> places;  ///< the index in the global batch of each of the `own` tokens
};

/// One microbatch on the device.
///
/// Its tokens, all samples laid end to end, are cut into equal ranges among the context ranks; only attention needs
/// them all. Tensor parallelism may cut a range into equal chunks, with a collective for each. With sequence
/// parallelism a tensor rank's residual is its share of every chunk, so that the all-gather of a chunk gives its tokens
/// in order. With tp = 2 and two chunks of 4 tokens, rank 0 holds tokens 0, 1, 4 and 5, and rank 1 holds 2, 3, 6 and 7.
class Microbatch {
 public:
  /// How the model is to run this microbatch.
  struct Use {
    std::optional<RandomKey> dropout_key;  ///< the step's random key; without one, dropout is off
    Fp8Caster* fp8 = nullptr;              ///< null: the linear layers' GEMMs run in the working dtype
    /// For generation: the batch continues this KV cache's sequence, and no rank splits its tokens.
    KvCache* cache = nullptr;
    ActivationObserver* observer = nullptr;
    bool gelu_epilogue = false;     ///< GELU and its backward pass are fused into the MLP's GEMMs
    RoutingTally* tally = nullptr;  ///< the step's routing losses and loads; a backward pass through experts needs it
    RoutingReplay* replay = nullptr;
  };

  Microbatch(const ModelContext& context, const Batch& batch, const Use& use);

  /// The number of rows of the residual on one rank: tokens / sp.
  static int64_t residual_tokens(const ModelContext& context, const Batch& batch, const Use& use);

  bool is_split_by_context() const { return held_.size() < ids_.cols(); }
  bool is_split_by_sequence() const { return residual_tokens_ < held_.size(); }
  int64_t seq_length() const { return seq_length_; }
  /// Every position id is below this.
  int64_t position_limit() const { return cache() != nullptr ? cache()->capacity() : seq_length_; }
  /// The length of a sample, or in generation of all the text that the model sees.
  int64_t text_length() const { return cache() != nullptr ? cache()->length() : uncut_length_; }
  KvCache* cache() const { return use_.cache; }
  Fp8Caster* fp8() const { return use_.fp8; }
  bool has_gelu_epilogue() const { return use_.gelu_epilogue; }

  bool is_observed(const std::string& module) const {
    return use_.observer != nullptr && use_.observer->watches(module);
  }
  /// Passes values that only this rank has to the activation observer, if it watches the module.
  void show(const std::string& module, ActivationObserver::End end, const Tensor& values) const;
  /// `show` for values laid out like the residual. If the tensor ranks all have the same ones, only the first shows
  /// them.
  void show_residual(const std::string& module, ActivationObserver::End end, const Tensor& values) const;
  /// Call it after the forward pass, so that activation checkpointing does not show the same values again.
  void end_observation() { use_.observer = nullptr; }

  /// The number of this context rank's tokens. Their ids, labels and position ids below are int32 [1, size()].
  int64_t size() const { return held_.size(); }
  Tensor tokens() const { return part(0, held_); }
  Tensor labels() const { return part(1, held_); }
  Tensor positions() const { return part(2, held_); }
  int64_t chunks() const { return chunks_; }
  /// The rows of one chunk, among this context rank's tokens.
  Range chunk(int64_t index) const { return even_part(size(), chunks_, index); }

  /// The leaves in which a bitwise run sums a weight's gradient over these tokens.
  ops::Leaves leaves() const { return leaves_; }

  /// Only for a model with experts.
  const RoutedTokens& routed() const { return routed_; }
  RoutingTally* tally() const { return use_.tally; }
  RoutingReplay* replay() const { return use_.replay; }

  /// The position ids of the residual's rows, int32 [1, tokens / sp]. Only for a model with learned positions.
  Tensor residual_positions() const;
  /// Where the residual's rows lie among the tokens, so that a dropout mask does not depend on the layout.
  ops::RowRuns residual_runs() const;

  /// The attention mask of the whole microbatch, on every context rank, as in `Batch`. `document_starts` is absent
  /// unless attention resets at each document.
  Tensor first_visible() const { return ids_.slice_rows(3, 1); }
  Tensor document_starts() const { return boundaries_ > 0 ? starts_.slice_cols(0, boundaries_) : Tensor(); }
  /// The length of the longest document in tokens, or 0 unless attention resets at each document.
  int64_t longest_document() const { return longest_document_; }

  /// The dropout at one site of a layer. It is inactive if the microbatch has no dropout key.
  Dropout dropout(float probability, int64_t layer, DropoutSite site) const;
  /// LoRA's dropout on the input [tokens, in] of the linear layer with that number in `LinearNumbers`.
  Dropout adapter_dropout(float probability, int64_t linear) const;

 private:
  Tensor part(int64_t row, Range tokens) const {
    return ids_.slice_rows(row, 1).slice_cols(tokens.begin, tokens.size());
  }

  void upload_residual_positions(Backend& backend, const Batch& batch);
  void choose_routed_tokens(const ModelContext& context, const Batch& batch);

  Buffer ids_;                 ///< int32 [4, tokens × cp]: token ids, labels, position ids and first visible tokens
  Buffer residual_positions_;  ///< allocated only if they are not one range of `ids_`
  Buffer starts_;  ///< document starts, with room for any batch so that memory use does not depend on the data
  int64_t boundaries_;
  int64_t longest_document_;
  int64_t seq_length_;
  int64_t uncut_length_;
  int64_t first_sequence_;
  Use use_;
  Range held_;  ///< this context rank's tokens
  int64_t chunks_;
  int64_t residual_tokens_;
  int64_t first_residual_token_;  ///< the index in the whole microbatch of the residual's first row
  bool shows_residual_;
  ops::Leaves leaves_;
  RoutedTokens routed_;
};

}  // namespace lockstep
