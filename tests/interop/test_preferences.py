"""DPO against TRL's DPOTrainer, which is given the same records and tokenizes them itself."""

import json
import math
import re
import shutil

import datasets
import numpy as np
import peft
import pytest
import torch
import transformers
import trl
from peers import GRID, ROOT, SHAPE, Run, load, optimizer_for

METRICS = ["loss", "rewards/chosen", "rewards/rejected", "rewards/margins", "rewards/accuracies"]
METRICS += ["logits/chosen", "logits/rejected", "entropy", "mean_token_accuracy", "num_tokens"]
PAIRS, BATCH, LR = 24, 4, 3e-4


def texts(n):
    question = f"Question {n + 100}: what is {n} times {n % 7}?"
    return question, f"It is {n * (n % 7)}" + ", I think" * (n % 3) + ".", "No idea" + " at all" * (n % 5)


def message(role, content):
    return {"role": role, "content": content}


def record(shape, n):
    question, good, bad = texts(n)
    if shape == "texts":
        return {"prompt": question + "\n", "chosen": good, "rejected": bad}
    if shape == "whole texts":
        return {"chosen": f"{question} Well, {good}", "rejected": f"{question} Well, {bad}"}
    prompt = [message("user", "Hello"), message("assistant", "Hi")] * (n % 2) + [message("user", question)]
    chosen, rejected = [message("assistant", good)], [message("assistant", bad)]
    if shape == "chats":
        return {"prompt": prompt, "chosen": chosen, "rejected": rejected}
    return {"chosen": prompt + chosen, "rejected": prompt + rejected}


def make_model(family, folder):
    shutil.copytree(ROOT / "tests/fixtures/tokenizers" / family, folder)
    shutil.copy(ROOT / f"tests/fixtures/templates/{family}.jinja", folder / "chat_template.jinja")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.eos_token
    ids = {"vocab_size": len(tokenizer), "bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**{**SHAPE, **ids}, initializer_range=0.1)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return tokenizer


def train_in_trl(model, tokenizer, records, folder, **options):
    """Takes the records in their order, with Lockstep's defaults for the optimizer."""
    arguments = trl.DPOConfig(
        output_dir=folder / "trl",
        per_device_train_batch_size=BATCH,
        num_train_epochs=1,
        lr_scheduler_type="constant",
        logging_steps=1,
        train_sampling_strategy="sequential",
        bf16=False,
        use_cpu=True,
        report_to=[],
        save_strategy="no",
        **options,
    )
    trainer = trl.DPOTrainer(
        model,
        ref_model=None if isinstance(model, peft.PeftModel) else load(folder / "model"),
        args=arguments,
        train_dataset=datasets.Dataset.from_list(records),
        processing_class=tokenizer,
        optimizers=(optimizer_for(model, LR), None),
    )
    trainer.train()
    return trainer.state.log_history[:-1]


def start(folder, shape, family, *keys, length=256):
    """Returns the run, its tokenizer, and the records in the order of its ten steps."""
    tokenizer = make_model(family, folder / "model")
    records = [record(shape, n) for n in range(PAIRS)]
    (folder / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in records))
    keys = ["training.objective=dpo", f"data.train={folder}/pairs.jsonl", f"training.global_batch_size={BATCH}", *keys]
    run = Run(folder, folder / "model", LR, *keys, length=length)
    chosen = [sample for step in range(1, 11) for sample in run.samples(step) if sample["side"] == "chosen"]
    return run, tokenizer, [records[int(re.search(r"Question (\d+)", side["text"])[1]) - 100] for side in chosen]


def assert_follows_trl(ours, theirs):
    assert len(ours) == len(theirs) == 10
    for name in METRICS:
        mine, trls = ([line[name] for line in lines] for lines in (ours, theirs))
        print(f"{name}: {np.abs(np.subtract(mine, trls)).max():.1e}")
        np.testing.assert_allclose(mine, trls, rtol=0, atol=1e-4, err_msg=name)
    for name in "logps/chosen", "logps/rejected", "grad_norm":
        np.testing.assert_allclose([line[name] for line in ours], [line[name] for line in theirs], rtol=1e-4)
    assert ours[-1]["loss"] < 0.95 * ours[0]["loss"]


@pytest.mark.parametrize(
    ("shape", "family"), [("texts", "llama3"), ("whole texts", "qwen2"), ("chats", "qwen2"), ("whole chats", "llama3")]
)
def test_ten_steps_follow_trl(shape, family, folder):
    run, tokenizer, records = start(folder, shape, family)
    theirs = train_in_trl(load(folder / "model"), tokenizer, records, folder)
    for ours in run.train(), run.train(GRID, "grid"):
        assert ours[0]["loss"] == pytest.approx(math.log(2), abs=1e-9)
        assert_follows_trl(ours, theirs)


@pytest.mark.parametrize(("kind", "smoothing"), [("hinge", 0), ("ipo", 0), ("robust", 0.2)])
def test_the_other_losses_follow_trl(kind, smoothing, folder):
    keys = [f"dpo.loss_type={kind}", "dpo.beta=0.25", f"dpo.label_smoothing={smoothing}"]
    run, tokenizer, records = start(folder, "chats", "qwen2", *keys)
    options = {"loss_type": [kind], "beta": 0.25, "label_smoothing": smoothing}
    assert_follows_trl(run.train(), train_in_trl(load(folder / "model"), tokenizer, records, folder, **options))


def test_truncation_is_trls(folder):
    run, tokenizer, records = start(folder, "texts", "qwen2", "data.overlong=truncate", length=36)
    assert any(len(sample["tokens"]) == 35 for sample in run.samples(1) + run.samples(2))
    assert_follows_trl(run.train(), train_in_trl(load(folder / "model"), tokenizer, records, folder, max_length=36))


def test_lora_follows_trl_with_peft(folder):
    run, tokenizer, records = start(folder, "chats", "llama3", "lora.rank=4", "lora.alpha=32")
    # A step at a rate of 0 leaves the adapters as they were drawn.
    first = Run(folder, folder / "model", 0, *run.overrides, "training.train_iters=1", length=256)
    first.train()
    model = peft.PeftModel.from_pretrained(load(folder / "model"), first.export("adapter"), is_trainable=True)
    run = Run(folder, folder / "model", LR, *run.overrides, length=256)
    theirs = train_in_trl(model, tokenizer, records, folder)
    for ours in run.train(name="one"), run.train(GRID, "grid"):
        assert_follows_trl(ours, theirs)
