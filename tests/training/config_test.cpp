#include <cmath>

#include "tests/support/files.h"
#include "tests/support/rig.h"
#include "training/config/describe.h"
#include "training/config/parse.h"
#include "training/config/resolve.h"
#include "training/config/schema.h"

namespace lockstep::test {
namespace {

constexpr const char* kYaml = R"(run: {dir: out}
model:
  num_layers: 2
  hidden_size: 384
  num_attention_heads: 12
data: {train: text, seq_length: 64}
training: {train_iters: 1e6, global_batch_size: 24}
optimizer:
  lr: 1e-4
)";

Config load(const Overrides& overrides, int ranks = 1, const std::string& yaml = kYaml) {
  Config config = parse_config(yaml, "a.yaml", overrides);
  resolve(config, ranks);
  return config;
}

TEST(Config, ReadsNumbersAsPeopleWriteThem) {
  const Config config =
      load({"run.seed=1_000", "optimizer.clip_norm_type=.inf", "data.split=95,5", "model.swiglu=Off"});
  EXPECT_EQ(config.training.train_iters, 1000000);
  EXPECT_EQ(config.optimizer.schedule.peak, 1e-4);
  EXPECT_EQ(config.run.seed, 1000);
  EXPECT_TRUE(std::isinf(config.optimizer.clipping.norm_type));
  EXPECT_EQ(config.data.split, (std::vector<double>{95, 5}));
  EXPECT_FALSE(config.model.swiglu);
}

TEST(Config, DerivesDefaultsFromTheFamilyAndTheLayout) {
  const ModelSpec llama = load({}).model;
  EXPECT_EQ(std::tuple(llama.num_key_value_heads, llama.kv_channels, llama.ffn_hidden_size, llama.rotary_channels()),
            std::tuple(12, 32, 1024, 32));
  EXPECT_TRUE(llama.swiglu && !llama.add_bias_linear && !llama.add_mlp_bias && !llama.ties_embeddings() &&
              llama.normalization == ops::NormKind::rmsnorm);
  const ModelSpec gpt2 = load({"model.family=gpt2"}).model;
  EXPECT_EQ(std::tuple(gpt2.ffn_hidden_size, gpt2.max_position_embeddings), std::tuple(1536, 64));
  EXPECT_TRUE(!gpt2.swiglu && gpt2.add_qkv_bias && gpt2.ties_embeddings() && gpt2.has_learned_positions());
  EXPECT_EQ(load({}, 2).training.micro_batch_size, 12);
  EXPECT_EQ(load({"parallel.pipeline=2"}, 4).training.micro_batch_size, 3);
  EXPECT_EQ(load({"data.seq_length=1500"}).training.micro_batch_size, 4);
}

TEST(Config, OverridesStayTextAndNullRestoresTheDefault) {
  const std::string text = "a: [b, \"c\"] # \\ \n\té";
  const Config config =
      load({"sample.tokens=5", "sample.prompt=" + text, "run.seed=5", "run.seed=null", "model.rotary_base=1e6"});
  EXPECT_EQ(config.sample.prompt, text);
  EXPECT_EQ(config.run.seed, 1234);
  const Config reread = load({}, 1, config_as_yaml(config));
  EXPECT_EQ(reread.sample.prompt, text);
  EXPECT_EQ(config_as_yaml(reread), config_as_yaml(config));
}

TEST(Config, AMistakeInTheFileNamesItsLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"  lr: 2", "a.yaml:10: optimizer.lr is given twice; the first is at a.yaml:9"},
      {"model:\n  swiglu: true", "a.yaml:10: model is given twice"},
      {"  weight_decya: 0", "a.yaml:10: unknown key optimizer.weight_decya; the nearest is optimizer.weight_decay"},
      {"  seed: 1", "a.yaml:10: unknown key optimizer.seed; the nearest is run.seed"},
      {"paralel:\n  tensor: 2", "a.yaml:11: unknown key paralel.tensor; the nearest is parallel.tensor"},
      {"  lr_warmup_iters: 1.5", "a.yaml:10: optimizer.lr_warmup_iters must be an integer ≥ 0, not '1.5'"},
      {"  adam_beta1: 1", "a.yaml:10: optimizer.adam_beta1 must be a number ≥ 0 and < 1, not '1'"},
      {"  clip_grad: nan", "optimizer.clip_grad must be a number"},
      {"  clip_grad: [1]", "must be a number ≥ 0, not [1]"},
      {"  lr_decay_style: cos", "must be constant, linear, cosine, wsd or inverse_square_root, not 'cos'"},
      {"vision:\n  patches: 3", "a.yaml:11: unknown key vision.patches: this version has nothing like it"},
      {"parallel: 2", "a.yaml:10: parallel is a section"},
      {"  min_lr: [", "not valid YAML"},
      {"\tmin_lr: 0", "not tabs"},
      {"---\nrun: {seed: 1}", "a.yaml:11: a config is one YAML document"},
      {"  min_lr: 1", "a.yaml:10: optimizer.min_lr is 1, above optimizer.lr"},
  };
  for (const auto& c : cases) EXPECT_TRUE(is_refused([&] { load({}, 1, kYaml + c.first + "\n"); }, c.second));
  EXPECT_TRUE(is_refused([] { load({}, 1, ""); }, "a.yaml: run.dir is missing"));
  EXPECT_TRUE(is_refused([] { load({}, 1, "just text"); }, "a.yaml:1: a config is a mapping"));
}

TEST(Config, WhatDoesNotDivideNamesWhatWould) {
  const std::vector<std::tuple<Overrides, int, std::string>> cases = {
      {{"model.num_attention_heads=5"}, 1, "does not divide model.hidden_size 384; 1, 2, 3, 4, 6, 8, 12,"},
      {{"model.num_key_value_heads=5"}, 1, "1, 2, 3, 4, 6 or 12 would"},
      {{"parallel.tensor=5"},
       5,
       "the 12 attention heads cannot be divided among that many ranks; 1, 2 or 4 would work"},
      {{"parallel.tensor=3"}, 3, "the MLP's 1,024 channels"},
      {{"parallel.tensor=4", "model.num_key_value_heads=6"},
       4,
       "the 6 KV heads cannot be divided among that many ranks; 1 or 2 would"},
      {{"parallel.tensor=2", "parallel.pipeline=2"},
       6,
       "the job's 6 ranks. Start 4 or 8 ranks (mpirun -np), or make it 1 or 3"},
      {{},
       5,
       "a.yaml:7: training.global_batch_size is 24, which does not divide among 5 data-parallel replicas; 20 or 25"},
      {{"training.micro_batch_size=5"},
       4,
       "command line: training.micro_batch_size is 5, which does not divide a replica's 6"},
      {{"model.hidden_size=36"},
       1,
       "model.hidden_size means that 3 of a head's 3 channels would rotate, but they rotate in pairs; 24 or 48 would"},
      {{"model.rotary_percent=0.1"}, 1, "3 of a head's 32 channels would rotate"},
      {{"model.family=gpt2", "model.max_position_embeddings=32"}, 1, "less than data.seq_length 64"},
  };
  for (const auto& c : cases) EXPECT_TRUE(is_refused([&] { load(std::get<0>(c), std::get<1>(c)); }, std::get<2>(c)));
}

TEST(Config, AKeyWithoutEffectIsRefusedUnlessItHasItsDefault) {
  for (const Overrides& overrides :
       std::vector<Overrides>{{"model.family=gpt2", "model.rotary_base=500"},
                              {"model.max_position_embeddings=99"},
                              {"training.eval_iters=5"},
                              {"optimizer.lr_wsd_decay_iters=5"},
                              {"optimizer.lr_decay_style=constant", "optimizer.min_lr=1e-5"},
                              {"sample.prompt=a"}}) {
    EXPECT_TRUE(is_refused([&] { load(overrides); }, "applies only with"));
  }
  EXPECT_NO_THROW(load({"model.family=gpt2", "model.rotary_base=1e4"}));
  EXPECT_TRUE(is_refused([] { load({"data.valid=v", "data.split=[9, 1]"}); }, "both name the validation data"));
  EXPECT_TRUE(is_refused([] { load({"seed"}); }, "not of the form section.key=value"));
}

TEST(Config, TheManualsPageIsCurrent) {
  EXPECT_EQ(read_bytes(source_path("docs/config.md")), key_reference_page())
      << "run: build/lockstep keys --markdown > docs/config.md";
}

TEST(Config, TheJsonSchemaIsCurrent) {
  EXPECT_EQ(read_bytes(source_path("configs/schema.json")), config_json_schema())
      << "run: build/lockstep keys --json-schema > configs/schema.json";
}

TEST(Config, TheTableForMegatronsUsersNamesOnlyKeysThatExist) {
  const std::string text = read_bytes(source_path("docs/megatron.md"));
  int named = 0;
  for (const char* section :
       {"run", "model", "data", "training", "optimizer", "parallel", "checkpoint", "monitoring", "fp8"}) {
    const std::string start = fmt::format("`{}.", section);
    for (size_t at = text.find(start); at != std::string::npos; at = text.find(start, at + 1), ++named) {
      const std::string name = text.substr(at + 1, text.find_first_of("`:", at + 1) - at - 1);
      EXPECT_TRUE(is_key(name)) << name;
    }
  }
  EXPECT_GT(named, 80);
}

}  // namespace
}  // namespace lockstep::test
