#!/usr/bin/env python3
"""Run `lockstep bench` and PyTorch in turn, and print a Markdown table of their medians and ratios.

    tools/bench/compare.py [--workloads tiny ...] [--dtypes fp32 bf16] [--rounds 3] [--steps 3] [--lora 16]

Run it with a Python that has torch and transformers, on a machine that is doing nothing else.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
WORKLOADS = ["tiny", "gpt2-124m", "llama-135m", "llama-long"]
Result = dict[str, Any]


def measure(command: list[str]) -> Result:
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{process.stderr}")
    result: Result = json.loads(process.stdout.splitlines()[-1])
    return result


def median(results: list[Result], key: str) -> float:
    return float(statistics.median(result[key] for result in results))


def compare(workload: str, dtype: str, args: argparse.Namespace) -> str:
    steps = args.steps * (20 if workload == "tiny" else 1)
    ours_command = [args.program, "bench", workload, "--json", "run.device=cpu", f"run.precision={dtype}"]
    peer_command = [sys.executable, str(HERE / "torch_step.py"), workload, f"--dtype={dtype}", f"--steps={steps}"]
    peer_command += ["--compile"] if args.compile else [f"--patience={args.patience}"]
    if args.lora:
        ours_command += [f"lora.rank={args.lora}", f"lora.alpha={2 * args.lora}"]
        peer_command += [f"--lora={args.lora}"]
    ours, peer = [], []
    for _ in range(args.rounds):
        ours.append(measure([*ours_command, f"training.train_iters={steps}"]))
        peer.append(measure(peer_command))

    ratios = [a["tokens_per_sec"] / b["tokens_per_sec"] for a, b in zip(ours, peer, strict=True)]
    below, above = ("< ", "> ") if any(result["gave_up"] for result in peer) else ("", "")
    cells = [
        f"`{workload}`",
        dtype,
        f"{median(ours, 'tokens_per_sec'):,.0f}",
        f"{below}{median(peer, 'tokens_per_sec'):,.0f}",
        f"{above}{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{median(ours, 'mfu'):.0%}",
        f"{median(ours, 'peak_rss_mb'):,.0f}",
        f"{above}{median(peer, 'peak_rss_mb'):,.0f}",
    ]
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--dtypes", nargs="+", choices=["fp32", "bf16"], default=["fp32", "bf16"])
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side")
    parser.add_argument("--steps", type=int, default=3, help="timed steps in a run; 20 times as many for tiny")
    parser.add_argument("--patience", type=float, default=60, help="seconds to wait for one of PyTorch's eager steps")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--lora", type=int, default=0, help="train adapters of this rank; the peer is then peft")
    parser.add_argument("--program", default=str(HERE.parents[1] / "build" / "lockstep"))
    args = parser.parse_args()

    print("| workload | precision | tokens/s | PyTorch's | ratio (range) | MFU | peak RSS, MiB | PyTorch's |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    for dtype in args.dtypes:
        for workload in args.workloads:
            print(compare(workload, dtype, args), flush=True)


if __name__ == "__main__":
    main()
