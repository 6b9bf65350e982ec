#include "training/checkpoint/replica_check.h"

#include <algorithm>

#include "core/error.h"

namespace lockstep {
namespace {

struct Entry {
  uint64_t piece;  ///< a hash of the state's kind, the tensor's name and the slice
  int64_t checksum;
};

std::string describe(const std::string& kind, const Block& block) {
  return fmt::format("{} of {}[{}:{},{}:{}]", kind, block.parameter->spec.name, block.rows.begin, block.rows.end,
                     block.cols.begin, block.cols.end);
}

}  // namespace

std::optional<std::string> find_replica_drift(const ParameterTable& table, std::span<const StateBuffer> buffers,
                                              World& world) {
  std::vector<Block> blocks = table.blocks_in(table.owned());
  std::erase_if(blocks, [&](const Block& block) {
    const Communicator* copies = block.parameter->spec.copies.group;
    const bool has_replicas = table.zero_stage() == 0 && table.replicas_of(block.parameter->slot.unit).size > 1;
    return !has_replicas && (copies == nullptr || copies->size() == 1);
  });

  Backend& backend = table.backend();
  const Buffer sums = backend.allocate({"checksums", MemoryCategory::workspace}, DType::int64, 1,
                                       std::ssize(blocks) * std::ssize(buffers));
  std::vector<std::string> names;
  for (const StateBuffer& buffer : buffers) {
    for (const Block& block : buffer.among(blocks)) {
      backend.run(ops::Checksum{buffer.values.at(block.flat()), sums.slice_cols(std::ssize(names), 1)});
      names.push_back(describe(buffer.kind, block));
    }
  }
  std::vector<int64_t> checksums(names.size());
  backend.download(sums.slice_cols(0, std::ssize(names)), checksums.data());
  std::vector<Entry> entries;
  std::map<uint64_t, size_t> own;
  for (size_t i = 0; i < names.size(); ++i) {
    entries.push_back({std::hash<std::string>()(names[i]), checksums[i]});
    own[entries.back().piece] = i;
  }

  std::string finding;
  int rank = 0;
  for (const std::vector<Entry>& others : all_gather_vectors(world, entries)) {
    for (const Entry& other : others) {
      const auto mine = own.find(other.piece);
      if (!finding.empty() || mine == own.end() || checksums[mine->second] == other.checksum) continue;
      finding = fmt::format("the {} differ between ranks {} and {}", names[mine->second], world.rank(), rank);
    }
    ++rank;
  }
  const std::vector<std::string> findings = world.all_gather(finding);
  const auto first = std::ranges::find_if_not(findings, &std::string::empty);
  return first == findings.end() ? std::nullopt : std::optional(*first);
}

}  // namespace lockstep
