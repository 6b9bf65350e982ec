#!/usr/bin/env python3
"""Run `lockstep bench` and PyTorch in turn, and print a Markdown table of their medians and ratios.

    tools/bench/compare.py [--workloads tiny ...] [--dtypes fp32 bf16] [--modes eager compile] [--avx2] [--lora 16]

The ratio is to PyTorch's faster mode, and for `auto` also to its faster precision. Its memory is that of its leaner
mode. Run it with a Python that has torch and transformers,
such as build/peers/bin/python after tools/dev/interop, on a machine that is doing nothing else.
"""

import argparse
import sys

from runs import HERE, PROGRAM, bench, in_turn, median, positive, print_header, print_row, ratio

WORKLOADS = ["tiny", "gpt2-124m", "llama-135m", "llama-long", "moe-small"]
AVX2 = {
    "LOCKSTEP_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def compare(workload: str, dtype: str, args: argparse.Namespace) -> None:
    steps = args.steps * (30 if workload == "tiny" else 1)
    ours_command = bench(args.program, workload, dtype, steps)
    peer_command = [sys.executable, str(HERE / "torch_step.py"), workload, f"--steps={steps}"]
    if args.lora:
        ours_command += [f"lora.rank={args.lora}", f"lora.alpha={2 * args.lora}"]
        peer_command += [f"--lora={args.lora}"]
    flags = {"eager": f"--patience={args.patience}", "compile": "--compile"}
    commands = {
        f"{mode}, {theirs}" if dtype == "auto" else mode: [*peer_command, f"--dtype={theirs}", flags[mode]]
        for mode in args.modes
        for theirs in (["fp32", "bf16"] if dtype == "auto" else [dtype])
    }
    results = in_turn({"ours": ours_command, **commands}, args.rounds, AVX2 if args.avx2 else None)

    ours = results.pop("ours")
    finished = {mode: runs for mode, runs in results.items() if not any(result["gave_up"] for result in runs)}
    mode, peer = max(results.items(), key=lambda item: median(item[1], "tokens_per_sec"))
    below, above = ("< ", "> ") if any(result["gave_up"] for result in peer) else ("", "")
    print_row(
        f"`{workload}`",
        dtype,
        f"{median(ours, 'tokens_per_sec'):,.0f}",
        f"{below}{median(peer, 'tokens_per_sec'):,.0f} {mode}",
        above + ratio(ours, peer),
        f"{median(ours, 'mfu'):.0%}",
        f"{median(ours, 'peak_rss_mb'):,.0f}",
        f"{above}{min(median(runs, 'peak_rss_mb') for runs in (finished or results).values()):,.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--dtypes", nargs="+", choices=["fp32", "bf16", "auto"], default=["fp32", "bf16"])
    parser.add_argument("--modes", nargs="+", choices=["eager", "compile"], default=["eager", "compile"])
    parser.add_argument("--rounds", type=positive, default=3, help="runs of each side")
    parser.add_argument("--steps", type=positive, default=3, help="timed steps in a run; 30 times as many for tiny")
    parser.add_argument("--patience", type=float, default=60, help="seconds to wait for one of PyTorch's eager steps")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--lora", type=int, default=0, help="train adapters of this rank; the peer is then peft")
    parser.add_argument("--program", default=PROGRAM)
    args = parser.parse_args()

    print_header("workload", "precision", "tokens/s", "PyTorch's", "ratio (range)", "MFU", "peak RSS, MiB", "PyTorch's")
    for dtype in args.dtypes:
        for workload in args.workloads:
            compare(workload, dtype, args)


if __name__ == "__main__":
    main()
