#!/usr/bin/env python3
"""Time `lockstep prepare` against the `tokenizers` library's `encode_batch`, and print a Markdown table.

    tools/bench/prepare.py [--tokenizers FOLDER_OR_HUB_ID ...] [--megabytes 30] [--rounds 3]

Run it with a Python that has tokenizers, pyarrow and huggingface_hub, on a machine that is doing nothing else. Both
use every core. Ours is the whole command, from loading the tokenizer to files on disk; theirs is the call alone, on
texts in memory. The status is 1 if ours is not twice as fast, or needs a tenth more memory for ten times the input; or
if it reads Parquet, in one row group, at less than 80% of its rate from JSONL.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow
import pyarrow.parquet
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/oracle"))
from mixed_text import mixed_documents  # noqa: E402

BATCH = 1000


def prepare(program: str, tokenizer: str, source: Path) -> tuple[float, float]:
    """Seconds, and peak memory in MiB. A child of this process would count this one's memory, so GNU time starts it."""
    command = [program, "prepare", str(source), "--tokenizer", tokenizer, "--output", str(source.parent / "dataset")]
    start = time.perf_counter()
    process = subprocess.run(["time", "--format=%M", *command], capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if process.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{process.stderr}")
    return seconds, int(process.stderr.split()[-1]) / 1024


def encode_batch(path: str, documents: list[str]) -> float:
    tokenizer = Tokenizer.from_file(path)
    seconds = 0.0
    for first in range(0, len(documents), BATCH):
        start = time.perf_counter()
        encodings = tokenizer.encode_batch(documents[first : first + BATCH])
        seconds += time.perf_counter() - start
        del encodings
    return seconds


def compare(name: str, documents: list[str], folder: Path, args: argparse.Namespace) -> bool:
    local = Path(name) / "tokenizer.json"
    path = str(local) if local.exists() else hf_hub_download(name, "tokenizer.json", local_files_only=True)
    megabytes = sum(len(text.encode()) for text in documents) / 1e6
    ours, theirs = [], []
    for _ in range(args.rounds):
        ours.append(prepare(args.program, name, folder / "once.jsonl"))
        theirs.append(encode_batch(path, documents))
    speed = megabytes / statistics.median(seconds for seconds, _ in ours)
    peer_speed = megabytes / statistics.median(theirs)
    memory = statistics.median(memory for _, memory in ours)
    larger = [prepare(args.program, name, folder / source)[1] for source in ["tenfold.jsonl", "tenfold.txt"]]
    cells = [f"{speed:.1f}", f"{peer_speed:.1f}", f"{speed / peer_speed:.1f}", *(f"{x:.0f}" for x in [memory, *larger])]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return speed >= 2 * peer_speed and max(larger) <= 1.1 * memory


def compare_parquet(name: str, folder: Path, args: argparse.Namespace) -> bool:
    sources = ["tenfold.jsonl", "tenfold.parquet", "once.parquet"]
    rounds = [[prepare(args.program, name, folder / source) for source in sources] for _ in range(args.rounds)]
    ratio = statistics.median(jsonl[0] / parquet[0] for jsonl, parquet, _ in rounds)
    larger, memory = (statistics.median(each[source][1] for each in rounds) for source in (1, 2))
    print(f"| {name} | {ratio:.2f} | {memory:.0f} | {larger:.0f} |", flush=True)
    return ratio >= 0.8 and larger <= 1.1 * memory


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--program", default=str(ROOT / "build/lockstep"))
    parser.add_argument(
        "--tokenizers", nargs="+", default=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
    )
    parser.add_argument("--megabytes", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    documents = mixed_documents(args.megabytes * 1_000_000)
    lines = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in documents).encode()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "once.jsonl").write_bytes(lines)
        (folder / "tenfold.jsonl").write_bytes(lines * 10)
        (folder / "tenfold.txt").write_bytes("".join(documents).encode() * 10)
        print("| tokenizer | `prepare`, MB/s | `encode_batch`, MB/s | ratio | MiB | at 10× | at 10×, as one document |")
        print("| --- | --- | --- | --- | --- | --- | --- |")
        met = [compare(tokenizer, documents, folder, args) for tokenizer in args.tokenizers]
        for stem, texts in (("once", documents), ("tenfold", documents * 10)):
            table = pyarrow.table({"text": texts})
            pyarrow.parquet.write_table(
                table, folder / f"{stem}.parquet", row_group_size=len(texts), use_dictionary=False
            )
        print("\n| tokenizer | rate from Parquet / from JSONL | MiB | at 10× |\n| --- | --- | --- | --- |")
        met += [compare_parquet(tokenizer, folder, args) for tokenizer in args.tokenizers]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
