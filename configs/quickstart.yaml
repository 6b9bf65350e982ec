# yaml-language-server: $schema=schema.json
# What tools/quickstart trains: speedrun.yaml's recipe on a larger model, for under a minute on two cores.
# Its data is what that script prepares; data.train=FILE trains on any text file instead.
run:
  dir: runs/quickstart # the same command resumes whatever is in it
  share_gpus: true # so that any layout can be tried on one GPU
model:
  family: llama # RMSNorm, SwiGLU, rotary positions, no biases
  num_layers: 3
  hidden_size: 128
  num_attention_heads: 4
  num_key_value_heads: 2
  qk_layernorm: true
  untie_embeddings_and_output_weights: true
  make_vocab_size_divisible_by: 8
  init_method_std: 0.1
  embedding_init_method_std: 0.3
  residual_init_method_std: 0
  head_init_method_std: 0
data:
  train: datasets/quickstart
  split: [95, 5] # the last 5% is for validation
  seq_length: 64
  # Several short documents share a sample; keep them apart.
  reset_position_ids: true
  reset_attention_mask: true
training:
  train_iters: 1000
  global_batch_size: 32
  eval_interval: 500
  eval_iters: 20
optimizer:
  type: muon
  lr: 0.04
  lr_decay_style: linear
  weight_decay: 0
  muon_momentum: 0.9
  muon_scale_mode: original
  adam_beta1: 0.8
  adam_beta2: 0.95
  groups:
    - {match: embed_tokens, lr_scale: 2}
    - {match: [lm_head, norm], lr_scale: 0.25}
monitoring:
  log_interval: 100
