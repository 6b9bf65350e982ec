#!/usr/bin/env python3
"""Run `moe-small` in turn with its dense twin and with two expert ranks, and print a Markdown table of the ratios.

    tools/bench/experts.py [--dtype fp32] [--rounds 3]

The twin has one MLP as wide as a token's four experts together. Run it on a machine that is doing nothing else.
"""

import argparse

from runs import PROGRAM, bench, in_turn, median, positive, print_header, print_row, ratio

TWIN = [
    "model.family=llama",
    "model.qk_layernorm=true",
    "model.ffn_hidden_size=1536",
    *(f"model.{key}=null" for key in ["num_experts", "moe_router_topk", "moe_ffn_hidden_size"]),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtype", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--rounds", type=positive, default=3, help="runs of each")
    parser.add_argument("--steps", type=positive, default=3, help="timed steps in a run")
    parser.add_argument("--program", default=PROGRAM)
    args = parser.parse_args()

    mixture = bench(args.program, "moe-small", args.dtype, args.steps)
    two_ranks = ["mpirun", "-np", "2", *mixture, "parallel.expert=2"]
    results = in_turn({"dense twin": mixture + TWIN, "one rank": mixture, "two expert ranks": two_ranks}, args.rounds)

    print_header("run", "tokens/s", "ratio to the row above (range)", "peak RSS of a rank, MiB")
    above = None
    for name, runs in results.items():
        speed, memory = (f"{median(runs, key):,.0f}" for key in ["tokens_per_sec", "peak_rss_mb"])
        print_row(name, speed, ratio(runs, above) if above else "", memory)
        above = runs


if __name__ == "__main__":
    main()
