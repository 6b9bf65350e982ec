#include "tests/support/rig.h"

#include <array>
#include <cmath>
#include <optional>
#include <random>
#include <sstream>

#include "core/cpu/cpu_backend.h"
#include "core/error.h"
#include "core/system/file.h"
#include "parallel/shape_world.h"
#include "training/checkpoint/saver.h"
#include "training/checkpoint/search.h"
#include "training/config/layout.h"
#include "training/config/parse.h"
#include "training/config/resolve.h"
#include "training/data/padding.h"
#include "training/generation.h"
#include "training/library/custom_samples.h"
#include "training/weights/teacher.h"

namespace lockstep::test {
namespace {

/// Calls `visit(index in the block, index in the whole tensor)` for each of its elements.
template <class Visit>
void for_each_element(const Block& block, const Visit& visit) {
  int64_t local = 0;
  for (int64_t row = block.rows.begin; row < block.rows.end; ++row) {
    for (int64_t col = block.cols.begin; col < block.cols.end; ++col)
      visit(local++, row * block.parameter->spec.cols.global + col);
  }
}

}  // namespace

const char* const kSmallModel = R"(
model: {num_layers: 4, hidden_size: 24, num_attention_heads: 8, num_key_value_heads: 2, kv_channels: 4,
        ffn_hidden_size: 40, vocab_size: 19, make_vocab_size_divisible_by: 8, init_method_std: 0.2}
data: {seq_length: 10, eod_token: 0}
training: {train_iters: 10, global_batch_size: 12}
optimizer: {lr: 0.01, lr_decay_style: constant, clip_grad: 0.05}
)";

Overrides operator+(Overrides a, const Overrides& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Config resolved_config(const Overrides& overrides, int ranks, const std::string& yaml) {
  Config config =
      parse_config(yaml, "rig", Overrides{"run.dir=unused", "data.train=unused", "run.precision=fp32"} + overrides);
  resolve(config, ranks);
  if (config.training.objective != ObjectiveKind::distill) return config;
  const std::map<std::string, Overrides> teachers = {
      {"dense", {"model.num_layers=3", "model.hidden_size=32", "model.num_key_value_heads=8"}},
      {"capped",
       {"model.family=gpt2", "model.num_layers=5", "model.hidden_size=16", "model.final_logit_softcapping=2",
        "model.logits_scaling=0.25", "model.hidden_dropout=0.5"}},
      {"mixture", {"model.num_layers=2", "model.num_experts=16", "model.ffn_hidden_size=8"}}};
  const Overrides shared = {fmt::format("model.vocab_size={}", config.model.vocab_size),
                            fmt::format("data.seq_length={}", config.data.seq_length)};
  adopt_teacher(config, resolved_config(shared + teachers.at(config.distill.teacher), 1).model);
  resolve_layout(config, ranks);
  return config;
}

Rig::Rig(const Overrides& overrides, World* world, std::unique_ptr<Backend> backend, const std::string& yaml)
    : solo_(make_solo_world()),
      world_(world != nullptr ? world : solo_.get()),
      backend_(backend ? std::move(backend) : make_cpu_backend(1)),
      rank_(resolved_config(overrides, world_->size(), yaml), *world_, *backend_),
      trainer_(rank_) {}

std::vector<Batch> Rig::batches(int64_t step) const {
  if (config().is_dpo()) return pairs(step);
  std::mt19937 random(step);
  std::vector<double> samples(config().training.global_batch_size * (config().data.seq_length + 1));
  for (double& token : samples) token = static_cast<double>(random() % config().model.vocab_size);
  return batches_of(samples);
}

std::vector<Batch> Rig::pairs(int64_t step) const {
  const int64_t vocabulary = config().model.vocab_size;
  const MaskOptions masks = mask_options(config());
  const int64_t longest = std::max<int64_t>(config().data.seq_length / (1 + step % 2), 1);
  std::vector<Batch> batches = make_microbatches(
      rank_.batch_share(), config().training.global_batch_size, masks, [&](int64_t place, Batch& batch) {
        std::mt19937 random(1000 * step + place);
        const auto below = [&](int64_t end) { return static_cast<int32_t>(random() % end); };
        std::vector<int32_t> prompt(1 + below(ceil_div(longest, 2)));
        std::ranges::generate(prompt, [&] { return below(vocabulary); });
        for (int side = 0; side < 2; ++side) {
          std::vector<int32_t> completion(1 + below(longest + 1 - std::ssize(prompt)));
          std::ranges::generate(completion, [&] { return below(vocabulary); });
          append_sequence(batch, sequence_of(prompt, completion), masks);
          batch.reference.push_back(-std::log(static_cast<double>(vocabulary)) *
                                    static_cast<double>(completion.size()));
        }
      });
  cut_padding(batches, config(), *world_);
  return batches;
}

std::vector<Batch> Rig::batches_of(std::span<const double> samples) const {
  const int64_t length = config().data.seq_length + 1;
  const int64_t count = sequences_per_sample(config());
  const MaskOptions masks = mask_options(config());
  return make_microbatches(rank_.batch_share(), std::ssize(samples) / length / count, masks,
                           [&](int64_t place, Batch& batch) {
                             for (int64_t i = place * count; i < (place + 1) * count; ++i) {
                               const std::span sequence = samples.subspan(i * length, length);
                               append_text(batch, std::vector<int32_t>(sequence.begin(), sequence.end()), masks);
                             }
                           });
}

void Rig::set_weights(const NamedTensors& tensors) {
  scatter(tensors, trainer_.parameters().weights());
  trainer_.parameters().refresh_working_weights();
}

std::vector<NamedTensors> Rig::state() {
  std::vector<NamedTensors> kinds;
  for (const StateBuffer& buffer : trainer_.state_buffers()) kinds.push_back(assemble(buffer));
  return kinds;
}

void Rig::set_state(const std::vector<NamedTensors>& state) {
  for (size_t i = 0; i < state.size(); ++i) scatter(state[i], trainer_.state_buffers().at(i).values);
}

void Rig::save(const std::string& run_dir, bool in_background) {
  Log log(*world_);
  make_folder(run_dir);
  Saver saver(CheckpointStore(run_dir), {}, rank_, trainer_, log);
  saver.save({.manifest = {.counters = {.step = 1}}, .in_background = in_background});
  saver.finish();
}

void Rig::load(const std::string& run_dir) {
  Log log(*world_);
  trainer_.load(find_weights(run_dir, *world_, log));
}

std::vector<double> Rig::decode(const std::vector<int32_t>& text) {
  Decoder decoder(rank_, trainer_.model());
  std::vector<double> all;
  for (size_t length = 2; length <= text.size(); ++length) {
    for (const float logit : decoder.logits_after(std::span(text).first(length))) all.push_back(logit);
  }
  return all;
}

NamedTensors Rig::gradients() {
  NamedTensors tensors = assemble({"gradients", trainer_.parameters().gradients()});
  for (auto& [name, values] : tensors) {
    for (double& value : values) value /= trainer_.loss_scale();
  }
  return tensors;
}

int64_t Rig::count_parameters() {
  const ParameterTable& table = trainer_.parameters();
  std::array<double, 1> sum{};
  for (const auto* group : {&table.parameters(), &table.frozen_parameters()}) {
    for (const Parameter& parameter : *group) {
      if (parameter.counts() && table.replicas_of(parameter.slot.unit).is_first())
        sum[0] += static_cast<double>(parameter.slot.flat().size());
    }
  }
  rank_.world.sum(sum);
  const Inventory& model = trainer_.model().inventory();
  EXPECT_EQ(sum[0], model.model_parameters + model.adapter_parameters);
  return static_cast<int64_t>(sum[0]);
}

NamedTensors Rig::assemble(const StateBuffer& buffer) {
  const ParameterTable& table = trainer_.parameters();
  // An element of a tensor, as the ranks send it to each other.
  struct Element {
    uint32_t index;  ///< in the unsharded tensor
    uint32_t bits;
  };
  std::string own;  // for each block, a line with its tensor's name and size and its own size, and then its elements
  for (const Block& block : buffer.among(table.blocks_in(table.owned()))) {
    const ParameterSpec& spec = block.parameter->spec;
    const std::vector<float> values = download_floats(*backend_, buffer.values.at(block.flat()));
    own += fmt::format("{} {} {}\n", spec.name, spec.rows.global * spec.cols.global, block.size());
    for_each_element(block, [&](int64_t local, int64_t global) {
      const Element element{static_cast<uint32_t>(global), std::bit_cast<uint32_t>(values[local])};
      own.append(reinterpret_cast<const char*>(&element), sizeof(element));
    });
  }

  std::map<std::string, std::vector<std::optional<uint32_t>>> bits;
  for (const std::string& text : world_->all_gather(own)) {
    std::istringstream shards(text);
    std::string name;
    for (int64_t size = 0, count = 0; shards >> name >> size >> count;) {
      std::vector<Element> elements(count);
      shards.ignore().read(reinterpret_cast<char*>(elements.data()), count * sizeof(Element));
      auto& tensor = bits[name];
      tensor.resize(size);
      int64_t differences = 0;
      for (const auto [index, word] : elements) {
        differences += static_cast<int64_t>(tensor.at(index).value_or(word) != word);
        tensor.at(index) = word;
      }
      EXPECT_EQ(differences, 0) << "copies of " << name << " differ";
    }
  }

  NamedTensors whole;
  for (const auto& [name, tensor] : bits) {
    std::vector<double>& values = whole[name];
    for (const auto& word : tensor) values.push_back(word ? std::bit_cast<float>(*word) : NAN);
  }
  return whole;
}

void Rig::scatter(const NamedTensors& tensors, const FlatBuffer& buffer, double factor) {
  const ParameterTable& table = trainer_.parameters();
  for (const Block& block : table.blocks_in(table.owned())) {
    const auto whole = tensors.find(block.parameter->spec.name);
    if (whole == tensors.end()) continue;
    std::vector<float> values(block.size());
    for_each_element(block, [&](int64_t local, int64_t global) {
      values[local] = static_cast<float>(factor * whole->second.at(global));
    });
    upload_floats(*backend_, values, buffer.at(block.flat()));
  }
}

}  // namespace lockstep::test
