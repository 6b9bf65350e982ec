"""Mixtures of experts, against transformers and peft."""

import json
import re

import peft
import pytest
import safetensors.torch
import torch
import transformers
from peers import SHAPE, Run, assert_follows, assert_same_logits, load, lockstep, loss_of, train_in_pytorch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

IDS = [(7 * i * i + 3) % 256 for i in range(20)]
GRID = (4, ["parallel.tensor=2", "parallel.pipeline=2", "parallel.expert=2"])
NO_BALANCE = "model.moe_aux_loss_coeff=0"  # as in transformers, unless it is asked for
YARN = {"rope_type": "yarn", "rope_theta": 300.0, "factor": 4.0, "original_max_position_embeddings": 100}
QWEN = {**SHAPE, "num_hidden_layers": 3, "num_experts": 6, "moe_intermediate_size": 20, "num_experts_per_tok": 3}
DEEPSEEK = {
    **SHAPE,
    "num_hidden_layers": 3,
    "num_key_value_heads": 4,
    "first_k_dense_replace": 1,
    "n_routed_experts": 12,
    "moe_intermediate_size": 20,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "kv_lora_rank": 14,
    "qk_nope_head_dim": 8,
    "qk_rope_head_dim": 6,
    "v_head_dim": 10,
    "max_position_embeddings": 400,
}
MIXTURES = {
    "mixtral": transformers.MixtralConfig(**SHAPE, num_local_experts=4, sliding_window=5, router_aux_loss_coef=0.3),
    "qwen2_moe": transformers.Qwen2MoeConfig(
        **QWEN, shared_expert_intermediate_size=28, mlp_only_layers=[1], use_sliding_window=True, sliding_window=5
    ),
    "qwen3_moe": transformers.Qwen3MoeConfig(**QWEN, head_dim=12, norm_topk_prob=True, decoder_sparse_step=2),
    "olmoe": transformers.OlmoeConfig(**SHAPE, num_experts=6, num_experts_per_tok=2),
    "granitemoe": transformers.GraniteMoeConfig(
        **SHAPE,
        num_local_experts=4,
        tie_word_embeddings=True,
        embedding_multiplier=3.0,
        residual_multiplier=0.4,
        attention_multiplier=0.125,
        logits_scaling=2.0,
    ),
    "gpt_oss": transformers.GptOssConfig(
        **{**SHAPE, "intermediate_size": 64}, num_local_experts=6, num_experts_per_tok=3, head_dim=12, sliding_window=5
    ),
    "deepseek_v3": transformers.DeepseekV3Config(
        **DEEPSEEK,
        q_lora_rank=18,
        n_shared_experts=2,
        attention_bias=True,
        rope_parameters={**YARN, "mscale": 0.8, "mscale_all_dim": 1.3},
    ),
    "deepseek_v3_direct": transformers.DeepseekV3Config(
        **DEEPSEEK, q_lora_rank=None, rope_interleave=False, norm_topk_prob=False
    ),
}
FAMILIES = [family for family in MIXTURES if family != "deepseek_v3_direct"]


def small_mixture(family, folder, config=None, **saving):
    """With weights so large that every term matters, gpt-oss's clamps and DeepSeek's bias included."""
    torch.manual_seed(1 if family == "deepseek_v3" else 0)  # one that gives no tie
    model = transformers.AutoModelForCausalLM.from_config(config or MIXTURES[family])
    with torch.no_grad():
        for name, weight in model.state_dict().items():
            weight.normal_(1 if "norm" in name else 0, 4 if name.endswith("gate_up_proj_bias") else 0.2)
    model.save_pretrained(folder, **saving)
    return folder


class WithoutTies(torch.overrides.TorchFunctionMode):
    """Fails if rounding could flip a choice: PyTorch has no rule for ties, so the fixture must have none."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (torch.topk, torch.Tensor.topk):
            last, next_best = args[0].detach().topk(result[0].shape[-1] + 1).values[..., -2:].unbind(-1)
            assert (last - next_best).min() > 1e-5, "give the fixture another seed"
        return result


def in_float64(folder):
    model = load(folder).double()
    model.set_experts_implementation("eager")
    return model


def gradients_of_a_step(run):
    """Without clipping, Adam's first moment after one step is a tenth of the raw gradient."""
    keys = ["training.train_iters=1", "optimizer.clip_grad=0", "run.dir=step"]
    lockstep("train", run.config, *run.overrides, *keys, cwd=run.folder)
    moments = safetensors.torch.load_file(run.folder / "step/checkpoints/step-00000001/exp_avg-00000.safetensors")
    line = json.loads((run.folder / "step/metrics.jsonl").read_text())
    return {name: 10 * moment.double() for name, moment in moments.items()}, line


def as_ours(model, name, tensor):
    """A parameter of transformers' model under Lockstep's name, and in its layout."""
    name = (
        name.replace("block_sparse_moe", "mlp").replace("router", "gate").replace("shared_expert.", "shared_experts.")
    )
    if ".experts." not in name:
        return name, tensor
    if model.config.model_type == "gpt_oss":
        tensor = tensor.transpose(1, -1)
        if "gate_up" in name:
            tensor = torch.cat([tensor[:, 0::2], tensor[:, 1::2]], dim=1)
    return name.replace("_bias", ".bias") if name.endswith("_bias") else name + ".weight", tensor.flatten(0, 1)


def assert_same_gradients(ours, model):
    theirs = dict(as_ours(model, name, weight.grad) for name, weight in model.named_parameters())
    assert ours.keys() == theirs.keys()
    floor = torch.cat([gradient.flatten() for gradient in theirs.values()]).norm() / 100
    for name, gradient in theirs.items():
        assert (ours[name] - gradient).norm() <= 1e-5 * max(gradient.norm(), floor), name


@pytest.mark.parametrize("layout", [(1, []), GRID], ids=["one_rank", "grid"])
def test_routers_and_experts_drift_as_in_pytorch(layout, folder):
    first = small_mixture("olmoe", folder / "model")
    keys = ["monitoring.drift=mlp.gate,experts", "training.train_iters=3", "checkpoint.save_interval=1"]
    run = Run(folder, first, 1e-3, NO_BALANCE, *keys)
    line = run.train(layout)[2]
    lockstep("export", folder / "run/checkpoints/step-00000002", "--output", folder / "second")
    model, before = in_float64(folder / "second"), dict(in_float64(first).named_parameters())
    inputs = []
    router = model.get_submodule("model.layers.1.mlp.gate")
    router.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0].flatten(0, -2)))
    loss_of(model, run.samples(3)).backward()

    for module in ("gate.weight", "experts.gate_up_proj", "experts.down_proj"):
        name = f"model.layers.1.mlp.{module}"
        weight, ours = model.get_parameter(name), name.removesuffix(".weight")
        change = weight - before[name]
        values = torch.linalg.svdvals(change)  # a row for each expert
        for metric, value in {"W": weight, "W_grad": weight.grad, "W_diff": change}.items():
            assert line[f"{metric}_norm/{ours}"] == pytest.approx(value.norm().item(), rel=1e-5)
        for top in (1, 4):
            share = values[..., :top].sum() / values.sum()
            assert line[f"W_top_{top}_ratio/{ours}"] == pytest.approx(share.item(), rel=1e-4)
    for end, values in {"input": torch.cat(inputs), "output": torch.cat(inputs) @ router.weight.T}.items():
        assert line[f"model.layers.1.mlp.gate/{end}_std"] == pytest.approx(values.std().item(), rel=1e-5)


@pytest.mark.parametrize("family", MIXTURES)
def test_a_small_mixture_trains_as_in_pytorch_and_goes_back(family, folder):
    model = small_mixture(family, folder / "model")
    run = Run(folder, model, 1e-3, NO_BALANCE)
    assert_same_logits(load(model), run, IDS)

    exact = in_float64(model)
    loss = loss_of(exact, run.samples(1))
    loss.backward()
    gradients, line = gradients_of_a_step(run)
    assert line["loss"] == pytest.approx(loss.item(), rel=1e-6)
    assert_same_gradients(gradients, exact)

    with WithoutTies():
        theirs = train_in_pytorch(load(model), run)
    assert_follows(run.train(), theirs)
    assert_follows(run.train(GRID, "grid"), theirs)

    exported = run.export("exported", "--shard-gb", "3e-5")
    assert type(load(exported)) is type(load(model))
    assert_same_logits(load(exported), run, IDS)
    written = json.loads((exported / "model.safetensors.index.json").read_text())["weight_map"]
    assert written.keys() == safetensors.torch.load_file(model / "model.safetensors").keys()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_fused_layout_on_disk_gives_the_same_model(family, folder):
    model = small_mixture(family, folder / "model", save_original_format=False)
    assert_same_logits(load(small_mixture(family, folder / "usual")), Run(folder, model, 0), IDS)


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss", "deepseek_v3"])
def test_the_extra_losses_are_those_of_a_restatement(family, folder):
    model = small_mixture(family, folder / "model")
    # Mixtral's own coefficient of 0.3 counts for 2 chosen experts, and is spread over 2 layers.
    run = Run(
        folder, model, 1e-3, "model.moe_z_loss_coeff=0.02", *["model.moe_aux_loss_coeff=0.3"] * (family != "mixtral")
    )
    exact, balance, z = in_float64(model), [], []

    def add_terms(router, inputs):
        """Each call has one sample, in one layer."""
        logits = torch.nn.functional.linear(inputs[0].flatten(0, -2), router.weight, getattr(router, "bias", None))
        scores = logits.sigmoid() if family == "deepseek_v3" else logits.softmax(-1)
        shares = scores / scores.sum(-1, keepdim=True)
        chosen = shares.topk(exact.config.num_experts_per_tok).indices
        counts = torch.bincount(chosen.flatten(), minlength=shares.shape[1])
        balance.append(shares.shape[1] * (counts.double() / chosen.numel() * shares.mean(0)).sum())
        z.append(logits.logsumexp(-1).square().mean())

    for name, module in exact.named_modules():
        if re.search(r"mlp\.(gate|router)$", name):
            module.register_forward_pre_hook(add_terms)
    samples = run.samples(1)
    loss = loss_of(exact, samples)
    (loss + (0.3 * sum(balance) + 0.02 * sum(z)) / len(samples)).backward()

    gradients, line = gradients_of_a_step(run)
    assert_same_gradients(gradients, exact)
    assert line["loss"] == pytest.approx(loss.item(), rel=1e-6)
    assert line["seq_load_balancing_loss"] == pytest.approx(sum(balance).item() / len(balance), rel=1e-6)
    assert line["z_loss"] == pytest.approx(sum(z).item() / len(z), rel=1e-6)


@pytest.mark.parametrize(
    ("family", "targets"),
    [
        ("mixtral", "all-linear,experts.gate_up_proj,experts.down_proj"),
        ("qwen2_moe", "all-linear"),
        ("qwen3_moe", "experts.down_proj"),
        ("granitemoe", "q_proj,experts.gate_up_proj"),
        ("gpt_oss", "all-linear,experts.gate_up_proj,experts.down_proj"),
        ("deepseek_v3", "all-linear"),
    ],
)
def test_adapters_train_as_in_peft_and_go_there(family, targets, folder):
    model = small_mixture(family, folder / "model")
    run = Run(folder, model, 3e-3, NO_BALANCE, "lora.rank=4", "lora.alpha=6", f"lora.targets={targets}")
    keys = ["optimizer.lr=0", "training.train_iters=1", "run.dir=start"]
    lockstep("train", run.config, *run.overrides, *keys, cwd=folder)
    lockstep("export", folder / "start", "--output", folder / "initial")
    peer = peft.PeftModel.from_pretrained(load(model), folder / "initial", is_trainable=True).eval()
    theirs = train_in_pytorch(peer, run)
    assert_follows(run.train(), theirs)
    assert_follows(run.train(GRID, "grid"), theirs)
    assert_same_logits(peft.PeftModel.from_pretrained(load(model), run.export("adapter")), run, IDS)
    assert_same_logits(load(run.export("merged", "--merge-lora")), run, IDS)


def test_each_experts_adapter_drifts_by_itself(folder):
    keys = ["lora.rank=6", "lora.targets=experts.down_proj", "monitoring.drift=down_proj", "checkpoint.save_interval=1"]
    run = Run(folder, small_mixture("olmoe", folder / "model"), 3e-3, *keys, "training.train_iters=3")
    line = run.train()[2]
    saved = safetensors.torch.load_file(folder / "run/checkpoints/step-00000002/weights-00000.safetensors")
    module = "model.layers.0.mlp.experts.down_proj"
    a, b = (saved[f"{module}.lora_{letter}.weight"].double().unflatten(0, (6, -1)) for letter in "AB")
    values = torch.linalg.svdvals(b @ a)  # B began at zero
    assert line[f"BA_diff_norm/{module}"] == pytest.approx((b @ a).norm().item(), rel=1e-5)
    assert line[f"BA_top_1_ratio/{module}"] == pytest.approx((values[:, 0].sum() / values.sum()).item(), rel=1e-4)


def rewrite(folder, quantization, change):
    """Replaces each tensor of a saved model by those that `change` returns."""
    tensors = {}
    for name, tensor in safetensors.torch.load_file(folder / "model.safetensors").items():
        tensors |= change(name, tensor) or {name: tensor}
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "quantization_config": quantization}))


def test_mxfp4_is_widened_as_transformers_does(folder):
    def quantize(name, tensor):
        if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            return None
        shape = (tensor.shape[0], tensor.shape[2], tensor.shape[1] // 32)
        blocks, scales = torch.randint(256, (*shape, 16)).byte(), torch.randint(121, 125, shape).byte()
        peer.get_parameter(name).data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
        return {name + "_blocks": blocks, name + "_scales": scales}

    model = small_mixture("gpt_oss", folder / "model")
    peer = load(model)
    rewrite(model, {"quant_method": "mxfp4"}, quantize)
    run = Run(folder, model, 0)
    assert_same_logits(peer, run, IDS)
    run.train(GRID)
    assert_same_logits(load(run.export("exported")), run, IDS)


def test_fp8_blocks_are_widened_and_the_prediction_layer_is_left_out(folder):
    def quantize(name, tensor):
        if "_proj" not in name or tensor.dim() != 2:
            return None
        scales = (1 + torch.rand(-(-len(tensor) // 128), -(-tensor.shape[1] // 128))) / 400
        wide = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[: len(tensor), : tensor.shape[1]]
        codes = (tensor / wide).to(torch.float8_e4m3fn)
        widened[name] = codes.float() * wide
        return {name: codes, name + "_scale_inv": scales, "model.layers.3.eh_proj.weight": torch.ones(2, 2)}

    config = transformers.DeepseekV3Config(**{**DEEPSEEK, "intermediate_size": 300}, q_lora_rank=140)
    widened = {}
    model, plain = (small_mixture("deepseek_v3", folder / name, config) for name in ("model", "plain"))
    rewrite(model, {"quant_method": "fp8", "weight_block_size": [128, 128]}, quantize)
    safetensors.torch.save_file(
        safetensors.torch.load_file(plain / "model.safetensors") | widened,
        plain / "model.safetensors",
        {"format": "pt"},
    )
    assert_same_logits(load(plain), Run(folder, model, 0), IDS)


@pytest.mark.parametrize("family", ["llama", *FAMILIES])
def test_a_mixture_trained_from_nothing_loads(family, folder):
    keys = ["model.num_layers=2", "model.hidden_size=32", "model.num_attention_heads=4", "model.init_method_std=0.2"]
    keys += [f"model.family={family}", "model.num_experts=8", "model.moe_router_topk=2", "model.moe_ffn_hidden_size=16"]
    if family in ("qwen2_moe", "deepseek_v3"):
        keys.append("model.moe_shared_expert_intermediate_size=32")
    if family == "deepseek_v3":
        keys += ["model.moe_router_bias_update_rate=0.0013", "model.kv_lora_rank=16"]
    run = Run(folder, "unused", 1e-2, "model.init_from=null", *keys)
    run.train()
    exact = load(run.export("exported"))
    assert_same_logits(exact, run, IDS)
    narrow = load(run.export("narrow", "--dtype", "bf16")).state_dict()
    for name, tensor in exact.state_dict().items():
        assert torch.equal(narrow[name], tensor if "correction_bias" in name else tensor.bfloat16().float()), name


def test_an_upcycled_model_starts_as_its_dense_one(folder):
    torch.manual_seed(0)
    transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**SHAPE, initializer_range=0.2)).save_pretrained(
        folder / "model"
    )
    run = Run(folder, folder / "model", 1e-3, "model.num_experts=4", "model.moe_layer_freq=2")
    first = loss_of(load(folder / "model"), run.samples(1)).item()
    assert run.train(GRID)[0]["loss"] == pytest.approx(first, rel=1e-6)
    exported = load(run.export("exported"))
    assert type(exported) is transformers.Qwen3MoeForCausalLM
    assert_same_logits(exported, run, IDS)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_class_s_default_config_is_planned(family, folder):
    config = transformers.AutoConfig.for_model(family)
    (folder / "model").mkdir()
    (folder / "model/config.json").write_text(json.dumps({"model_type": family}))
    with torch.device("meta"):
        count = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    run = Run(folder, folder / "model", 0)
    plan = json.loads(lockstep("plan", run.config, "--ranks", 1, "--hardware", "h100", "--json", "run.device=null"))
    assert plan["parameters"] == count > plan["active_parameters"]
