# yaml-language-server: $schema=schema.json
# Qwen3-30B-A3B from scratch, on two hosts of 8 GPUs with 80 GB each. A token uses 3.35 billion of its parameters.
#   lockstep prepare corpus/ --tokenizer Qwen/Qwen3-30B-A3B --output datasets/qwen3
#   lockstep plan configs/qwen3-30b-a3b.yaml --ranks 16 --search
#   mpirun -np 16 lockstep train configs/qwen3-30b-a3b.yaml
# To go on from the published weights instead, add model.init_from=Qwen/Qwen3-30B-A3B and lower optimizer.lr.
run:
  dir: runs/qwen3-30b-a3b
  device: cuda # a missing GPU is then an error, and not a very slow run
model:
  family: qwen3_moe
  num_layers: 48
  hidden_size: 2048
  num_attention_heads: 32
  num_key_value_heads: 4
  kv_channels: 128
  vocab_size: 151936
  rotary_base: 1000000
  norm_epsilon: 1e-6
  untie_embeddings_and_output_weights: true
  num_experts: 128
  moe_router_topk: 8
  moe_ffn_hidden_size: 768
  moe_aux_loss_coeff: 0.001
data:
  train: datasets/qwen3
  split: [999, 1]
  seq_length: 4096
training:
  train_iters: 10000 # ten billion tokens
  global_batch_size: 256
  micro_batch_size: 1
  recompute: selective
  eval_interval: 500
  eval_iters: 4
optimizer:
  lr: 3e-4
  min_lr: 3e-5
  lr_warmup_iters: 500
  adam_beta2: 0.95
  weight_decay: 0.1
parallel:
  expert: 8 # the tokens stay within a host, and each GPU holds 16 experts of every layer
  zero_stage: 2
checkpoint:
  save_interval: 200 # each is 341 GiB, and the newest three are kept
