"""Every monitor against PyTorch, on the weights that the run itself had at that step."""

import csv
import json

import peft
import pytest
import torch
from peers import Run, load, lockstep, loss_of, small_model

GRID = (8, ["parallel.tensor=2", "parallel.pipeline=2", "parallel.zero_stage=3"])
MONITORS = [
    "monitoring.norms=all",
    "monitoring.drift=weight",
    "monitoring.fingerprint_interval=2",
    "training.train_iters=3",
]


def plain(name):
    return name.removeprefix("base_model.model.").replace(".base_layer", "").replace(".default", "")


def ratios(letter, change, count=None):
    values = torch.linalg.svdvals(change)[:count]
    return {f"{letter}_top_{top}_ratio": values[:top].sum() / values.sum() for top in (1, 4)}


def drift_of(module, first):
    if not hasattr(module, "lora_A"):
        w, change = module.weight, module.weight - first.weight
        return {"W_norm": w.norm(), "W_grad_norm": w.grad.norm(), "W_diff_norm": change.norm(), **ratios("W", change)}
    (a, b), (a0, b0) = ((side.lora_A.default.weight, side.lora_B.default.weight) for side in (module, first))
    change = b @ a - b0 @ a0
    values = {"BA_diff_norm": change.norm(), "scaled_BA_diff_norm": change.norm() * 12 / 6, **ratios("BA", change, 6)}
    for letter, now, before in (("A", a, a0), ("B", b, b0)):
        values |= {f"{letter}_norm": now.norm(), f"{letter}_grad_norm": now.grad.norm()}
        values[f"{letter}_diff_norm"] = (now - before).norm()
    return values


def statistics(model, first, samples, has_adapters):
    modules = {
        name: module
        for name, module in model.named_modules()
        if (hasattr(module, "lora_A") if has_adapters else hasattr(module, "weight") and module.weight.dim() == 2)
    }
    if model.config.tie_word_embeddings:
        modules.pop("lm_head", None)
    seen = {}

    def watch(name):
        def hook(_, inputs, output):
            for end, values in (("input", inputs[0]), ("output", output)):
                if values.is_floating_point():
                    seen.setdefault(f"{plain(name)}/{end}", []).append(values.flatten())

        return hook

    for name, module in modules.items():
        module.register_forward_hook(watch(name))
    loss_of(model, samples).backward()

    values = {"total_param_l1_norm": 0, "total_grad_l1_norm": 0}
    for name, weight in model.named_parameters():
        for suffix, total, tensor in (("", "param", weight), ("_grad", "grad", weight.grad)):
            if tensor is not None:
                values[f"stats/{plain(name)}{suffix}_max"] = tensor.abs().max()
                values[f"stats/{plain(name)}{suffix}_mean"] = tensor.abs().mean()
                values[f"total_{total}_l1_norm"] += tensor.abs().sum()
    for name, parts in seen.items():
        values |= {f"{name}_mean": torch.cat(parts).mean(), f"{name}_std": torch.cat(parts).std()}
    for name, module in modules.items():
        values |= {f"{key}/{plain(name)}": value for key, value in drift_of(module, first.get_submodule(name)).items()}
    return {key: value.item() for key, value in values.items()}


@pytest.mark.parametrize("layout", [(1, []), GRID], ids=["one_rank", "grid"])
@pytest.mark.parametrize("adapters", [[], ["lora.rank=6", "lora.alpha=12"]], ids=["full", "lora"])
@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
def test_every_statistic_is_pytorchs(family, adapters, layout, tmp_path):
    base = small_model(family, tmp_path / "model")
    run = Run(tmp_path, base, 3e-3, *adapters, *MONITORS, "checkpoint.save_interval=1", "training.global_batch_size=4")
    line = run.train(layout)[2]

    def model_of(checkpoint, name):
        lockstep("export", checkpoint, "--output", tmp_path / name)
        if not adapters:
            return load(tmp_path / name).double()
        return peft.PeftModel.from_pretrained(load(base), tmp_path / name, is_trainable=True).double().eval()

    lockstep("train", run.config, *adapters, "optimizer.lr=0", "training.train_iters=1", "run.dir=start", cwd=tmp_path)
    first, model = model_of(tmp_path / "start", "first"), model_of(tmp_path / "run/checkpoints/step-00000002", "second")
    expected = statistics(model, first, run.samples(3), bool(adapters))
    ours = {key: value for key, value in line.items() if "/" in key or key.startswith("total_")}
    assert {key for key in ours if not key.startswith(("time/", "memory/"))} == set(expected)
    for key, value in expected.items():
        # A signed mean may cancel to nothing, so its error is measured against the scatter.
        floor = 1e-2 * expected[key[:-4] + "std"] if key.endswith("put_mean") else 0
        assert abs(ours[key] - value) <= (1e-4 if "_ratio/" in key else 1e-5) * max(abs(value), floor), key


def test_fingerprints_are_those_of_each_ranks_shards(tmp_path):
    run = Run(tmp_path, small_model("llama2", tmp_path / "model"), 3e-3, *MONITORS, "training.train_iters=2")
    run.train((2, ["parallel.tensor=2", "run.precision=bf16"]))
    weights = dict(load(run.export("exported")).named_parameters())
    folder = tmp_path / "run/fingerprints"
    table = list(csv.DictReader((folder / "step-00000002-min-max-norm.tsv").open(), delimiter="\t"))
    for rank in range(2):
        rows = list(csv.DictReader((folder / f"step-00000002-updated-pp0-tp{rank}-dp0.tsv").open(), delimiter="\t"))
        own = [row for row in table if row["rank"] == str(rank)]
        assert len(rows) == 2 * len(own) == 2 * len(weights)
        for row in rows + own:
            whole = weights[row["name"]].detach()
            if whole.shape[0] == 261:  # padded to 512
                shard = whole.split(256)[rank]
            elif whole.dim() == 2:
                shard = whole.chunk(2, dim=int(row["name"].split(".")[-2] in ("o_proj", "down_proj")))[rank]
            else:
                shard = whole
            shard = (shard.bfloat16() if row.get("copy") == "working" else shard).double()
            assert (float(row["min"]), float(row["max"])) == (shard.min(), shard.max())
            assert float(row["norm"]) == pytest.approx(shard.norm().item(), rel=1e-5)
            if "mean" in row:
                assert float(row["mean"]) == pytest.approx(shard.mean().item(), rel=1e-5)
                assert json.loads(row["shape"]) == list(shard.shape)
            else:
                assert row["tensor_parallel"] == str(whole.dim() == 2).lower()
