#pragma once

#include <array>
#include <unordered_set>

#include "data/tokenizer/merge_table.h"
#include "data/tokenizer/vocabulary.h"
#include "data/tokenizer/word_cache.h"

namespace lockstep {

/// The `model` of a tokenizer.json, byte-pair encoding: from a word to its ids.
class Bpe {
 public:
  /// One thread's memory.
  class Scratch {
    friend class Bpe;
    struct Link {
      int32_t previous;
      int32_t next;
    };
    WordCache cache_;
    std::vector<int32_t> symbols_;
    std::vector<Link> links_;
    std::vector<uint64_t> queue_;  ///< a heap of ranks, each above a position
  };

  /// Refuses any other kind of model. It comes before the vocabulary is read, which each kind lays out differently.
  static void check_kind(const JsonValue& model);

  /// `vocabulary` must outlive it.
  Bpe(const JsonValue& model, const Vocabulary& vocabulary, bool is_byte_level);

  /// Adds to `ids`. Like the `tokenizers` library, it drops a character that nothing in the vocabulary stands for.
  void encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const;

 private:
  void read_merges(const std::vector<JsonValue>& merges);
  void note_join(int32_t left, int32_t right);
  void encode_part(std::string_view part, Scratch& scratch, std::vector<int32_t>& ids) const;
  void find_symbols(std::string_view word, std::vector<int32_t>& symbols) const;
  void merge(Scratch& scratch, std::vector<int32_t>& ids) const;

  const Vocabulary& vocabulary_;
  bool is_byte_level_;
  bool prefers_whole_words_;
  bool fuses_unknown_;
  int32_t unknown_ = kNoToken;
  std::array<int32_t, 256> single_bytes_;    ///< the tokens that are one byte of a word
  std::array<int32_t, 256> fallback_bytes_;  ///< those that stand in for a byte of an unknown character
  MergeTable merges_;

  /// SentencePiece's vocabularies take a whole text as one word. It is cut before each space mark that no merge joins
  /// to the character before it, which changes no id and lets the cache work.
  bool cuts_at_marks_ = false;
  std::unordered_set<uint32_t> joined_to_mark_;
};

}  // namespace lockstep
