#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/context.h"

namespace lockstep {

/// The whole model's tensors, as Hugging Face names and divides them, numbered alike on every rank. They are in the
/// order of the forward pass, the frozen ones first.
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
  /// These take our name of a tensor. Ours starts at that row of the entry's.
  int64_t number_of(const std::string& tensor) const { return places_.at(tensor).entry; }
  int64_t first_row_of(const std::string& tensor) const { return places_.at(tensor).first_row; }
  /// Our names and shapes of an entry's parts.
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

/// Our names of the modules that have a matrix, in the order of the forward pass.
std::vector<std::string> matrix_modules(const ModelSpec& spec);
/// Those of them that train, or have adapters, and whose matrix has the fragment in Hugging Face's name for it.
std::vector<std::string> modules_matching(const ModelSpec& spec, const std::vector<std::string>& fragments);

}  // namespace lockstep
