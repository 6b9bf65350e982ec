# yaml-language-server: $schema=schema.json
# tiny.yaml as a mixture of experts: a token takes the same work, and there are three times the parameters.
# Its data is what tools/quickstart prepares; data.train=FILE trains on any text file instead.
#   mpirun -np 2 lockstep train configs/tiny-moe.yaml parallel.expert=2
run:
  dir: runs/tiny-moe
  share_gpus: true # so that any layout can be tried on one GPU
model:
  family: mixtral # a Llama whose MLPs are experts
  num_layers: 4
  hidden_size: 128
  num_attention_heads: 4
  num_key_value_heads: 2
  num_experts: 8
  moe_router_topk: 2
  moe_ffn_hidden_size: 160
  moe_aux_loss_coeff: 0.01 # keeps every expert in use
data:
  train: datasets/quickstart
  split: [95, 5]
  seq_length: 64
  reset_position_ids: true
  reset_attention_mask: true
training:
  train_iters: 400
  global_batch_size: 24
  eval_interval: 200
  eval_iters: 20
optimizer:
  lr: 4e-3
  lr_warmup_iters: 30
  adam_beta2: 0.95
  weight_decay: 0.1
monitoring:
  log_interval: 25
