#include "core/io/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/error.h"
#include "core/io/json.h"
#include "core/text.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using Json = nlohmann::json;

constexpr std::array<std::pair<DType, std::string_view>, 3> kRealTypes = {
    {{DType::fp32, "F32"}, {DType::bf16, "BF16"}, {DType::fp16, "F16"}}};
constexpr int64_t kLengthBytes = 8;
constexpr int64_t kLargestCount = int64_t{1} << 60;

std::vector<int64_t> counts_in(const JsonValue& entry, const char* key, const std::string& what) try {
  if (entry[key].is_null()) refuse("it is missing");
  std::vector<int64_t> counts;
  for (const JsonValue& item : entry[key].items()) counts.push_back(item.integer({0, kLargestCount + 1}));
  return counts;
} catch (const InputError&) {
  refuse("{} has no valid {}", what, key);
}

bool has_bytes(const SafetensorsFile::Stored& stored) { return stored.type == "U8" || stored.type == "F8_E4M3"; }

SafetensorsFile::Stored parse_entry(const JsonValue& entry, const std::string& what, int64_t first_byte) {
  if (entry.type() != JsonValue::Type::object || entry["dtype"].type() != JsonValue::Type::string)
    refuse("{} has no dtype", what);
  const std::vector<int64_t> offsets = counts_in(entry, "data_offsets", what);
  if (offsets.size() != 2 || offsets[1] < offsets[0]) refuse("{} has no valid data_offsets", what);
  SafetensorsFile::Stored stored{std::string(entry["dtype"].string()),
                                 counts_in(entry, "shape", what),
                                 {first_byte + offsets[0], first_byte + offsets[1]}};

  const auto* real = std::ranges::find(kRealTypes, stored.type, [](const auto& type) { return type.second; });
  if (real == kRealTypes.end() && !has_bytes(stored)) return stored;  // it can never be read
  int64_t bytes = has_bytes(stored) ? 1 : size_of(real->first);
  bool overflows = false;
  for (const int64_t length : stored.shape) overflows = __builtin_mul_overflow(bytes, length, &bytes) || overflows;
  if (overflows || bytes != stored.bytes.size())
    refuse("{} has data_offsets that span {} and do not fit its shape", what, count_of(stored.bytes.size(), "byte"));
  return stored;
}

template <class T>
void widen(const std::byte* from, std::span<float> to) {
  for (float& value : to) {
    T stored;
    std::memcpy(&stored, std::exchange(from, from + sizeof(T)), sizeof(T));
    value = static_cast<float>(stored);
  }
}

}  // namespace

std::string safetensors_header(std::span<const SafetensorsEntry> entries, DType dtype) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const auto& [name, shape, is_fp32] : entries) {
    const DType own = is_fp32 ? DType::fp32 : dtype;
    const std::string_view type =
        std::ranges::find(kRealTypes, own, [](const auto& real) { return real.first; })->second;
    int64_t bytes = size_of(own);
    for (const int64_t length : shape) bytes *= length;
    header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {offset, offset + bytes}}};
    offset += bytes;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');  // so that a reader that maps the file finds aligned values
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(int64_t{std::ssize(text)});
  return std::string(length.begin(), length.end()) + text;
}

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : path_(path), file_(plain_file(path)) {
  const std::string start = file_.read(kLengthBytes);
  if (start == "version ") refuse("{} is only a Git LFS pointer; run `git lfs pull`", path.string());
  int64_t length = -1;
  if (std::ssize(start) == kLengthBytes) std::memcpy(&length, start.data(), kLengthBytes);
  if (length < 0 || length > std::min(kLargestHeader, file_.size() - kLengthBytes)) {
    refuse("{} is truncated, or not a safetensors file: its header must fit the file and be at most {} bytes",
           path.string(), kLargestHeader);
  }
  JsonParser parser;
  const std::string text = file_.read(length);
  const JsonValue header = with_context("the header of " + path.string(), [&] { return parser.parse_object(text); });
  header.for_each_member([&](const JsonValue& entry) {
    const std::string name(entry.key());
    if (name != "__metadata__")
      tensors_[name] = parse_entry(entry, fmt::format("{}: the tensor {}", path.string(), name), kLengthBytes + length);
  });
  check_that_tensors_tile(kLengthBytes + length);
}

void SafetensorsFile::check_that_tensors_tile(int64_t first_byte) const {
  std::multimap<std::pair<int64_t, int64_t>, std::string_view> by_place;
  for (const auto& [name, stored] : tensors_) by_place.emplace(std::pair(stored.bytes.begin, stored.bytes.end), name);
  int64_t end = first_byte;
  for (const auto& [bytes, name] : by_place) {
    if (bytes.first != std::exchange(end, bytes.second))
      refuse("{} is damaged: the tensor {} does not start where the one before it ends", path_.string(), name);
  }
  if (end != file_.size()) {
    refuse("{} is {}: it has {} bytes, but its header describes {}", path_.string(),
           end > file_.size() ? "truncated" : "damaged", file_.size(), end);
  }
}

DType SafetensorsFile::real_type_of(const std::string& name) const {
  for (const auto& [dtype, spelling] : kRealTypes) {
    if (tensors_.at(name).type == spelling) return dtype;
  }
  refuse("{}: the tensor {} is {}, and only F32, BF16 and F16 are read", path_.string(), name, tensors_.at(name).type);
}

std::vector<std::byte> SafetensorsFile::read_bytes(const std::string& name, Range elements) const {
  const Stored& stored = tensors_.at(name);
  require(has_bytes(stored) && elements.overlap({0, stored.bytes.size()}) == elements,
          "the bytes to read lie outside the tensor {}", name);
  std::vector<std::byte> bytes(elements.size());
  file_.read_at(stored.bytes.begin + elements.begin, bytes);
  return bytes;
}

std::vector<float> SafetensorsFile::read(const std::string& name, Range rows, Range cols) const {
  const Stored& stored = tensors_.at(name);
  const std::vector<int64_t>& shape = stored.shape;
  require(
      !shape.empty() &&
          rows.overlap({0, std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies())}) == rows &&
          cols.overlap({0, shape.back()}) == cols,
      "the rows and columns to read lie outside the tensor {}", name);
  const DType dtype = real_type_of(name);
  const auto convert = dtype == DType::fp32 ? widen<float> : dtype == DType::bf16 ? widen<BFloat16> : widen<Float16>;
  const int64_t stride = shape.back() * size_of(dtype);
  const int64_t wanted = cols.size() * size_of(dtype);

  // Skipping less than a page saves the disk nothing, and a call for each row costs more than it saves.
  constexpr int64_t kPage = 4096;
  const int64_t rows_at_a_time = stride - wanted < kPage ? ceil_div(kMiB, stride + 1) : 1;
  std::vector<float> values(rows.size() * cols.size());
  std::vector<std::byte> bytes;
  for (int64_t done = 0; done < rows.size() && wanted > 0; done += rows_at_a_time) {
    const int64_t count = std::min(rows_at_a_time, rows.size() - done);
    bytes.resize((count - 1) * stride + wanted);
    file_.read_at(stored.bytes.begin + (rows.begin + done) * stride + cols.begin * size_of(dtype), bytes);
    for (int64_t row = 0; row < count; ++row)
      convert(&bytes[row * stride], std::span(values).subspan((done + row) * cols.size(), cols.size()));
  }
  return values;
}

}  // namespace lockstep
