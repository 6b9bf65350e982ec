#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/context.h"

namespace lockstep {

/// An index of the whole model's parameters, named and fused as in Hugging Face's layout, and numbered alike on every
/// rank. Entries are in the order of the forward pass, the frozen ones first.
class Catalogue {
 public:
  struct Entry {
    std::string name;
    bool is_frozen = false;
    int64_t rows = 0;  ///< a matrix is [outputs, inputs], even where GPT-2 stores its transpose
    int64_t cols = 0;
  };

  explicit Catalogue(const ModelContext& context);

  const std::vector<Entry>& entries() const { return entries_; }
  int64_t size() const { return std::ssize(entries_); }
  /// For a tensor by Lockstep's name: the number of its entry, and the row of that entry at which it starts. The row is
  /// above 0 only within a fused entry, such as GPT-2's QKV.
  int64_t number_of(const std::string& tensor) const { return places_.at(tensor).entry; }
  int64_t first_row_of(const std::string& tensor) const { return places_.at(tensor).first_row; }
  /// The Lockstep parameters that make up an entry.
  std::vector<const ParameterSpec*> parts_of(int64_t entry) const;

 private:
  struct Place {
    int64_t entry = 0;
    int64_t first_row = 0;
    ParameterSpec spec;
  };

  std::vector<Entry> entries_;
  std::map<std::string, Place> places_;
};

/// Lockstep's names of the embeddings, linear layers, routers and routed experts, in the order of the forward pass.
std::vector<std::string> matrix_modules(const ModelSpec& spec);
/// The `matrix_modules` that are trainable or have LoRA adapters, and whose weight's Hugging Face name contains one of
/// `fragments`.
std::vector<std::string> modules_matching(const ModelSpec& spec, const std::vector<std::string>& fragments);

}  // namespace lockstep
