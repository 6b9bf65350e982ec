#pragma once

#include <deque>
#include <filesystem>
#include <set>

#include "core/function_ref.h"
#include "core/io/safetensors.h"
#include "model/weight_source.h"

namespace lockstep::hugging_face {

/// The tensors in a folder's safetensors files, by the names that they have there. Quantized ones read as their values:
///
///   FP8    E4M3, times the fp32 NAME_scale_inv of each block of 128 × 128, as in DeepSeek-V3
///   MXFP4  NAME_blocks [experts, out, in / 32, 16] and NAME_scales, as in gpt-oss; it reads as [experts, out, in]
class StoredTensors {
 public:
  explicit StoredTensors(const std::filesystem::path& folder);

  bool contains(const std::string& name) const { return homes_.contains(name); }
  /// Marks a tensor as used, with its scales. Refuses one that is missing, or of another shape, or of an unknown type.
  void claim(const std::string& name, const std::vector<int64_t>& shape);
  /// Refuses the first tensor that is neither claimed nor `is_spare`.
  void refuse_leftovers(FunctionRef<bool(const std::string&)> is_spare) const;

  /// Reads a rectangle of a claimed tensor.
  std::vector<float> read(const std::string& name, Range rows, Range cols) const;

 private:
  const SafetensorsFile& file_of(const std::string& name) const { return *homes_.at(name); }
  const SafetensorsFile::Stored& entry_of(const std::string& name) const { return file_of(name).tensors().at(name); }
  /// With an empty `type` the tensor must be fp32, bf16 or fp16.
  void claim_as(const std::string& name, const std::vector<int64_t>& shape, std::string_view type);
  std::vector<float> read_fp8(const std::string& name, Range rows, Range cols) const;
  std::vector<float> read_mxfp4(const std::string& name, Range rows, Range cols) const;

  std::filesystem::path folder_;
  std::deque<SafetensorsFile> files_;
  std::map<std::string, const SafetensorsFile*> homes_;
  std::set<std::string> claimed_;
};

/// The names of the files in `folder` that hold the weights.
std::set<std::string> shard_names(const std::filesystem::path& folder);

}  // namespace lockstep::hugging_face
