# SPDX-License-Identifier: Apache-2.0
"""Each of transformers' causal language models, shrunk by the usual names of its sizes."""

import copy
import inspect

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from small_models import VOCABULARY

FAMILIES = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
_MOST_PARAMETERS = 20e6
_NAMES_OF_SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input",
    128: "max_position_embeddings n_positions",
    96: "intermediate_size ffn_dim n_inner ffn_hidden_size decoder_ffn_dim encoder_ffn_dim dff "
    "intermediate_size_mlp dense_intermediate_size shared_intermediate_size",
    64: "hidden_size n_embd d_model embedding_size emb_dim word_embed_proj_dim lru_width",
    32: "moe_intermediate_size shared_expert_intermediate_size expert_ffn_hidden_size kv_lora_rank "
    "q_lora_rank moe_shared_expert_intermediate_size mamba_d_head mamba_head_dim",
    16: "head_dim v_head_dim linear_key_head_dim linear_value_head_dim mamba_d_state state_size "
    "ssm_state_size mamba_chunk_size chunk_size hidden_size_per_layer_input global_head_dim",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim sliding_window",
    4: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers "
    "num_attention_heads n_head n_heads decoder_attention_heads encoder_attention_heads "
    "num_experts num_local_experts n_routed_experts moe_num_experts linear_num_value_heads "
    "mamba_n_heads mamba_num_heads",
    2: "num_key_value_heads num_experts_per_tok moe_k moe_topk linear_num_key_heads eos_token_id",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace bos_token_id",
    0: "pad_token_id num_kv_shared_layers",
}
_OFTEN_UNSET = ("head_dim", "num_experts_per_tok", "n_routed_experts")
_BY_FAMILY = {
    "dots1": {"n_shared_experts": 1},
    "falcon_h1": {"mamba_d_ssm": 128},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]], "num_heads": 4},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat_flash": {"head_dim": 8, "zero_expert_num": 2},
    "mamba2": {"num_heads": 8},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * 2},
    "xmod": {"default_language": "en_XX"},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"] * 2},
    "zaya": {"num_experts_per_tok": 1},
}
_SIZES = {name: size for size, names in _NAMES_OF_SIZES.items() for name in names.split()}


def _settings(default):
    """What a configuration's constructor must be given."""
    stored = vars(default)
    settings = {name: size for name, size in _SIZES.items() if stored.get(name) is not None}
    if "num_key_value_heads" in stored:
        is_grouped = stored["num_key_value_heads"] != stored.get("num_attention_heads")
        settings["num_key_value_heads"] = 2 if is_grouped else 4
    settings |= {name: _SIZES[name] for name in _OFTEN_UNSET if name in stored}
    if "qk_rope_head_dim" in stored:
        settings.pop("head_dim", None)
        settings["num_key_value_heads"] = 4
    settings |= {name: 0.0 for name, v in stored.items() if "drop" in name and type(v) is float}
    settings |= {name: True for name in ("is_decoder", "output_router_logits") if name in stored}
    for name in default.sub_configs:
        if isinstance(inner := stored.get(name), transformers.PretrainedConfig):
            settings[name] = type(inner)(**_settings(inner))
    accepted = inspect.signature(type(default)).parameters
    return {name: value for name, value in settings.items() if name in accepted}


def build(family, **options):
    """Raises whatever the family does when it cannot be made this small."""
    kind = transformers.CONFIG_MAPPING[family]
    config = kind(**_settings(kind()) | _BY_FAMILY.get(family, {}))
    with torch.device("meta"):
        count = transformers.AutoModelForCausalLM.from_config(
            copy.deepcopy(config)
        ).num_parameters()
    if count > _MOST_PARAMETERS:
        raise ValueError(f"it still has {count} parameters")
    model = transformers.AutoModelForCausalLM.from_config(config, **options).train()
    for parameter in model.parameters():  # norms start as ones and zeros, which would hide a slip
        parameter.data += torch.randn_like(parameter) / 20
    return model
