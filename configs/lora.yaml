# Teaches SmolLM2 a few answers with LoRA, in about a minute on two cores. docs/fine-tuning.md makes its data.
run:
  dir: runs/lora
model:
  init_from: HuggingFaceTB/SmolLM2-135M-Instruct # a hub id in the local cache, or a folder
lora:
  rank: 16
  alpha: 32
  targets: all-linear
data:
  train: chats.jsonl
  seq_length: 128 # several conversations share a sample, and do not see each other
training:
  train_iters: 20
  global_batch_size: 2
optimizer:
  lr: 1e-3
  lr_warmup_iters: 3
monitoring:
  log_interval: 5
