lockstep_layer(model
  SOURCES derived_weights.cpp inventory.cpp microbatch.cpp partition.cpp rotary_spec.cpp spec.cpp stage.cpp
          transformer_layer.cpp
          experts/dispatcher.cpp experts/experts.cpp experts/mixture.cpp experts/replay.cpp experts/rounds.cpp
          experts/router.cpp experts/tally.cpp
          families/arcee.cpp families/deepseek_v3.cpp families/expert_fields.cpp families/family.cpp families/gemma.cpp
          families/gpt2.cpp families/gpt_neox.cpp families/gpt_oss.cpp families/granite.cpp families/llama.cpp
          families/llama_like.cpp families/mistral.cpp families/mixtral.cpp families/olmo.cpp families/olmoe.cpp
          families/phi3.cpp families/qwen2.cpp families/qwen3.cpp families/qwen_moe.cpp families/rope_fields.cpp
          families/smollm3.cpp
          fp8/caster.cpp fp8/scaling.cpp
          hugging_face/config_fields.cpp hugging_face/config_reader.cpp hugging_face/config_writer.cpp
          hugging_face/expert_layout.cpp hugging_face/names.cpp hugging_face/stored_tensors.cpp
          hugging_face/weight_reader.cpp hugging_face/weight_writer.cpp
          layers/attention.cpp layers/branch.cpp layers/embedding.cpp layers/grouped_heads.cpp layers/latent_heads.cpp
          layers/linear.cpp layers/logit_loss.cpp layers/mlp.cpp layers/norm.cpp layers/output_head.cpp
          layers/parallel_linear.cpp layers/prediction.cpp layers/qk_norm.cpp layers/rotary.cpp
          layers/split_depth.cpp layers/tensor_parallel.cpp layers/ulysses.cpp layers/weight_gradients.cpp
          lora/adapter.cpp lora/embedding_adapter.cpp lora/targets.cpp
  USES core parallel)
