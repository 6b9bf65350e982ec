#pragma once

#include "tests/support/rig.h"

namespace lockstep::test {

/// Two layers of twelve experts, to go with `kSmallModel`. Between them the three have every option of a mixture.
inline Overrides plain_mixture() {
  return {"model.num_layers=2", "model.num_experts=12", "model.moe_aux_loss_coeff=0.1", "model.moe_z_loss_coeff=0.01"};
}

inline Overrides like_gpt_oss() {
  return plain_mixture() +
         Overrides{"model.family=gpt_oss", "model.moe_router_topk=3", "model.moe_router_pre_softmax=true",
                   "model.moe_shared_expert_intermediate_size=16", "model.moe_shared_expert_gate=true"};
}

inline Overrides like_deepseek() {
  return plain_mixture() + Overrides{"model.family=deepseek_v3",
                                     "model.num_key_value_heads=null",
                                     "model.kv_channels=null",
                                     "model.q_lora_rank=16",
                                     "model.kv_lora_rank=12",
                                     "model.qk_head_dim=6",
                                     "model.qk_pos_emb_head_dim=4",
                                     "model.v_head_dim=8",
                                     "model.rotary_interleaved=true",
                                     "model.moe_layer_freq=0,1",
                                     "model.moe_ffn_hidden_size=10",
                                     "model.moe_router_topk=3",
                                     "model.moe_router_num_groups=4",
                                     "model.moe_router_group_topk=2",
                                     "model.moe_router_topk_scaling_factor=2.5",
                                     "model.moe_shared_expert_intermediate_size=8",
                                     "model.moe_router_bias_update_rate=0.05"};
}

}  // namespace lockstep::test
