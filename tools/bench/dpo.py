#!/usr/bin/env python3
"""Times DPO in Lockstep and in TRL's DPOTrainer, in turn, on the same model and pairs. Needs trl and datasets.

The model is SmolLM2 135M, whose shape is the `llama-135m` workload's. TRL has its defaults. Each side's memory is its
process's peak RSS. Lockstep's time includes scoring the reference, which it pays for only in a run's first epoch.
"""

import argparse
import json
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

from runs import PROGRAM, in_turn, median, positive, print_header, print_row, ratio

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH = 512
WORDS = ["the", "of", "and", "to", "in", "is", "that", "for", "it", "as", "with", "on", "by", "at", "from", "not"]


def write_pairs(path: Path, count: int) -> None:
    """Each word is a token. A prompt has 128, and a completion from 192 to 383, and then EOS."""
    dice = random.Random(0)

    def words(number: int) -> str:
        return "".join(" " + word for word in dice.choices(WORDS, k=number))

    with path.open("w") as file:
        for _ in range(count):
            sides = {side: words(dice.randrange(192, LENGTH - 128)) for side in ("chosen", "rejected")}
            print(json.dumps({"prompt": words(128), **sides}), file=file)


def time_trl(folder: Path, pairs: int) -> dict[str, float]:
    import datasets
    import transformers
    import trl

    ends: list[float] = []

    class Clock(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    records = [json.loads(line) for line in (folder / "pairs.jsonl").read_text().splitlines()]
    config = trl.DPOConfig(
        output_dir=str(folder / "trl"),
        use_cpu=True,
        per_device_train_batch_size=pairs,
        num_train_epochs=1,
        save_strategy="no",
    )
    trl.DPOTrainer(MODEL, args=config, train_dataset=datasets.Dataset.from_list(records), callbacks=[Clock()]).train()
    seconds = statistics.mean(after - before for before, after in pairwise(ends))
    return {"seconds": seconds, "rss": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def time_lockstep(folder: Path, pairs: int, keys: list[str]) -> dict[str, float]:
    config = {
        "run": {"device": "cpu"},
        "model": {"init_from": MODEL},
        "data": {"train": str(folder / "pairs.jsonl"), "seq_length": LENGTH},
        "training": {"objective": "dpo", "global_batch_size": pairs, "train_epochs": 1},
        "optimizer": {"lr": 1e-6},
        "monitoring": {"log_interval": 1},
    }
    (folder / "dpo.yaml").write_text(json.dumps(config))
    with tempfile.TemporaryDirectory(dir=folder) as run:
        command = [PROGRAM, "train", str(folder / "dpo.yaml"), f"run.dir={run}", *keys]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        lines = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    step = statistics.mean(pairs / line["samples_per_sec"] for line in lines[1:])
    reference = float(re.findall(r"reference: scored at (\S+) s a batch", log)[0])
    rss = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    return {"seconds": step + reference, "step": step, "rss": rss}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=positive, default=8, help="in a step; 8 is TRL's default")
    parser.add_argument("--steps", type=positive, default=3, help="that are timed, after one that is not")
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--only", nargs=2, metavar=("SIDE", "FOLDER"), help=argparse.SUPPRESS)
    parser.add_argument("keys", nargs="*", help="for Lockstep, such as lora.rank=16; a comma separates settings")
    options = parser.parse_args()
    if options.only:
        side, folder = options.only[0], Path(options.only[1])
        result = (
            time_trl(folder, options.pairs) if side == "trl" else time_lockstep(folder, options.pairs, options.keys)
        )
        print(json.dumps(result))
        return

    with tempfile.TemporaryDirectory() as work:
        write_pairs(Path(work, "pairs.jsonl"), options.pairs * (options.steps + 1))
        one = [sys.executable, __file__, "--pairs", str(options.pairs), "--only"]
        settings = [setting.strip() for setting in " ".join(options.keys).split(",")]
        commands = {setting: [*one, "lockstep", work, *setting.split()] for setting in settings}
        results = in_turn({"TRL": [*one, "trl", work], **commands}, options.rounds)
    trl = results.pop("TRL")
    print(f"TRL takes {median(trl, 'seconds'):.2f} s a step, and {median(trl, 'rss'):,.0f} MiB\n")
    print_header("Lockstep", "s a step", "with the reference", "times as fast", "MiB", "of TRL's memory")
    for setting, ours in results.items():
        seconds = [f"{median(ours, key):.2f}" for key in ("step", "seconds")]
        memory = [f"{median(ours, 'rss'):,.0f}", ratio(ours, trl, "rss")]
        print_row(f"`{setting}`" if setting else "its defaults", *seconds, ratio(trl, ours, "seconds"), *memory)


if __name__ == "__main__":
    main()
