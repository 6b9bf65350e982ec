#include "training/device/bitwise_proof.h"

#include <cstring>

#include "core/error.h"
#include "parallel/shape_world.h"
#include "training/device/proof_step.h"
#include "training/trainer.h"

namespace lockstep {
namespace {

bool have_the_same_bits(std::span<const float> a, std::span<const float> b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size_bytes()) == 0;
}

/// A step's gradients for two samples: as one microbatch, or as two in the opposite order.
std::vector<float> gradients_of_two_samples(Config config, Backend& device, bool is_one_microbatch) {
  config.training.global_batch_size = 2;
  config.training.micro_batch_size = is_one_microbatch ? 2 : 1;
  const std::unique_ptr<World> alone = make_solo_world();
  RankContext rank(config, *alone, device);
  Trainer trainer(rank);
  std::vector<Batch> batches(is_one_microbatch ? 1 : 2, {.seq_length = config.data.seq_length});
  append_small_sample(batches.back(), config, 1);
  append_small_sample(batches.front(), config, 2);
  batches.front().first_sequence = is_one_microbatch ? 0 : 1;
  trainer.compute_gradients(batches, 1);

  std::vector<float> gradients;
  for (const Parameter& parameter : trainer.parameters().parameters()) {
    for (const float value : download_floats(device, trainer.parameters().gradients().at(parameter.slot.flat())))
      gradients.push_back(value);
  }
  return gradients;
}

/// Whether a shard of a GEMM's result, computed alone, has the bits that it has in the whole. The shard starts inside a
/// tile, as a tensor rank's may.
bool shards_agree_with_the_whole(DType dtype, bool transpose_b, Backend& device) {
  constexpr Range kShard{13, 140};
  constexpr int64_t kDepth = 72;
  const auto normal = [&](uint64_t seed, int64_t rows, int64_t cols) {
    const Buffer wide = device.allocate({"proof", MemoryCategory::workspace}, DType::fp32, rows, cols);
    Buffer values = device.allocate({"proof", MemoryCategory::workspace}, dtype, rows, cols);
    device.run(ops::FillNormal{.out = wide, .key = {seed}, .deviation = 1, .index_stride = cols});
    device.run(ops::Convert{wide, values});
    return values;
  };
  const Buffer a = normal(1, kShard.end, kDepth);
  const Buffer b = transpose_b ? normal(2, kShard.end, kDepth) : normal(2, kDepth, kShard.end);
  const auto rows_of = [&](const Tensor& whole) { return whole.slice_rows(kShard.begin, kShard.size()); };
  const auto cols_of = [&](const Tensor& whole) { return whole.slice_cols(kShard.begin, kShard.size()); };
  const Buffer out = device.allocate({"proof", MemoryCategory::workspace}, DType::fp32, kShard.end, kShard.end);
  device.run(ops::Matmul{.a = a, .b = b, .out = out, .transpose_b = transpose_b});
  const std::vector<float> whole = download_floats(device, out);
  device.run(ops::Matmul{.a = rows_of(a),
                         .b = transpose_b ? rows_of(b) : cols_of(b),
                         .out = rows_of(cols_of(out)),
                         .transpose_b = transpose_b});
  return have_the_same_bits(download_floats(device, out), whole);
}

}  // namespace

void prove_bitwise(const Config& small, Backend& device) {
  const auto check = [&](bool holds, std::string_view what) {
    if (!holds) fail("the {} cannot keep run.bitwise's promise: {}", device.info().description, what);
  };
  check(
      have_the_same_bits(gradients_of_two_samples(small, device, true), gradients_of_two_samples(small, device, false)),
      "the microbatch size changes the gradients' bits");
  for (const bool transpose_b : {false, true}) {
    check(shards_agree_with_the_whole(working_dtype(small), transpose_b, device),
          "a shard of a GEMM has other bits than it has in the whole");
  }
}

}  // namespace lockstep
