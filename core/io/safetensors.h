// The safetensors format: the header's length in eight bytes, a JSON header, and the tensors' bytes without gaps.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/system/file.h"

namespace lockstep {

struct SafetensorsEntry {
  std::string name;
  std::vector<int64_t> shape;
  bool is_fp32 = false;  ///< whatever the type of the others
};

/// The start of a safetensors file for these tensors, all of one real type. Their values must follow in the same order.
std::string safetensors_header(std::span<const SafetensorsEntry> entries, DType dtype = DType::fp32);

/// A safetensors file that the user named. Its header is checked in full when it is opened, and its values are read
/// only when asked for.
class SafetensorsFile {
 public:
  static constexpr int64_t kLargestHeader = 100'000'000;

  struct Stored {
    std::string type;  ///< as the file spells it
    std::vector<int64_t> shape;
    Range bytes;  ///< from the start of the file
  };

  explicit SafetensorsFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const std::map<std::string, Stored>& tensors() const { return tensors_; }
  /// A tensor's type. Refuses a tensor that is not fp32, bf16 or fp16.
  DType real_type_of(const std::string& name) const;
  /// Reads the slice [rows, cols] of a matrix, as row-major fp32. A vector counts as one row, and all dimensions but
  /// the last count as the rows.
  std::vector<float> read(const std::string& name, Range rows, Range cols) const;
  /// Reads a run of the elements of a tensor of U8 or F8_E4M3.
  std::vector<std::byte> read_bytes(const std::string& name, Range elements) const;

 private:
  void check_that_tensors_tile(int64_t first_byte) const;

  std::filesystem::path path_;
  InputFile file_;
  std::map<std::string, Stored> tensors_;
};

}  // namespace lockstep
