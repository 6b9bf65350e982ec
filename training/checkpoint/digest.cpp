#include "training/checkpoint/digest.h"

#include <fmt/format.h>

#include <map>

#include "core/io/checksum.h"

namespace lockstep {
namespace {

/// What each block adds to its tensor's checksum.
std::vector<uint64_t> checksum_blocks(Backend& backend, std::span<const Block> blocks, const FlatBuffer& values) {
  std::vector<uint64_t> checksums(blocks.size());
  if (blocks.empty()) return checksums;
  const Buffer sums = backend.allocate({"checksums", MemoryCategory::workspace}, DType::int64, 1, std::ssize(blocks));
  for (const Block& block : blocks) {
    const int64_t stride = block.parameter->spec.cols.global;
    const Tensor flat = values.at(block.flat());
    backend.run(
        ops::Checksum{.in = block.cols.size() == stride ? flat : flat.view(0, block.rows.size(), block.cols.size()),
                      .out = sums.slice_cols(&block - blocks.data(), 1),
                      .first_index = block.rows.begin * stride + block.cols.begin,
                      .index_stride = stride});
  }
  backend.download(sums, checksums.data());
  return checksums;
}

/// Adds up all ranks' values, modulo 2⁶⁴. Their halves are short enough that doubles add them exactly.
void sum_over_ranks(std::vector<StateChecksums::Entry>& entries, World& world) {
  std::vector<double> halves;
  for (const auto& [name, checksum] : entries)
    halves.insert(halves.end(), {static_cast<double>(checksum >> 32U), static_cast<double>(checksum & 0xFFFFFFFFU)});
  world.sum(halves);
  for (size_t i = 0; i < entries.size(); ++i)
    entries[i].checksum = (static_cast<uint64_t>(halves[2 * i]) << 32U) + static_cast<uint64_t>(halves[2 * i + 1]);
}

}  // namespace

std::string StateChecksums::digest() const {
  std::string text;
  for (const auto& [name, checksum] : entries) text += fmt::format("{} {:016x}\n", name, checksum);
  return Checksum::of(text);
}

StateChecksums checksum_state(Trainer& trainer, World& world) {
  const ParameterTable& table = trainer.parameters();
  StateChecksums state;
  for (const StateBuffer& buffer : trainer.state_buffers()) {
    const std::vector<Block> blocks = buffer.among(table.counted_blocks());
    std::map<std::string_view, uint64_t> own;
    const std::vector<uint64_t> checksums = checksum_blocks(table.backend(), blocks, buffer.values);
    for (size_t i = 0; i < blocks.size(); ++i) own[blocks[i].parameter->spec.name] += checksums[i];
    for (const ParameterSpec& spec : trainer.model().inventory().parameters) {
      if (!spec.is_frozen() && buffer.covers(spec))
        state.entries.push_back({fmt::format("{} of {}", buffer.kind, spec.name), own[spec.name]});
    }
  }
  sum_over_ranks(state.entries, world);
  for (const auto& [name, numbers] : trainer.named_state())
    state.entries.push_back({name, std::stoull(Checksum::of(fmt::format("{}", fmt::join(numbers, " "))), nullptr, 16)});
  return state;
}

}  // namespace lockstep
