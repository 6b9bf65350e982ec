"""What the tests of models share: running the program, and doing the same in PyTorch."""

import json
import os
import re
import subprocess
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

LOCKSTEP = Path(os.environ["LOCKSTEP"]).resolve()
ROOT = Path(__file__).parents[2]
GPT2, SMOLLM2, PYTHIA = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-14m"
SMOLLM3, OLMO2 = "HuggingFaceTB/SmolLM3-3B", "allenai/OLMo-2-0425-1B-Instruct"  # only their tokenizers are used
ONE_RANK, GRID = (1, []), (4, ["parallel.tensor=2", "parallel.pipeline=2"])
SHAPE = {
    "vocab_size": 261,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "bos_token_id": 256,
    "eos_token_id": 256,
}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 128}
DEEP = {**SHAPE, "num_hidden_layers": 3}
NEOX = {key: value for key, value in SHAPE.items() if key != "num_key_value_heads"}
WINDOWS = ["sliding_attention", "full_attention", "sliding_attention"]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 100}
SMALL = {
    "gpt2": transformers.GPT2Config(
        vocab_size=261, n_embd=32, n_layer=2, n_head=4, n_inner=48, n_positions=30, bos_token_id=256, eos_token_id=256
    ),
    "llama2": transformers.LlamaConfig(**{**SHAPE, "num_key_value_heads": 4}, pad_token_id=ord("e")),
    "llama3": transformers.LlamaConfig(
        **SHAPE, tie_word_embeddings=True, rope_parameters={"rope_type": "llama3", "rope_theta": 500.0, **LLAMA3}
    ),
    "llama_biases": transformers.LlamaConfig(
        **SHAPE, attention_bias=True, rope_parameters={"rope_type": "linear", "rope_theta": 100.0, "factor": 2.0}
    ),
    "mistral": transformers.MistralConfig(**SHAPE, sliding_window=5, head_dim=12),
    "qwen2": transformers.Qwen2Config(**SHAPE, tie_word_embeddings=True),
    "qwen3": transformers.Qwen3Config(**{**SHAPE, "num_key_value_heads": 1}, head_dim=16),
    "arcee": transformers.ArceeConfig(**SHAPE, mlp_bias=True),
    "granite": transformers.GraniteConfig(
        **SHAPE,
        tie_word_embeddings=True,
        embedding_multiplier=3.0,
        residual_multiplier=0.22,
        attention_multiplier=0.125,
        logits_scaling=4.0,
    ),
    "qwen2_yarn": transformers.Qwen2Config(
        **DEEP,
        use_sliding_window=True,
        sliding_window=5,
        max_window_layers=1,
        max_position_embeddings=400,
        rope_parameters={**YARN, "rope_theta": 300.0, "beta_fast": 9.0, "beta_slow": 0.5, "truncate": False},
    ),
    "gemma2": transformers.Gemma2Config(
        **DEEP,
        head_dim=12,
        sliding_window=5,
        query_pre_attn_scalar=7,
        attn_logit_softcapping=1.5,
        final_logit_softcapping=2.5,
        pad_token_id=ord("e"),
    ),
    "gemma3": transformers.Gemma3TextConfig(
        **{**DEEP, "num_key_value_heads": 1},
        head_dim=16,
        sliding_window=5,
        query_pre_attn_scalar=20,
        layer_types=WINDOWS,
        rope_parameters={
            "full_attention": {"rope_type": "linear", "rope_theta": 900.0, "factor": 4.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
        },
    ),
    "phi3": transformers.Phi3Config(**SHAPE, sliding_window=5, pad_token_id=256),
    "phi3_longrope": transformers.Phi3Config(
        **SHAPE,
        pad_token_id=256,
        tie_word_embeddings=True,
        max_position_embeddings=64,
        original_max_position_embeddings=16,
        rope_parameters={
            "rope_type": "longrope",
            "rope_theta": 200.0,
            "partial_rotary_factor": 0.75,
            "short_factor": [1.0, 1.2, 1.5],
            "long_factor": [1.1, 2.5, 6.0],
        },
    ),
    "gpt_neox": transformers.GPTNeoXConfig(**NEOX, rotary_pct=0.5, rotary_emb_base=70, layer_norm_eps=1e-3),
    "gpt_neox_serial": transformers.GPTNeoXConfig(**NEOX, use_parallel_residual=False, attention_bias=False),
    "olmo2": transformers.Olmo2Config(**SHAPE, rms_norm_eps=1e-3),
    "olmo3": transformers.Olmo3Config(
        **{**DEEP, "num_key_value_heads": 1},
        sliding_window=5,
        layer_types=WINDOWS,
        max_position_embeddings=400,
        rope_scaling={**YARN, "attention_factor": 1.3},
    ),
    "smollm3": transformers.SmolLM3Config(
        **DEEP, pad_token_id=256, no_rope_layer_interval=2, use_sliding_window=True, sliding_window=5
    ),
}


def download(name, weights=True):
    try:
        return huggingface_hub.snapshot_download(
            name, allow_patterns=["*.json", "*.jinja", "merges.txt", *["model*.safetensors"] * weights]
        )
    except huggingface_hub.errors.HfHubHTTPError:
        if name == GPT2:
            raise
        pytest.skip(f"{name} cannot be downloaded")


def small_model(family, folder, dtype=torch.float32, **saving):
    """With weights so large that every term matters, gains and biases included."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(SMALL[family])
    with torch.no_grad():
        for name, weight in model.named_parameters():
            is_a_gain = re.search(r"(norm|ln_.)\.weight", name) and not family.startswith("gemma")  # whose is 1 + w
            weight.normal_(1 if is_a_gain else 0, 0.2)
    model.to(dtype).save_pretrained(folder, **saving)
    return folder


def lockstep(*arguments, ranks=1, cwd=None, status=0):
    launcher = ["mpirun", "-np", str(ranks)] if ranks > 1 else []
    done = subprocess.run([*launcher, LOCKSTEP, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == status, done.stderr
    return done.stdout if status == 0 else done.stderr


class Run:
    """A config in a folder: ten steps in fp32, on text that stays the same."""

    def __init__(self, folder, model, lr, *overrides, length=24):
        self.folder, self.lr, self.config = folder, lr, folder / "run.yaml"
        (folder / "text.txt").write_text(
            "".join(f"Step {n} of the run takes {n * n % 89} ms, they say.\n" for n in range(99))
        )
        config = {
            "run": {"dir": str(folder / "run"), "precision": "fp32", "device": "cpu"},
            "model": {"init_from": str(model)},
            "data": {"train": str(folder / "text.txt"), "seq_length": length},
            "training": {"train_iters": 10, "global_batch_size": 2},
            "optimizer": {"lr": lr, "lr_decay_style": "constant"},
            "monitoring": {"log_interval": 1, "peak_tflops": 1},
        }
        self.config.write_text(json.dumps(config))
        self.overrides = list(overrides)

    def train(self, layout=ONE_RANK, name="run"):
        ranks, keys = layout
        lockstep("train", self.config, *self.overrides, *keys, f"run.dir={self.folder / name}", ranks=ranks)
        return [json.loads(line) for line in (self.folder / name / "metrics.jsonl").read_text().splitlines()]

    def samples(self, step):
        return json.loads(lockstep("inspect", self.config, *self.overrides, "--step", step, "--json"))["samples"]

    def logits(self, ids):
        output = self.folder / "logits.bin"
        command = [LOCKSTEP.parent / "print_logits", output, " ".join(map(str, ids)), self.config, *self.overrides]
        subprocess.run(command, check=True)
        return torch.from_numpy(np.fromfile(output, dtype=np.float32)).view(len(ids), -1)

    def export(self, name, *flags):
        lockstep("export", self.folder / "run", "--output", self.folder / name, *flags)
        return self.folder / name


def load(folder):
    """Without dropout, and with nothing missing or left over."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"] and not report["mismatched_keys"]
    assert all(
        name.endswith((".attn.bias", "attention.bias", "masked_bias", "inv_freq")) for name in report["unexpected_keys"]
    )
    return model.eval()


def loss_of(model, samples):
    """Each example of a packed sample runs alone, as a sequence of its own."""
    total, targets = 0, 0
    for sample in samples:
        starts = [place for place, position in enumerate(sample["positions"]) if position == 0]
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            labels = torch.tensor(sample["labels"][start:end])
            logits = model(torch.tensor([sample["tokens"][start:end]])).logits[0]
            total = total + torch.nn.functional.cross_entropy(logits, labels, ignore_index=-1, reduction="sum")
            targets += (labels >= 0).sum()
    return total / targets


def optimizer_for(model, lr):
    trained = [p for p in model.parameters() if p.requires_grad]
    vectors = {p for name, p in model.named_parameters() if p.dim() == 1 or name.endswith("_bias")}
    groups = [
        {"params": [p for p in trained if (p in vectors) == kind], "weight_decay": 0.01 * (not kind)}
        for kind in (True, False)
    ]
    return torch.optim.AdamW([group for group in groups if group["params"]], lr=lr)


def train_in_pytorch(model, run):
    optimizer = optimizer_for(model, run.lr)
    lines = []
    for step in range(1, 11):
        optimizer.zero_grad()
        loss = loss_of(model, run.samples(step))
        loss.backward()
        lines.append({"loss": loss.item(), "grad_norm": torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item()})
        optimizer.step()
    return lines


def assert_follows(ours, theirs):
    assert [line["step"] for line in ours] == list(range(1, len(theirs) + 1))
    np.testing.assert_allclose([line["loss"] for line in ours], [line["loss"] for line in theirs], rtol=0, atol=1e-4)
    np.testing.assert_allclose(ours[0]["grad_norm"], theirs[0]["grad_norm"], rtol=1e-4)


def assert_same_logits(model, run, ids, within=1e-5):
    with torch.no_grad():
        theirs = model(torch.tensor([ids])).logits[0]
        if "longrope" in str(model.config):  # the frequencies go by the length of the text so far
            theirs = torch.stack([model(torch.tensor([ids[:end]])).logits[0, -1] for end in range(1, len(ids) + 1)])
    assert (run.logits(ids) - theirs).norm() <= within * theirs.norm()
