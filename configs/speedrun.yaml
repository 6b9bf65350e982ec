# yaml-language-server: $schema=schema.json
# Reaches shakespeare.yaml's validation loss of 1.88 in under a tenth of its time, on the same text, split and length:
#   lockstep train configs/speedrun.yaml data.train=input.txt
# It was tuned on the first 90% of the text alone.
run:
  dir: runs/speedrun
model:
  family: llama # RMSNorm, SwiGLU, rotary positions, no biases
  qk_layernorm: true
  num_layers: 2
  hidden_size: 64
  num_attention_heads: 2
  ffn_hidden_size: 192
  untie_embeddings_and_output_weights: true
  make_vocab_size_divisible_by: 8
  init_method_std: 0.1
  embedding_init_method_std: 0.3
  # Each layer starts as the identity, and all tokens as equally likely, so the rate needs no warm-up.
  residual_init_method_std: 0
  head_init_method_std: 0
data:
  split: [90, 10]
  seq_length: 64
training:
  train_iters: 300
  global_batch_size: 24
  eval_iters: 100 # enough for the whole validation text
optimizer:
  type: muon
  lr: 0.045
  lr_decay_style: wsd
  lr_wsd_decay_iters: 150
  weight_decay: 0
  muon_momentum: 0.9
  muon_num_ns_steps: 4
  muon_scale_mode: original
  # What Muon leaves to AdamW.
  adam_beta1: 0.8
  adam_beta2: 0.95
  groups:
    - {match: embed_tokens, lr_scale: 2}
    - {match: lm_head, lr_scale: 0.25}
    - {match: norm, lr_scale: 0.4}
monitoring:
  log_interval: 50
