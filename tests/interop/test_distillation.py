"""Distillation against a restatement in float64, over transformers' models."""

import numpy as np
import pytest
import torch
from peers import GRID, ONE_RANK, Run, load, lockstep, optimizer_for, small_model
from safetensors.torch import load_file

TEMPERATURE, RATIO, BETA1 = 2.0, 0.7, 0.9
KEYS = ["training.objective=distill", f"distill.temperature={TEMPERATURE}", f"distill.ratio={RATIO}"]


def losses_of(student, teacher, samples):
    tokens, labels = (torch.tensor([sample[key] for sample in samples]) for key in ("tokens", "labels"))
    logits = student(tokens).logits.flatten(0, 1)
    log_q = (logits / TEMPERATURE).log_softmax(-1)
    log_p = (teacher(tokens).logits.flatten(0, 1).detach() / TEMPERATURE).log_softmax(-1)
    targets = labels.flatten() >= 0
    kl = (log_p.exp() * (log_p - log_q)).sum(-1)[targets].mean()
    lm = torch.nn.functional.cross_entropy(logits[targets], labels.flatten()[targets])
    return {"loss": (1 - RATIO) * lm + RATIO * kl, "kl_loss": kl, "lm_loss": lm}


def start(folder, student, teacher, *keys):
    folders = small_model(student, folder / "student"), small_model(teacher, folder / "teacher")
    data = ["data.separator=\\n", "data.eod_mask_loss=true"]  # so that some tokens have no loss
    run = Run(folder, folders[0], 1e-3, *KEYS, f"distill.teacher={folders[1]}", *data, *keys)
    return run, *(load(path).double() for path in folders)


@pytest.mark.parametrize(("student", "teacher"), [("qwen2", "gemma2"), ("gemma2", "gpt2"), ("llama_biases", "granite")])
def test_ten_steps_follow_float64(student, teacher, folder):
    run, student, teacher = start(folder, student, teacher)
    optimizer = optimizer_for(student, run.lr)
    theirs = []
    for step in range(1, 11):
        optimizer.zero_grad()
        losses = losses_of(student, teacher, run.samples(step))
        losses["loss"].backward()
        losses["grad_norm"] = torch.nn.utils.clip_grad_norm_(student.parameters(), 1)
        theirs.append({name: value.item() for name, value in losses.items()})
        optimizer.step()
    for ours in run.train(), run.train(GRID, "grid"):
        for name in theirs[0]:
            np.testing.assert_allclose([line[name] for line in ours], [line[name] for line in theirs], rtol=1e-5)


@pytest.mark.parametrize("layout", [ONE_RANK, GRID])
def test_the_raw_gradients_are_float64s(layout, folder):
    """Without clipping, AdamW's first moment after one step is (1 − β1) × the gradient."""
    run, student, teacher = start(folder, "gemma2", "qwen2_yarn", "training.train_iters=1", "optimizer.clip_grad=0")
    losses_of(student, teacher, run.samples(1))["loss"].backward()
    run.train(layout)
    # A resume on one rank, of a step that is skipped, saves the same moments as whole tensors.
    lockstep("train", run.config, *run.overrides, "training.train_iters=2", "training.skip_iters=2")
    moments = load_file(folder / "run/checkpoints/step-00000002/exp_avg-00000.safetensors")
    ours = {name: value.double() / (1 - BETA1) for name, value in moments.items()}
    for name, parameter in student.named_parameters():
        error = (ours.pop(name).view_as(parameter) - parameter.grad).norm() / parameter.grad.norm()
        assert error < 1e-5, name
    assert not ours
