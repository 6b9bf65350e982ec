#include "training/checkpoint/shards.h"

#include "core/checksum.h"
#include "core/error.h"
#include "core/file.h"
#include "core/safetensors.h"

namespace lockstep {
namespace {

constexpr int64_t kBytesBetweenWritebacks = 32 * kMiB;

/// A whole tensor has its own name, and a piece says which it is.
SafetensorsEntry entry_of(const Block& block) {
  const ParameterSpec& spec = block.parameter->spec;
  if (block.size() == spec.rows.global * spec.cols.global) return {spec.name, spec.shape()};
  const auto [rows, cols] = std::pair(block.rows, block.cols);
  if (!spec.is_matrix) return {fmt::format("{}[{}:{}]", spec.name, cols.begin, cols.end), {cols.size()}};
  return {fmt::format("{}[{}:{},{}:{}]", spec.name, rows.begin, rows.end, cols.begin, cols.end),
          {rows.size(), cols.size()}};
}

}  // namespace

ShardPlan::ShardPlan(const ParameterTable& table) : blocks_(table.blocks_in(table.owned_alone())) {
  std::erase_if(blocks_, [](const Block& block) { return !block.parameter->counts(); });
  for (const Block& block : blocks_) elements_ += block.size();
}

void ShardPlan::add_shapes(Manifest& manifest) const {
  for (const Block& block : blocks_) manifest.shapes[block.parameter->spec.name] = block.parameter->spec.shape();
}

ShardFile ShardPlan::write(const std::filesystem::path& folder, const std::string& kind, int rank,
                           Source source) const {
  ShardFile record{.name = fmt::format("{}-{:05}.safetensors", kind, rank), .kind = kind};
  AtomicFile file(folder / record.name);
  Checksum checksum;
  const auto append = [&](std::span<const std::byte> bytes) {
    checksum.add(bytes);
    file.write(bytes);
    const int64_t before = std::exchange(record.bytes, record.bytes + std::ssize(bytes));
    if (before / kBytesBetweenWritebacks != record.bytes / kBytesBetweenWritebacks) file.start_writeback();
  };

  std::vector<SafetensorsEntry> entries(blocks_.size());
  std::ranges::transform(blocks_, entries.begin(), entry_of);
  const std::string header = safetensors_header(entries);
  append(std::as_bytes(std::span(header)));
  int64_t before = 0;
  for (const Block& block : blocks_) {
    record.pieces.push_back({block.parameter->spec.name, block.rows, block.cols, record.bytes});
    for (int64_t done = 0; done < block.size(); done += kChunk) {
      append(std::as_bytes(
          source({block.offset + done, block.offset + std::min(done + kChunk, block.size())}, before + done)));
    }
    before += block.size();
  }
  file.commit();
  record.checksum = checksum.text();
  return record;
}

}  // namespace lockstep
