"""Muon, optimizer.groups and the logits' z-loss against torch.optim.Muon and AdamW."""

import numpy as np
import pytest
import torch
from peers import GRID, Run, load, small_model

STEPS, LR, DECAY, Z_LOSS = 20, 0.01, 0.1, 0.01
KEYS = [
    *("optimizer.type=muon", f"optimizer.weight_decay={DECAY}", f"training.logit_z_loss={Z_LOSS}"),
    *(f"training.train_iters={STEPS}", "optimizer.groups=[{match: embed, lr_scale: 3}, {match: k_norm, frozen: true}]"),
]


def losses_in_pytorch(folder, batches, scale_mode):
    model = load(folder)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("k_norm" not in name)
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    matrices = [parameter for name, parameter in trained.items() if "_proj" in name]
    others = [
        {"params": [parameter], "lr": LR * (3 if "embed" in name else 1), "weight_decay": DECAY * (parameter.dim() > 1)}
        for name, parameter in trained.items()
        if "_proj" not in name
    ]
    optimizers = [
        torch.optim.Muon(matrices, lr=LR, weight_decay=DECAY, adjust_lr_fn=scale_mode),
        torch.optim.AdamW(others),
    ]
    losses = []
    for tokens, labels in batches:
        model.zero_grad()
        logits = model(tokens).logits.flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, labels.flatten())
        (loss + Z_LOSS * logits.logsumexp(-1).square().mean()).backward()
        torch.nn.utils.clip_grad_norm_(trained.values(), 1)
        for optimizer in optimizers:
            optimizer.step()
        losses.append(loss.item())
    return np.array(losses)


@pytest.mark.parametrize("scale_mode", ["match_rms_adamw", "original"])
def test_twenty_steps_follow_pytorch_as_closely_as_its_rounding_allows(scale_mode, folder, monkeypatch):
    model = small_model("qwen3", folder / "model")
    run = Run(folder, model, LR, *KEYS, f"optimizer.muon_scale_mode={scale_mode}")
    batches = [
        [torch.tensor([sample[key] for sample in samples]) for key in ("tokens", "labels")]
        for samples in map(run.samples, range(1, STEPS + 1))
    ]
    stock = losses_in_pytorch(model, batches, scale_mode)
    # PyTorch always iterates in bf16. The same code in float64 shows how much of its result is that rounding.
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.double)
    precise = losses_in_pytorch(model, batches, scale_mode)
    its_rounding = np.abs(stock - precise).max()

    for lines in run.train(), run.train(GRID, "grid"):
        ours = np.array([line["loss"] for line in lines])
        print(f"from float64 {np.abs(ours - precise).max():.1e}, from stock {np.abs(ours - stock).max():.1e}")
        np.testing.assert_allclose(ours, precise, rtol=0, atol=1e-4)
        np.testing.assert_allclose(ours, stock, rtol=0, atol=its_rounding + 1e-4)
    assert precise[-1] < precise[0] - 1
