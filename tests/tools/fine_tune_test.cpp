// Models out and in again, adapters, blends and instructions. tests/interop has the same against the real libraries.
#include "core/error.h"
#include "data/tokenizer/tokenizer.h"
#include "tests/tools/program_test.h"

namespace lockstep::test {
namespace {

using Json = nlohmann::json;

class FineTune : public ProgramTest {
 protected:
  /// `base` is a run, and `hf` its export.
  void make_models(const std::string& overrides = "") const {
    succeed(kTrain + "run.dir=base " + overrides + " && lockstep export base --output hf");
  }
  double valid_loss(const std::string& overrides) const {
    return Json::parse(succeed("lockstep eval a.yaml --json data.valid=text.txt " + overrides).out).at("valid_loss");
  }
  void edit_json(const std::string& name, const Json& patch) const {
    Json json = Json::parse(read_bytes(folder.path(name)));
    json.merge_patch(patch);
    folder.write(name, json.dump());
  }
  /// "DATASET:NUMBER" for each sample of these steps.
  std::string samples(const std::string& overrides, int first, int last) const {
    std::string text;
    for (int step = first; step <= last; ++step) {
      const Json batch =
          Json::parse(succeed(fmt::format("lockstep inspect a.yaml --json --step {} {}", step, overrides)).out);
      for (const Json& sample : batch["samples"])
        text += fmt::format("{}{} ", sample["dataset"].get<std::string>()[0], sample["sample"].dump());
    }
    return text;
  }
};

TEST_F(FineTune, AnExportComesBackAsTheSameModelOnAnyLayout) {
  for (const std::string model :
       {"model.family=gpt2", "model.qk_layernorm=true model.sliding_window=5 model.rope_scaling_factor=2"}) {
    succeed("rm -rf base hf shards run");
    make_models(model);
    succeed("lockstep export base --output shards --shard-gb 2e-5 && ls shards/model-00002-of-*");
    EXPECT_EQ(valid_loss("model.init_from=hf"), valid_loss("model.init_from=base"));
    succeed("mpirun -np 4 " + kTrain + "model.init_from=shards optimizer.lr=0 parallel.tensor=2 parallel.zero_stage=3");
    EXPECT_EQ(tensors("run", "weights"), tensors("base", "weights"));
    const std::string generate = " --prompt the --tokens 9 --temperature 0";
    EXPECT_EQ(succeed("lockstep generate hf" + generate).out, succeed("lockstep generate base" + generate).out);
  }
  expect_refusal("lockstep export base --output hf", "hf is not empty");
  expect_refusal("lockstep export base --output new --merge-lora", "has no adapters");
  expect_refusal(kTrain + "run.dir=odd model.norm_placement=post >/dev/null && lockstep export odd --output new",
                 "model.norm_placement");
  succeed("test ! -e new");
}

TEST_F(FineTune, AModelThatDoesNotMatchItsConfigIsRefusedByName) {
  make_models();
  const std::string start = kTrain + "model.init_from=broken";
  const std::vector<std::pair<Json, std::string>> cases = {
      {{{"attention_bias", true}}, "has no tensor model.layers.0.self_attn.k_proj.bias"},
      {{{"intermediate_size", 8}}, "down_proj.weight is [32, 64], but config.json makes it [32, 8]"},
      {{{"num_hidden_layers", 1}}, "has the tensor model.layers.1.input_layernorm.weight, for which"},
      {{{"tie_word_embeddings", true}}, "model.embed_tokens.weight and lm_head.weight differ"}};
  for (const auto& [patch, message] : cases) {
    succeed("rm -rf broken && cp -r hf broken");
    edit_json("broken/config.json", patch);
    expect_refusal(start, message);
  }
  succeed("rm -rf broken && lockstep export base --output broken --shard-gb 2e-5");
  expect_refusal("rm broken/model-00002-* && mpirun -np 2 " + start, "has no model-00002-of-");
  edit_json("broken/model.safetensors.index.json", {{"weight_map", {{"lm_head.weight", "../hf/model.safetensors"}}}});
  expect_refusal(start, "must be a .safetensors file in the same folder");
  expect_refusal("rm broken/model*; mkfifo broken/model.safetensors; " + start, "is not a plain file");
  succeed("test ! -e run");
  std::string file = read_bytes(folder.path("hf/model.safetensors"));
  folder.write("hf/model.safetensors", file.replace(file.size() - 2, 2, "\xC0\x7F"));
  expect_refusal(kTrain + "model.init_from=hf", "model.norm.weight is not finite");
}

TEST_F(FineTune, ATiedEmbeddingMayHaveEitherName) {
  make_models("model.untie_embeddings_and_output_weights=false");
  const double expected = valid_loss("model.init_from=hf");
  std::string file = read_bytes(folder.path("hf/model.safetensors"));
  const std::string name = R"("model.embed_tokens.weight")";
  folder.write("hf/model.safetensors",
               file.replace(file.find(name), name.size(), fmt::format("{:{}}", R"("lm_head.weight")", name.size())));
  EXPECT_EQ(valid_loss("model.init_from=hf"), expected);
}

TEST_F(FineTune, AHubIdComesFromTheCache) {
  make_models();
  const std::string train =
      "env -u HF_HUB_CACHE -u HUGGINGFACE_HUB_CACHE HF_HOME=home " + kTrain + "model.init_from=some/model";
  expect_refusal(train, "hf download some/model ");
  succeed(
      "R=home/hub/models--some--model; mkdir -p $R/refs $R/snapshots && cp -r hf $R/snapshots/abc && printf abc > "
      "$R/refs/main");
  succeed(train);
  expect_refusal("rm -r run home/hub/*/snapshots/abc/model.safetensors; " + train,
                 "hf download some/model --revision abc");
}

TEST_F(FineTune, AdaptersAreSavedAloneAndResumeOnTheirBase) {
  make_models();
  const std::string lora = "model.init_from=hf lora.rank=2 lora.dropout=0.1 lora.targets=all-linear,lm_head ";
  succeed(kTrain + lora + "run.dir=unbroken");
  for (const Json& tensor : tensors("unbroken")) EXPECT_TRUE(contains(tensor["name"], ".lora_"));

  succeed(kTrain + lora + "run.exit_interval=2 && mv hf moved && rm -r run/checkpoints/base-*");
  expect_refusal(kTrain + lora, "If it has moved, model.init_from says where to");
  expect_refusal(kTrain + "run.dir=other run.seed=2 >/dev/null && " + kTrain + lora + "model.init_from=other",
                 "has other weights");
  expect_refusal(kTrain + lora + "model.init_from=moved lora.rank=3", "lora.rank is 3");
  succeed(kTrain + lora + "model.init_from=moved");
  EXPECT_EQ(tensors("run"), tensors("unbroken"));

  succeed("mkdir elsewhere && cd elsewhere && lockstep export ../run --output ../merged --merge-lora");
  const double adapted = valid_loss(lora + "model.init_from=moved");
  EXPECT_LT(adapted, valid_loss("run.dir=new model.init_from=moved") - 0.01);
  EXPECT_NEAR(valid_loss("run.dir=new model.init_from=merged"), adapted, 1e-5);
  succeed("lockstep export unbroken --output adapter model.init_from=moved && ls adapter/adapter_model.safetensors");
}

TEST_F(FineTune, AnAdapterIsExportedOnlyIfPeftWouldComputeTheSame) {
  make_models();
  succeed(
      "R=hub/models--some--model; mkdir -p $R/refs $R/snapshots && cp -r hf $R/snapshots/abc && printf abc > "
      "$R/refs/v1");
  const std::string train = "HF_HUB_CACHE=hub " + kTrain + "model.init_from=some/model@v1 lora.rank=2 ";
  succeed(train + "lora.targets=v_proj,q_proj run.exit_interval=2 && " + train +
          "lora.targets=q_proj,v_proj && lockstep export run --output adapter");
  const Json config = Json::parse(read_bytes(folder.path("adapter/adapter_config.json")));
  EXPECT_EQ(config["base_model_name_or_path"], "some/model");
  EXPECT_EQ(config["revision"], "abc");
  expect_refusal("cp adapter/adapter_* hf && lockstep generate hf", "has a peft adapter");
  expect_refusal(train + "run.dir=long model.rope_scaling_factor=2 && lockstep export long --output new",
                 "changed its base's model.rope_scaling_factor");
}

TEST_F(FineTune, AnExportStopsWhereItsTokenizerDoes) {
  make_models("model.vocab_size=1000");
  const std::string tokenizer = fixture_path("tokenizers/qwen2");
  succeed(fmt::format("cp -r '{}' chat && cp '{}' chat/chat_template.jinja", tokenizer,
                      fixture_path("templates/qwen2.jinja")));
  succeed(kTrain + "model.init_from=hf data.tokenizer=chat && lockstep export run --output step-00000004");
  const std::vector<int32_t> stops = make_tokenizer(folder.path("chat"))->stop_tokens();
  ASSERT_EQ(stops.size(), 2);
  EXPECT_EQ(Json::parse(read_bytes(folder.path("step-00000004/generation_config.json")))["eos_token_id"], Json(stops));
  EXPECT_EQ(Json::parse(read_bytes(folder.path("step-00000004/config.json")))["eos_token_id"], stops[0]);
  succeed("lockstep generate step-00000004 --chat --prompt hi --tokens 2");
}

TEST_F(FineTune, AdaptersOnDrawnWeightsResumeAndMerge) {
  succeed(kTrain + "lora.rank=2 run.dir=unbroken && " + kTrain + "lora.rank=2 run.exit_interval=3 && " + kTrain +
          "lora.rank=2");
  EXPECT_EQ(tensors("run"), tensors("unbroken"));
  expect_refusal("lockstep export run --output adapter", "use --merge-lora");
  EXPECT_NEAR(valid_loss("run.dir=new model.init_from=run"), valid_loss("lora.rank=2"), 1e-5);
}

TEST_F(FineTune, ACheckpointCarriesItsTokenizer) {
  const std::string keys = "data.tokenizer=words ";
  succeed("cp -r '" + fixture_path("tokenizers/qwen2") + "' words && lockstep prepare text.txt --output bytes");
  succeed(kTrain + keys + "run.exit_interval=2 && mv words gone && " + kTrain + keys);
  succeed(
      "lockstep generate run --prompt 'the quick' && lockstep export run --output hf && cmp hf/tokenizer.json "
      "gone/tokenizer.json");
  expect_refusal(kTrain + "run.dir=new model.init_from=hf data.train=bytes",
                 "whose tokenizer bytes gives other ids than the model's");
}

TEST_F(FineTune, AfterAReweightingEachSourceGoesOnFromItsOwnPosition) {
  succeed("tr a-z A-Z < text.txt > upper.txt; rev text.txt > mirror.txt");
  const auto blend = [](int text, int upper) {
    return fmt::format("'data.train=[{{path: text.txt, weight: {}}}, {{path: upper.txt, weight: {}}}]' data.split=9,1 ",
                       text, upper);
  };
  EXPECT_EQ(samples(blend(3, 1), 1, 2), "t0 t1 u0 t2 t3 t4 u1 t5 ");
  EXPECT_TRUE(contains(succeed(kTrain + blend(3, 1) + "run.exit_interval=2").out, "upper.txt (25% of the samples)"));
  EXPECT_EQ(samples(blend(1, 1), 2, 4), "t3 t4 u1 t5 t6 u2 t7 u3 t8 u4 t9 u5 ");
  succeed("mpirun -np 2 " + kTrain + blend(1, 1));
  const Json last = metrics().back();
  EXPECT_DOUBLE_EQ(last["epochs/text.txt"].get<double>() / last["epochs/upper.txt"].get<double>(), 10.0 / 6);
  EXPECT_DOUBLE_EQ(2 * last["valid_loss"].get<double>(),
                   last["valid_loss/text.txt"].get<double>() + last["valid_loss/upper.txt"].get<double>());
  EXPECT_NE(last["valid_loss/text.txt"], last["valid_loss/upper.txt"]);

  // One that is dropped, and comes back.
  succeed(kTrain + "data.split=9,1 training.train_iters=5");
  EXPECT_EQ(samples(blend(1, 1), 6, 6), "t14 u6 t15 u7 ");
  expect_refusal(kTrain + "data.split=9,1 training.train_iters=6 'data.train=[mirror.txt, upper.txt]'",
                 "accept_new_data");
  expect_refusal(kTrain + "run.dir=new 'data.train=[text.txt, ./text.txt]'", "the same tokens twice");
  expect_refusal(kTrain + "run.dir=new 'data.train=[upper.txt, {path: text.txt, weight: 1}]'",
                 "only some datasets a weight");
  expect_refusal(kTrain + "run.dir=new 'data.train=[{path: text.txt, wieght: 1}]'", "{path: text.txt, wieght: 1}");
}

TEST_F(FineTune, InspectShowsPackedExamplesWithTheirTargets) {
  folder.write("sft.jsonl", R"({"prompt": "1+1=", "completion": "2"}
{"prompt": "Say hi: ", "completion": "hi"}
{"prompt": "This one is far too long", "completion": "to fit"}
)");
  const Outcome shown = succeed("lockstep inspect a.yaml --step 1 data.train=sft.jsonl training.global_batch_size=1");
  EXPECT_TRUE(contains(shown.out, "tokens 0-9, positions 0-9, attending from token 0:\n    Say hi: ⟦hi<"));
  EXPECT_TRUE(contains(shown.out, "tokens 10-14, positions 0-4, attending from token 10:\n    1+1=⟦2<"));
  EXPECT_TRUE(contains(shown.err, "leaves out 1 example of sft.jsonl"));
  expect_refusal("(cat sft.jsonl; echo '{oops') > bad.jsonl; " + kTrain + "data.train=bad.jsonl", "bad.jsonl:4");
  EXPECT_TRUE(contains(succeed(kTrain + "run.dir=new data.train=bad.jsonl data.skip_bad_records=true").err,
                       "skipped 1 bad record"));
  expect_refusal(kTrain + "data.train=sft.jsonl training.seq_length_warmup=8,8,2", "would cut the examples");
  expect_refusal(kTrain + "data.train=sft.jsonl data.seq_length=4", "the longest needs 30");
}

}  // namespace
}  // namespace lockstep::test
