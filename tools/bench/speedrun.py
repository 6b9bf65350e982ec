#!/usr/bin/env python3
"""Measure the time and the tokens that it takes to reach a loss, and print Markdown tables.

    tools/bench/speedrun.py time TINY_SHAKESPEARE    # configs/speedrun.yaml against configs/shakespeare.yaml in fp32
    tools/bench/speedrun.py tokens TEXT              # Muon against AdamW, on speedrun.yaml's model

Times are those of the whole command. Run it on a machine that is doing nothing else.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from runs import HERE, PROGRAM, positive, print_header, print_row, run

CONFIGS = HERE.parents[1] / "configs"
# The rates of the layers' matrices to try. The other parameters keep the rates that speedrun.yaml gives them.
RATES = {"adamw": [0.002, 0.004, 0.008, 0.016, 0.032], "muon": [0.01, 0.02, 0.04, 0.08]}
OTHER_RATES = {"embed_tokens": 0.09, "lm_head": 0.01125, "norm": 0.018}
MUON_KEYS = ["muon_momentum", "muon_num_ns_steps", "muon_scale_mode"]


def train(args: argparse.Namespace, config: str, *keys: str) -> tuple[float, float]:
    """The last validation loss, and the seconds that the command took."""
    with tempfile.TemporaryDirectory() as folder:
        command = [args.program, "train", str(CONFIGS / config), f"run.dir={folder}", f"data.train={args.text}"]
        start = time.perf_counter()
        run([*command, "run.device=cpu", *keys])
        seconds = time.perf_counter() - start
        return json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])["valid_loss"], seconds


def compare_times(args: argparse.Namespace) -> None:
    print_header("seed", "speedrun: loss", "seconds", "shakespeare: loss", "seconds", "times sooner")
    for seed in range(1, args.seeds + 1):
        loss, seconds = train(args, "speedrun.yaml", f"run.seed={seed}")
        base_loss, base_seconds = train(args, "shakespeare.yaml", f"run.seed={seed}", "run.precision=fp32")
        ratio = base_seconds / seconds
        print_row(str(seed), f"{loss:.3f}", f"{seconds:.1f}", f"{base_loss:.3f}", f"{base_seconds:.1f}", f"{ratio:.1f}")


def finished_loss(args: argparse.Namespace, optimizer: str, steps: int, rate: float, seed: int = 0) -> float:
    """Each length has a schedule of its own, because losses cannot be compared before the rate has decayed."""
    groups = [{"match": name, "lr_scale": own / rate} for name, own in OTHER_RATES.items()]
    keys = {"type": optimizer, "lr": rate, "lr_wsd_decay_iters": steps // 2, "groups": json.dumps(groups)}
    if optimizer == "adamw":  # with its usual warm-up and first moment
        keys |= {"lr_warmup_iters": steps // 20, "adam_beta1": 0.9} | dict.fromkeys(MUON_KEYS, "null")
    overrides = [f"optimizer.{key}={value}" for key, value in keys.items()]
    return train(args, "speedrun.yaml", f"training.train_iters={steps}", f"run.seed={seed}", *overrides)[0]


def compare_tokens(args: argparse.Namespace) -> None:
    print_header("optimizer", "share of the tokens", "best rate", "validation loss, with other seeds")
    for optimizer, share in [("adamw", 1.0), ("muon", 1.0), ("muon", 0.7), ("muon", 0.5)]:
        steps = round(share * args.steps)
        rate = min((finished_loss(args, optimizer, steps, rate), rate) for rate in RATES[optimizer])[1]
        losses = [finished_loss(args, optimizer, steps, rate, seed) for seed in range(1, args.seeds + 1)]
        print_row(optimizer, f"{share:.0%}", str(rate), ", ".join(f"{loss:.3f}" for loss in losses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["time", "tokens"])
    parser.add_argument("text")
    parser.add_argument("--seeds", type=positive, default=3)
    parser.add_argument("--steps", type=positive, default=600, help="AdamW's, for `tokens`")
    parser.add_argument("--program", default=PROGRAM)
    args = parser.parse_args()
    (compare_times if args.what == "time" else compare_tokens)(args)


if __name__ == "__main__":
    main()
