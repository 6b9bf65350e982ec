# yaml-language-server: $schema=schema.json
# Teaches SmolLM2 the answers in your chats.jsonl with LoRA, in about a minute on two cores. See docs/fine-tuning.md.
# For another model, pass model=null model.init_from=NAME.
run:
  dir: runs/lora
model:
  init_from: HuggingFaceTB/SmolLM2-135M-Instruct # a hub id in the local cache, or a folder
  # `init_from` supplies all of the shape. It is spelt out only so that `plan` works before the download.
  num_layers: 30
  hidden_size: 576
  num_attention_heads: 9
  num_key_value_heads: 3
  ffn_hidden_size: 1536
  vocab_size: 49152
  untie_embeddings_and_output_weights: false
lora:
  rank: 16
  alpha: 32 # the adapters' outputs are multiplied by alpha / rank
  targets: all-linear # or a list, such as [q_proj, v_proj]
data:
  train: chats.jsonl # only the assistant's answers are learnt
  seq_length: 128 # several conversations share a sample, and do not see each other
training:
  train_iters: 20
  global_batch_size: 2
optimizer:
  lr: 1e-3
  lr_warmup_iters: 3
monitoring:
  log_interval: 5
