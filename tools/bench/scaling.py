#!/usr/bin/env python3
"""Measure how Lockstep scales on a CPU, and print a Markdown table for each suite.

    tools/bench/scaling.py [ranks] [bitwise] [packing] [length] [start]

It needs only Python's own library, two cores that are doing nothing else, and for `start` 1 GB of temporary files.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

from runs import PROGRAM, bench, in_turn, median, positive, print_header, print_row, ratio, run


def ranks(args: argparse.Namespace) -> None:
    """Two ranks of one thread against one of two. A pipeline's ideal is m / (m + 1) of that, for m microbatches."""
    print_header("workload", "data, ZeRO 1", "tensor", "pipeline, of its ideal")
    for workload, samples in [("gpt2-124m", 4), ("llama-long", 2)]:
        alone = [*bench(args.program, workload, args.dtype, args.steps), "run.threads=2"]
        pair = ["mpirun", "-np", "2", *alone, "run.threads=1"]
        one_sample = "training.micro_batch_size=1"
        commands = {
            "data": [*pair, "parallel.zero_stage=1"],
            "alone": alone,
            "tensor": [*pair, "parallel.tensor=2"],
            "microbatches": [*alone, one_sample],
            "pipeline": [*pair, "parallel.pipeline=2", one_sample],
        }
        results = in_turn(commands, args.rounds)
        print_row(
            f"`{workload}`",
            ratio(results["data"], results["alone"]),
            ratio(results["tensor"], results["alone"]),
            ratio(results["pipeline"], results["microbatches"], scale=(samples + 1) / samples),
        )


def bitwise(args: argparse.Namespace) -> None:
    """`run.bitwise` against the ordinary mode on the same layout: one rank of two threads, or two ranks of one."""
    print_header("workload", "layout", "share of the tokens/s (range)", "more bytes a parameter")
    # The nine heads of llama-135m do not divide between two tensor ranks. Its fuller stage holds 95.6M parameters.
    for workload, parameters, split, fullest in [
        ("gpt2-124m", 124.4e6, "tensor", 62.2e6),
        ("llama-135m", 134.5e6, "pipeline", 95.6e6),
    ]:
        alone = [*bench(args.program, workload, args.dtype, args.steps), "run.threads=2"]
        pair = ["mpirun", "-np", "2", *alone, "run.threads=1"]
        for layout, command, held in [
            ("one rank", alone, parameters),
            ("data 2", pair, parameters),
            (f"{split} 2", [*pair, f"parallel.{split}=2"], fullest),
        ]:
            results = in_turn({"ordinary": command, "bitwise": [*command, "run.bitwise=true"]}, args.rounds)
            mib = [median(results[mode], "memory_max_allocated_mb") for mode in ("ordinary", "bitwise")]
            more = (mib[1] - mib[0]) * 2**20 / held
            print_row(f"`{workload}`", layout, ratio(results["bitwise"], results["ordinary"]), f"{more:.2f}")


def packing(args: argparse.Namespace) -> None:
    """`llama-long` with its samples cut into documents, against whole samples."""
    whole = bench(args.program, "llama-long", args.dtype, args.steps)
    packed = {str(length): [*whole, f"--document-length={length}"] for length in (500, 50)}
    results = in_turn({"whole": whole, **packed}, args.rounds)
    for result in sum(results.values(), []):
        result["flops"] = result["tflops_per_device"] * result["step_seconds"]
    print_header("document length", "share of the FLOPs", "share of the time (range)")
    for length in packed:
        flops = median(results[length], "flops") / median(results["whole"], "flops")
        print_row(length, f"{flops:.2f}", ratio(results[length], results["whole"], "step_seconds"))


def length(args: argparse.Namespace) -> None:
    """One sample through one narrow layer, so that the longest takes seconds."""
    model = ["num_layers=1", "hidden_size=128", "num_attention_heads=2", "num_key_value_heads=1", "ffn_hidden_size=384"]
    command = [*bench(args.program, "llama-long", args.dtype, 1), *[f"model.{key}" for key in model]]
    print_header("length", "allocated, MiB", "peak RSS, MiB")
    for tokens in (5120, 10240, 20480, 40960):
        result = json.loads(run([*command, "training.global_batch_size=1", f"data.seq_length={tokens}"]))
        print_row(f"{tokens:,}", f"{result['memory_max_allocated_mb']:,.0f}", f"{result['peak_rss_mb']:,}")


def start(args: argparse.Namespace) -> None:
    """A whole `train` of `tiny` for one step, with its checkpoint, on prepared corpora of short documents."""
    config = {
        "model": {"family": "gpt2", "num_layers": 4, "hidden_size": 128, "num_attention_heads": 4},
        "data": {"seq_length": 64},
        "training": {"train_iters": 1, "global_batch_size": 12},
        "optimizer": {"lr": 1e-4},
    }
    print_header("documents", "tokens", "first start, s", "later starts, s")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tiny.yaml").write_text(json.dumps(config))
        for thousands in (1, 1000, 10000):
            with (folder / "text.jsonl").open("w") as text:
                text.writelines('{"text": "nineteen characters"}\n' * 1000 for _ in range(thousands))
            prefix = folder / f"corpus{thousands}"
            run([args.program, "prepare", str(folder / "text.jsonl"), "--output", str(prefix)])
            seconds = []
            for number in range(1 + args.rounds):
                began = time.perf_counter()
                places = [f"data.train={prefix}", f"run.dir={prefix}-run{number}"]
                run([args.program, "train", str(folder / "tiny.yaml"), *places])
                seconds.append(time.perf_counter() - began)
            later = statistics.median(seconds[1:])
            print_row(f"{thousands * 1000:,}", f"{thousands * 20000:,}", f"{seconds[0]:.2f}", f"{later:.2f}")


def main() -> None:
    suites = {suite.__name__: suite for suite in (ranks, bitwise, packing, length, start)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", help="all, unless some are named")
    parser.add_argument("--dtype", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--rounds", type=positive, default=3, help="runs of each command")
    parser.add_argument("--steps", type=positive, default=3, help="timed steps in a run")
    parser.add_argument("--program", default=PROGRAM)
    args = parser.parse_args()
    if unknown := set(args.suites) - set(suites):
        parser.error(f"there is no suite {unknown.pop()}; choose from {', '.join(suites)}")
    for name in args.suites or suites:
        suites[name](args)
        print()


if __name__ == "__main__":
    main()
