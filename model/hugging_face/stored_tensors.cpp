#include "model/hugging_face/stored_tensors.h"

#include <fmt/ranges.h>
#include <array>
#include <bit>
#include <cmath>

#include "core/error.h"
#include "core/io/json.h"
#include "core/io/model_folder.h"
#include "core/io/text_reader.h"

namespace lockstep::hugging_face {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostShards = 512;  // each shard's file is held open
constexpr const char* kFp8 = "F8_E4M3";
constexpr int64_t kFp8Block = 128;
constexpr std::string_view kBlocks = "_blocks";
constexpr int64_t kMxBlock = 32;

[[noreturn]] void refuse_missing(const fs::path& folder, const std::string& file) {
  const std::string command = download_command(folder);
  const bool is_pickled =
      !is_missing(folder / "pytorch_model.bin") || !is_missing(folder / "pytorch_model.bin.index.json");
  refuse("{} has no {}{}", folder.string(), file,
         !command.empty() ? ". Download it: " + command
         : is_pickled     ? ". Lockstep does not read PyTorch's pickles; save the model again with transformers"
                          : "");
}

std::string fp8_scales_of(const std::string& name) { return name + "_scale_inv"; }
std::string mx_scales_of(const std::string& name) { return name.substr(0, name.size() - kBlocks.size()) + "_scales"; }

float from_e4m3(std::byte code) {
  const auto bits = std::to_integer<unsigned>(code);
  // Its bits, moved into an fp16, are a 256th of its value.
  const auto half = std::bit_cast<Float16>(static_cast<uint16_t>((bits & 0x80U) << 8U | (bits & 0x7FU) << 7U));
  return (bits & 0x7FU) == 0x7FU ? NAN : static_cast<float>(half) * 256;
}

}  // namespace

StoredTensors::StoredTensors(const fs::path& folder) : folder_(folder) {
  for (const std::string& name : shard_names(folder)) {
    if (is_missing(folder / name)) refuse_missing(folder, name);
    const SafetensorsFile& file = files_.emplace_back(folder / name);
    for (const auto& [tensor, stored] : file.tensors()) {
      const auto [home, is_new] = homes_.emplace(tensor, &file);
      if (!is_new) refuse("the tensor {} is both in {} and in {}", tensor, home->second->path().string(), name);
    }
  }
}

void StoredTensors::claim(const std::string& name, const std::vector<int64_t>& shape) {
  if (name.ends_with(kBlocks) && shape.back() % kMxBlock == 0) {
    claim_as(name, {shape[0], shape[1], shape.back() / kMxBlock, kMxBlock / 2}, "U8");
    claim_as(mx_scales_of(name), {shape[0], shape[1], shape.back() / kMxBlock}, "U8");
  } else if (shape.size() == 2 && contains(fp8_scales_of(name))) {
    claim_as(name, shape, kFp8);
    claim_as(fp8_scales_of(name), {ceil_div(shape[0], kFp8Block), ceil_div(shape[1], kFp8Block)}, "");
  } else {
    claim_as(name, shape, "");
  }
}

void StoredTensors::claim_as(const std::string& name, const std::vector<int64_t>& shape, std::string_view type) {
  if (!contains(name)) refuse("{} has no tensor {}", folder_.string(), name);
  const std::string path = file_of(name).path().string();
  const SafetensorsFile::Stored& stored = entry_of(name);
  if (type.empty()) {
    file_of(name).real_type_of(name);
  } else if (stored.type != type) {
    refuse("{}: the tensor {} is {}, but its quantization makes it {}", path, name, stored.type, type);
  }
  if (stored.shape != shape) {
    refuse("{}: the tensor {} is [{}], but config.json makes it [{}]", path, name, fmt::join(stored.shape, ", "),
           fmt::join(shape, ", "));
  }
  claimed_.insert(name);
}

void StoredTensors::refuse_leftovers(FunctionRef<bool(const std::string&)> is_spare) const {
  for (const auto& [name, file] : homes_) {
    if (!claimed_.contains(name) && !is_spare(name))
      refuse("{} has the tensor {}, for which the model of its config.json has no place", file->path().string(), name);
  }
}

std::vector<float> StoredTensors::read(const std::string& name, Range rows, Range cols) const {
  const std::string& type = entry_of(name).type;
  if (type == kFp8) return read_fp8(name, rows, cols);
  return type == "U8" ? read_mxfp4(name, rows, cols) : file_of(name).read(name, rows, cols);
}

std::vector<float> StoredTensors::read_fp8(const std::string& name, Range rows, Range cols) const {
  const int64_t width = entry_of(name).shape.back();
  const std::vector<std::byte> codes = file_of(name).read_bytes(name, {rows.begin * width, rows.end * width});
  const Range blocks{rows.begin / kFp8Block, ceil_div(rows.end, kFp8Block)};
  const int64_t across = ceil_div(width, kFp8Block);
  const std::vector<float> scales = read(fp8_scales_of(name), blocks, {0, across});
  std::vector<float> values;
  values.reserve(rows.size() * cols.size());
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t col = cols.begin; col < cols.end; ++col) {
      values.push_back(from_e4m3(codes[(row - rows.begin) * width + col]) *
                       scales[(row / kFp8Block - blocks.begin) * across + col / kFp8Block]);
    }
  }
  return values;
}

std::vector<float> StoredTensors::read_mxfp4(const std::string& name, Range rows, Range cols) const {
  constexpr std::array<float, 16> kValues = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
  const int64_t width = entry_of(name).shape[2] * kMxBlock;
  const auto bytes_of = [&](const std::string& tensor, int64_t values_in_a_byte) {
    return file_of(tensor).read_bytes(tensor,
                                      {rows.begin * width / values_in_a_byte, rows.end * width / values_in_a_byte});
  };
  const std::vector<std::byte> codes = bytes_of(name, 2);
  const std::vector<std::byte> scales = bytes_of(mx_scales_of(name), kMxBlock);
  std::vector<float> values;
  values.reserve(rows.size() * cols.size());
  for (int64_t row = 0; row < rows.size(); ++row) {
    for (int64_t at = row * width + cols.begin; at < row * width + cols.end; ++at) {
      const unsigned code = std::to_integer<unsigned>(codes[at / 2]) >> (at % 2 * 4) & 0xFU;  // the low nibble first
      values.push_back(std::ldexp(kValues[code], std::to_integer<int>(scales[at / kMxBlock]) - 127));
    }
  }
  return values;
}

std::set<std::string> shard_names(const fs::path& folder) {
  const fs::path index = folder / "model.safetensors.index.json";
  if (!is_missing(folder / "model.safetensors") || is_missing(index)) return {"model.safetensors"};
  JsonParser parser;
  const std::string text = read_text_file(plain_file(index), 64 * kMiB);
  const JsonValue map = with_context(index.string(), [&] { return parser.parse_object(text); })["weight_map"];
  if (map.type() != JsonValue::Type::object) refuse("{} has no weight_map", index.string());
  std::set<std::string> names;
  map.for_each_member([&](const JsonValue& file) {
    const std::string name(file.type() == JsonValue::Type::string ? file.string() : "");
    if (name.find_first_of(std::string_view("/\\\0", 3)) != std::string::npos || !name.ends_with(".safetensors")) {
      refuse("{}: the shard of {} must be a .safetensors file in the same folder, not {}", index.string(), file.key(),
             file.text());
    }
    names.insert(name);
  });
  if (names.size() > kMostShards)
    refuse("{} names {} shards, and the limit is {}", index.string(), names.size(), kMostShards);
  return names;
}

}  // namespace lockstep::hugging_face
