#include "training/weights/loading.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "model/lora/targets.h"

namespace lockstep {

void load_buffers(const WeightSource& source, ParameterTable& table) {
  for (const auto& [name, buffer] : table.buffers()) {
    const auto shape = source.shapes().find(name);
    if (shape == source.shapes().end()) continue;
    const int64_t length = std::ssize(buffer.values);
    if (shape->second != std::vector{length}) refuse("the stored model has no {} of this model's shape", name);
    std::vector<float> values = source.read(name, {0, 1}, {0, length});
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      refuse("the stored model's {} is not finite", name);
    table.set_buffer(name, std::move(values));
  }
}

void load_weights(const WeightSource& source, ParameterTable& table, World& world, Loaded which) {
  constexpr int64_t kLoadedAtATime = kMiB;
  std::vector<Block> blocks = table.frozen_blocks(kLoadedAtATime);
  if (which == Loaded::all_but_adapters) {
    for (const Block& block : table.blocks_in(table.owned(), kLoadedAtATime)) {
      if (!is_lora_factor(block.parameter->spec.name)) blocks.push_back(block);
    }
  }
  together(world, [&] {
    load_buffers(source, table);
    for (const Block& block : blocks) {
      const ParameterSpec& spec = block.parameter->spec;
      const auto shape = source.shapes().find(spec.name);
      if (shape == source.shapes().end() || shape->second != spec.shape())
        refuse("the stored model has no {} of this model's shape", spec.name);
      const std::vector<float> values = source.read(spec.name, block.rows, block.cols);
      if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
        refuse("the stored model's {} is not finite", spec.name);
      upload_floats(table.backend(), values,
                    (spec.is_frozen() ? table.frozen_weights() : table.weights()).at(block.flat()));
      table.backend().heartbeat().pulse();
    }
  });
  table.refresh_working_weights();
}

void load_weights(const Checkpoint& checkpoint, ParameterTable& table, World& world) {
  together(world, [&] {
    checkpoint.load(table, {kWeightsKind, table.weights()});
    load_buffers(*weights_in(checkpoint), table);
  });
  table.refresh_working_weights();
}

}  // namespace lockstep
