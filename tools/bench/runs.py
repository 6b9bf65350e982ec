"""What the benchmark scripts share: running commands in turn, and Markdown tables of what they print."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PROGRAM = str(HERE.parents[1] / "build" / "lockstep")
Result = dict[str, Any]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def run(command: Sequence[str], environment: Mapping[str, str] | None = None) -> str:
    if shutil.which(command[0]) is None:
        sys.exit(f"there is no program {command[0]}")
    process = subprocess.run(
        command, capture_output=True, text=True, check=False, env={**os.environ, **(environment or {})}
    )
    if process.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{process.stderr}")
    return process.stdout


def in_turn(
    commands: Mapping[str, Sequence[str]], rounds: int, environment: Mapping[str, str] | None = None
) -> dict[str, list[Result]]:
    """Each command's last line of JSON, from each round. Every other round goes backwards, against a drift."""
    results: dict[str, list[Result]] = {name: [] for name in commands}
    for number in range(rounds):
        for name in reversed(list(commands)) if number % 2 else commands:
            results[name].append(json.loads(run(commands[name], environment).splitlines()[-1]))
    return results


def bench(program: str, workload: str, dtype: str, steps: int) -> list[str]:
    return [
        program,
        "bench",
        workload,
        "--json",
        "run.device=cpu",
        f"run.precision={dtype}",
        f"training.train_iters={steps}",
    ]


def median(results: Sequence[Result], key: str) -> float:
    return float(statistics.median(result[key] for result in results))


def ratio(results: Sequence[Result], bases: Sequence[Result], key: str = "tokens_per_sec", scale: float = 1) -> str:
    """The median of the rounds' ratios, and their range."""
    ratios = [scale * result[key] / base[key] for result, base in zip(results, bases, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))
