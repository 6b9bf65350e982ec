#include "training/checkpoint/shards.h"

#include "core/error.h"
#include "core/io/checksum.h"
#include "core/io/safetensors.h"
#include "core/system/file.h"

namespace lockstep {
namespace {

constexpr int64_t kBytesBetweenWritebacks = 32 * kMiB;

/// A whole tensor is stored under its own name, and a shard under a name with its slice, such as `name[0:64,0:128]`.
SafetensorsEntry entry_of(const Block& block) {
  const ParameterSpec& spec = block.parameter->spec;
  if (block.size() == spec.rows.global * spec.cols.global) return {spec.name, spec.shape()};
  const auto [rows, cols] = std::pair(block.rows, block.cols);
  if (!spec.is_matrix()) return {fmt::format("{}[{}:{}]", spec.name, cols.begin, cols.end), {cols.size()}};
  return {fmt::format("{}[{}:{},{}:{}]", spec.name, rows.begin, rows.end, cols.begin, cols.end),
          {rows.size(), cols.size()}};
}

/// Writes one safetensors file, and builds its manifest entry (size, checksum and pieces) along the way.
class ShardWriter {
 public:
  ShardWriter(const std::filesystem::path& folder, const std::string& kind, int rank,
              std::span<const SafetensorsEntry> entries)
      : record_{.name = fmt::format("{}-{:05}.safetensors", kind, rank), .kind = kind}, file_(folder / record_.name) {
    const std::string header = safetensors_header(entries);
    append(std::as_bytes(std::span(header)));
  }

  void begin_piece(const std::string& tensor, Range rows, Range cols) {
    record_.pieces.push_back({tensor, rows, cols, record_.bytes});
  }
  void append(std::span<const std::byte> bytes) {
    checksum_.add(bytes);
    file_.write(bytes);
    const int64_t before = std::exchange(record_.bytes, record_.bytes + std::ssize(bytes));
    if (before / kBytesBetweenWritebacks != record_.bytes / kBytesBetweenWritebacks) file_.start_writeback();
  }
  ShardFile commit() {
    file_.commit();
    record_.checksum = checksum_.text();
    return record_;
  }

 private:
  ShardFile record_;
  AtomicFile file_;
  Checksum checksum_;
};

}  // namespace

ShardPlan::ShardPlan(const ParameterTable& table, const StateBuffer& buffer)
    : blocks_(buffer.among(table.counted_blocks())) {
  for (const Block& block : blocks_) elements_ += block.size();
}

void ShardPlan::add_shapes(Manifest& manifest) const {
  for (const Block& block : blocks_) manifest.shapes[block.parameter->spec.name] = block.parameter->spec.shape();
}

ShardFile ShardPlan::write(const std::filesystem::path& folder, const std::string& kind, int rank,
                           Source source) const {
  std::vector<SafetensorsEntry> entries(blocks_.size());
  std::ranges::transform(blocks_, entries.begin(), entry_of);
  ShardWriter writer(folder, kind, rank, entries);
  int64_t before = 0;
  for (const Block& block : blocks_) {
    writer.begin_piece(block.parameter->spec.name, block.rows, block.cols);
    for (int64_t done = 0; done < block.size(); done += kChunk) {
      writer.append(std::as_bytes(
          source({block.offset + done, block.offset + std::min(done + kChunk, block.size())}, before + done)));
    }
    before += block.size();
  }
  return writer.commit();
}

ShardFile write_whole_tensors(const std::filesystem::path& folder, const std::string& kind, int rank,
                              const WholeTensors& tensors) {
  std::vector<SafetensorsEntry> entries;
  for (const WholeTensor& tensor : tensors) entries.push_back({tensor.name, tensor.shape});
  ShardWriter writer(folder, kind, rank, entries);
  for (const auto& [name, shape, values] : tensors) {
    writer.begin_piece(name, {0, rows_of(shape)}, {0, shape.back()});
    writer.append(std::as_bytes(std::span(values.get(), rows_of(shape) * shape.back())));
  }
  return writer.commit();
}

}  // namespace lockstep
