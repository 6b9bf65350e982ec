#!/usr/bin/env python3
"""Time a whole training step (forward, backward, clip, AdamW) of stock PyTorch + transformers.

    torch_step.py WORKLOAD [--dtype fp32|bf16] [--compile] [--steps N] [--patience SECONDS] [--lora RANK]
    torchrun --nproc-per-node 2 torch_step.py WORKLOAD    # DistributedDataParallel over gloo

Prints one JSON line. Tokens are random: only the speed means anything. If a step outlasts the patience, the line has
"gave_up": the speed is then an upper bound and the memory a lower one.
"""

import argparse
import ctypes
import json
import os
import resource
import statistics
import threading
import time

import torch
import transformers


def gpt2(layers: int, hidden: int, heads: int, vocab: int, positions: int) -> transformers.PretrainedConfig:
    return transformers.GPT2Config(
        n_layer=layers,
        n_embd=hidden,
        n_head=heads,
        vocab_size=vocab,
        n_positions=positions,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
    )


def llama(layers: int, hidden: int, heads: int, kv_heads: int, ffn: int, vocab: int) -> transformers.PretrainedConfig:
    return transformers.LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=hidden,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        intermediate_size=ffn,
        vocab_size=vocab,
        tie_word_embeddings=True,
        use_cache=False,
    )


def mixture() -> transformers.PretrainedConfig:
    return transformers.Qwen3MoeConfig(
        num_hidden_layers=8,
        hidden_size=512,
        num_attention_heads=8,
        num_key_value_heads=2,
        head_dim=64,
        num_experts=32,
        num_experts_per_tok=4,
        moe_intermediate_size=384,
        norm_topk_prob=True,
        vocab_size=8192,
        tie_word_embeddings=True,
        use_cache=False,
        experts_implementation="grouped_mm",
    )


# name: (model, sequences per step, sequence length)
WORKLOADS = {
    "tiny": (gpt2(4, 128, 4, 65, 64), 12, 64),
    "gpt2-124m": (gpt2(12, 768, 12, 50257, 1024), 4, 256),
    "llama-135m": (llama(30, 576, 9, 3, 1536, 49152), 2, 512),
    "llama-long": (llama(4, 512, 8, 2, 1408, 8192), 2, 4096),
    "moe-small": (mixture(), 4, 512),
}


def keep_freed_memory() -> None:
    """Stop glibc returning tensors to the kernel: the page faults would slow PyTorch unfairly."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL("libc.so.6")
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--dtype", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--patience", type=float, default=86400)
    parser.add_argument("--lora", type=int, default=0, help="train peft's adapters of this rank, on every linear")
    args = parser.parse_args()

    keep_freed_memory()
    config, batch, length = WORKLOADS[args.workload]
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="sdpa").train()
    if args.lora:
        import peft

        model = peft.get_peft_model(
            model, peft.LoraConfig(r=args.lora, lora_alpha=2 * args.lora, target_modules="all-linear")
        )
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-4, fused=True)
    if ranks > 1:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    forward = torch.compile(model) if args.compile else model

    def report(step_seconds: float, gave_up: bool) -> None:
        result = {
            "workload": args.workload,
            "dtype": args.dtype,
            "compile": args.compile,
            "ranks": ranks,
            "tokens_per_sec": round(batch * length / step_seconds, 1),
            "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
            "gave_up": gave_up,
            "torch": torch.__version__,
        }
        if int(os.environ.get("RANK", "0")) == 0:
            print(json.dumps(result), flush=True)

    def give_up() -> None:
        report(args.patience, gave_up=True)
        os._exit(0)

    warmup = 2
    seconds = []
    for _ in range(warmup + args.steps):
        tokens = torch.randint(config.vocab_size, (batch // ranks, length))
        timer = threading.Timer(args.patience, give_up)
        timer.daemon = True
        timer.start()
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=args.dtype == "bf16"):
            loss = forward(input_ids=tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
        timer.cancel()
    report(statistics.median(seconds[warmup:]), gave_up=False)


if __name__ == "__main__":
    main()
