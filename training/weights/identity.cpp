#include "training/weights/identity.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/io/checksum.h"
#include "core/io/file_checksum.h"

namespace lockstep {
namespace {

/// Checksums in existing checkpoints depend on this size, so it must not change.
constexpr int64_t kValuesInAChecksumBlock = int64_t{1} << 20;

/// Collective over `world`. Combines the checksums of the parts, which the ranks compute round-robin. The result does
/// not depend on the number of ranks.
std::string checksum_of_parts(const std::string& heading, int64_t parts, World& world,
                              FunctionRef<std::string(int64_t)> checksum_of_part) {
  constexpr size_t kDigits = 16;
  std::string own;
  together(world, [&] {
    for (int64_t part = world.rank(); part < parts; part += world.size()) {
      own += checksum_of_part(part);
      world.heartbeat()->pulse();
    }
  });
  const std::vector<std::string> by_rank = world.all_gather(own);
  Checksum whole;
  whole.add(heading);
  for (int64_t part = 0; part < parts; ++part)
    whole.add(std::string_view(by_rank[part % world.size()]).substr(part / world.size() * kDigits, kDigits));
  return whole.text();
}

/// What identifies the base of a LoRA checkpoint; empty for any other model. Adapters are checksummed as they are
/// stored, together with this, because merged values depend on the processor.
std::string base_record_of(const StoredModel& model) {
  if (!model.checkpoint || !saved_config(*model.checkpoint).model.lora) return "";
  const InitSource base = init_source_of(*model.checkpoint);
  return fmt::format("{} {} {}", base.fingerprint, base.values_checksum, base.seed);
}

std::string files_checksum(const StoredModel& model, World& world) {
  if (model.checkpoint) {  // opening the checkpoint has verified its files against the manifest's checksums
    std::string text = base_record_of(model);
    for (const ShardFile& file : model.checkpoint->manifest().files) {
      if (file.kind == kWeightsKind) text += file.checksum;
    }
    for (const auto& [name, values] : model.checkpoint->manifest().state) {
      if (model.weights->shapes().contains(name)) text += fmt::format("{}", fmt::join(values, " "));  // a buffer
    }
    return Checksum::of(text);
  }
  return checksum_of_parts("", std::ssize(model.weight_files), world, [&](int64_t part) {
    const std::filesystem::path path = model.folder / model.weight_files[part];
    return checksum_of_file(InputFile(path), path, [&](int64_t /*bytes*/) { world.heartbeat()->pulse(); });
  });
}

std::string values_checksum(const StoredModel& model, World& world) {
  const std::shared_ptr<const WeightSource> weights = model.checkpoint ? weights_in(*model.checkpoint) : model.weights;
  struct Rows {
    std::string tensor;
    Range rows;
    int64_t width;
  };
  std::vector<Rows> blocks;
  for (const auto& [name, shape] : weights->shapes()) {
    const int64_t height = ceil_div(kValuesInAChecksumBlock, shape.back());
    for (int64_t row = 0; row < rows_of(shape); row += height)
      blocks.push_back({name, {row, std::min(row + height, rows_of(shape))}, shape.back()});
  }
  return checksum_of_parts(base_record_of(model), std::ssize(blocks), world, [&](int64_t part) {
    const std::vector<float> values = weights->read(blocks[part].tensor, blocks[part].rows, {0, blocks[part].width});
    Checksum checksum;
    checksum.add(std::as_bytes(std::span(values)));
    return checksum.text();
  });
}

}  // namespace

std::string sampled_fingerprint(const WeightSource& weights) {
  Checksum checksum;
  for (const auto& [name, shape] : weights.shapes()) {
    checksum.add(fmt::format("{} {}", name, fmt::join(shape, " ")));
    const int64_t rows = rows_of(shape);
    const bool is_small = rows * shape.back() <= 65536;
    for (const Range part : is_small ? std::vector<Range>{{0, rows}}
                                     : std::vector<Range>{{0, 1}, {rows / 2, rows / 2 + 1}, {rows - 1, rows}}) {
      const std::vector<float> values = weights.read(name, part, {0, shape.back()});
      checksum.add(std::as_bytes(std::span(values)));
    }
  }
  return checksum.text();
}

void identify(const StoredModel& model, InitSource& record, World& world) {
  world.heartbeat()->begin("the checksum of " + model.folder.string());
  record.fingerprint = model.fingerprint;
  const std::string files = files_checksum(model, world);
  if (std::exchange(record.files_checksum, files) != files) record.values_checksum = values_checksum(model, world);
}

bool has_the_weights_of(const InitSource& record, const StoredModel& model, World& world) {
  if (model.fingerprint != record.fingerprint) return false;
  if (record.values_checksum.empty()) return true;
  InitSource found = record;
  identify(model, found, world);
  return found.values_checksum == record.values_checksum;
}

}  // namespace lockstep
