"""Models in and out, against transformers and peft."""

import json

import peft
import pytest
import torch
import transformers
from peers import (
    GPT2,
    GRID,
    ONE_RANK,
    PYTHIA,
    SMALL,
    SMOLLM2,
    Run,
    assert_follows,
    assert_same_logits,
    download,
    load,
    lockstep,
    loss_of,
    small_model,
    train_in_pytorch,
)

IDS = [(7 * i * i + 3) % 256 for i in range(20)]


@pytest.mark.parametrize("family", SMALL)
def test_a_small_model_trains_as_in_pytorch_and_goes_back(family, folder):
    dtype = {"llama2": torch.float16, "qwen3": torch.bfloat16}.get(family, torch.float32)
    model = small_model(family, folder / "model", dtype, max_shard_size="20KB" if "2" in family else "1GB")
    run = Run(folder, model, 1e-3)
    assert_same_logits(load(model), run, IDS)
    theirs = train_in_pytorch(load(model), run)
    assert_follows(run.train(), theirs)
    assert_follows(run.train(GRID, "grid"), theirs)

    exported = run.export("exported", "--shard-gb", "3e-5")
    assert type(load(exported)) is type(load(model))
    assert_same_logits(load(exported), run, IDS)
    assert transformers.AutoTokenizer.from_pretrained(exported)("é a")["input_ids"] == list("é a".encode())


def test_a_config_of_version_4_gives_the_same_model(folder):
    model = small_model("llama3", folder / "model")
    peer = load(model)
    config = json.loads((model / "config.json").read_text())
    scaling = config.pop("rope_parameters")
    config.update(rope_theta=scaling.pop("rope_theta"), rope_scaling=scaling, torch_dtype=config.pop("dtype"))
    del config["head_dim"], config["mlp_bias"]
    (model / "config.json").write_text(json.dumps(config))
    assert_same_logits(peer, Run(folder, model, 0), IDS)


WINDOWS_AND_YARN = [
    *("model.sliding_window=5", "model.window_attn_skip_freq=2"),
    *("model.rope_type=yarn", "model.rope_scaling_factor=4", "model.rope_original_length=16"),
]


@pytest.mark.parametrize(
    "keys",
    [
        [],
        ["model.add_qkv_bias=true", "model.sliding_window=6"],
        *([f"model.family={family}"] for family in ("gpt2", "gemma2", "gemma3_text", "gpt_neox", "olmo3")),
        *([f"model.family={family}", *WINDOWS_AND_YARN] for family in ("gemma3_text", "olmo3")),
    ],
)
def test_a_model_trained_from_nothing_loads(keys, folder):
    shape = ["model.num_layers=2", "model.hidden_size=32", "model.num_attention_heads=4", "model.init_method_std=0.2"]
    run = Run(folder, "unused", 1e-2, "model.init_from=null", *shape, *keys)
    run.train()
    assert_same_logits(load(run.export("exported")), run, IDS)
    narrow = transformers.AutoModelForCausalLM.from_pretrained(run.export("narrow", "--dtype", "bf16"), dtype="auto")
    for rounded, exact in zip(narrow.parameters(), load(folder / "exported").parameters(), strict=True):
        assert torch.equal(rounded, exact.bfloat16())


@pytest.mark.parametrize(
    ("family", "targets", "saved"),
    [
        ("gpt2", "all-linear", "null"),
        ("gpt2", "c_attn,h.1.mlp.c_proj", "null"),
        ("llama3", "q_proj,v_proj,lm_head", "null"),
        ("qwen3", "all-linear,lm_head", "null"),
        ("gemma2", "all-linear", "null"),
        ("gemma3", "all-linear,embed_tokens", "null"),
        ("phi3_longrope", "all-linear", "embed_tokens,lm_head"),
        ("gpt_neox", "all-linear,embed_in", "embed_out"),
        ("gpt_neox_serial", "dense,embed_out", "null"),
        ("olmo2", "all-linear,embed_tokens", "lm_head,q_norm"),
        ("olmo3", "all-linear", "embed_tokens,norm"),
        ("smollm3", "all-linear", "null"),
    ],
)
def test_adapters_train_as_in_peft_and_go_there(family, targets, saved, folder):
    model = small_model(family, folder / "model")
    keys = ["lora.rank=4", "lora.alpha=6", f"lora.targets={targets}", f"lora.modules_to_save={saved}"]
    run = Run(folder, model, 3e-3, *keys)
    # A step at a rate of zero leaves the adapters as they began, which is where peft must begin too.
    lockstep(
        "train", run.config, *run.overrides, "optimizer.lr=0", "training.train_iters=1", "run.dir=start", cwd=folder
    )
    lockstep("export", folder / "start", "--output", folder / "initial")
    theirs = train_in_pytorch(
        peft.PeftModel.from_pretrained(load(model), folder / "initial", is_trainable=True).eval(), run
    )
    assert_follows(run.train(), theirs)
    assert_follows(run.train((4, [*GRID[1], "parallel.sequence_parallel=true"]), "grid"), theirs)

    assert_same_logits(peft.PeftModel.from_pretrained(load(model), run.export("adapter")), run, IDS)
    assert_same_logits(load(run.export("merged", "--merge-lora")), run, IDS)


@pytest.mark.parametrize("family", ["qwen2", "olmo2"])  # tied, and not
def test_added_tokens_go_to_peft_with_their_rows(family, folder):
    model = small_model(family, folder / "model")
    lockstep("train", Run(folder, model, 0).config, "run.dir=plain", cwd=folder)
    lockstep("export", folder / "plain", "--output", folder / "base")  # now with a tokenizer
    run = Run(folder, folder / "base", 3e-3, "lora.rank=2", "data.add_tokens=Step,of,the,run,takes,they")
    run.train()
    adapter = run.export("adapter")
    ids = transformers.AutoTokenizer.from_pretrained(adapter)("Step 1, they say")["input_ids"]
    assert ids[0] == 257 and 262 in ids
    assert_same_logits(peft.AutoPeftModelForCausalLM.from_pretrained(adapter).eval(), run, ids)
    assert_same_logits(load(run.export("merged", "--merge-lora")), run, ids)


def test_the_text_model_of_a_multimodal_gemma(folder):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    config = transformers.Gemma3Config(text_config=SMALL["gemma3"].to_dict(), vision_config=vision)
    peer = transformers.Gemma3ForConditionalGeneration(config).eval()
    peer.save_pretrained(folder / "model")
    assert_same_logits(peer, Run(folder, folder / "model", 0), IDS)


@pytest.mark.parametrize("family", ["gemma2", "gemma3", "phi3_longrope", "gpt_neox", "olmo3", "smollm3"])
def test_a_config_alone_is_planned(family, folder):
    SMALL[family].save_pretrained(folder / "model")
    plan = json.loads(lockstep("plan", Run(folder, folder / "model", 0).config, "--ranks", 1, "--json"))
    assert plan["parameters"] == transformers.AutoModelForCausalLM.from_config(SMALL[family]).num_parameters()


@pytest.mark.parametrize(
    ("name", "grid"), [(GPT2, GRID), (PYTHIA, GRID), (SMOLLM2, (6, ["parallel.tensor=3", "parallel.pipeline=2"]))]
)
def test_a_real_model_speaks_and_trains_as_in_transformers(name, grid, folder):
    peer, tokenizer = load(download(name)), transformers.AutoTokenizer.from_pretrained(name)
    prompt = "The first thing to know about parallel training is"
    greedy = peer.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=24, do_sample=False)[0]
    ours = lockstep("generate", name, "--prompt", prompt, "--tokens", 24, "--temperature", 0, "run.precision=fp32")
    assert ours == tokenizer.decode(greedy, skip_special_tokens=True, clean_up_tokenization_spaces=False) + "\n"

    run = Run(folder, name, 2e-5, length=32)
    if name == PYTHIA:  # it amplifies rounding so much that another order of sums moves its gradient by 2e-4
        run = Run(folder, name, 5e-6, "run.bitwise=true", length=32)
    first_loss = loss_of(peer, run.samples(1)).item()
    # On some processors, ten steps of GPT-2 in PyTorch's fp32 stray further than the tolerance from its own fp64.
    theirs = train_in_pytorch(peer.double(), run)
    for layout, where in ((grid, "grid"), (ONE_RANK, "run")):
        lines = run.train(layout, where)
        assert lines[0]["loss"] == pytest.approx(first_loss, abs=1e-4)
        assert_follows(lines, theirs)
    exported = run.export("exported")
    # PyTorch's own fp32 logits for Pythia are up to 8e-5 from its fp64 ones.
    assert_same_logits(load(exported), run, IDS[:6], 2e-4 if name == PYTHIA else 1e-5)
    assert transformers.AutoTokenizer.from_pretrained(exported)(prompt) == tokenizer(prompt)


def test_packed_conversations_train_as_they_would_alone(folder):
    peer, tokenizer = load(download(SMOLLM2)), transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    chats = [
        [
            {"role": "user", "content": f"What is {n} doubled?"},
            {"role": "assistant", "content": f"{2 * n}." + " Yes." * n},
        ]
        for n in range(4)
    ]
    (folder / "chats.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    run = Run(
        folder, SMOLLM2, 0, f"data.train={folder}/chats.jsonl", "training.train_iters=1", "lora.rank=2", length=110
    )

    total, targets = 0, 0
    for chat in chats:
        prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)["input_ids"]
        ids = torch.tensor(tokenizer.apply_chat_template(chat)["input_ids"][:-1])  # less the line end after the turn
        logits = peer(ids[None]).logits[0, len(prompt) - 1 : -1]
        total += torch.nn.functional.cross_entropy(logits, ids[len(prompt) :], reduction="sum").item()
        targets += len(logits)
    assert run.train()[0]["loss"] == pytest.approx(total / targets, abs=1e-4)

    inputs = tokenizer.apply_chat_template(chats[3][:1], add_generation_prompt=True, return_tensors="pt")
    answer = peer.generate(**inputs, max_new_tokens=16, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    flags = ["--chat", "--prompt", chats[3][0]["content"], "--tokens", 16, "--temperature", 0, "run.precision=fp32"]
    assert lockstep("generate", SMOLLM2, *flags) == tokenizer.decode(answer, skip_special_tokens=True) + "\n"
