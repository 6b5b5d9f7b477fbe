"""Writes a tiny checkpoint of each architecture, or of those named, for `engine/tests/families`.

A name that ends in -makers has the tensors as the model's makers publish them, and not as MLX does.
"""

import re
import sys
from collections.abc import Callable
from typing import Any

import mlx.core as mx
from mlx import nn

from tiny_checkpoints import DATA, VOCABULARY, Case, Config, Weights, write

FULL, SLIDING = "full_attention", "sliding_attention"
BASE: Config = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": False,
}
# For the families whose heads have to add up to the hidden size.
WIDE = {key: value for key, value in BASE.items() if key != "head_dim"} | {"hidden_size": 64, "intermediate_size": 32}
THETA = {"rope_theta": 100.0}
YARN = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 128}
WINDOW = {"layer_types": [SLIDING, FULL], "sliding_window": 8}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
MINISTRAL = BASE | {
    "model_type": "ministral3",
    "tie_word_embeddings": True,
    "rope_parameters": THETA
    | YARN
    | {"original_max_position_embeddings": 8, "llama_4_scaling_beta": 0.3, "mscale": 1.0, "mscale_all_dim": 1.0},
}
QWEN3_MOE = BASE | THETA | EXPERTS | {"model_type": "qwen3_moe", "decoder_sparse_step": 1}
QWEN3_5 = BASE | {
    "num_hidden_layers": 3,
    "full_attention_interval": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 16,
    "linear_conv_kernel_dim": 4,
    "rope_parameters": THETA | {"rope_type": "default", "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]},
}
QWEN3_5_MOE = {
    "model_type": "qwen3_5_moe",
    "text_config": QWEN3_5 | EXPERTS | {"num_hidden_layers": 2, "shared_expert_intermediate_size": 32},
}
GEMMA3 = (
    BASE
    | THETA
    | {
        "model_type": "gemma3_text",
        "tie_word_embeddings": True,
        "rope_local_base_freq": 10.0,
        "rope_scaling": {"rope_type": "linear", "factor": 4.0},
        "query_pre_attn_scalar": 144,
        "sliding_window": 8,
        "sliding_window_pattern": 2,
    }
)
GEMMA4 = (
    BASE
    | WINDOW
    | {
        "model_type": "gemma4_text",
        "tie_word_embeddings": True,
        "intermediate_size": 32,
        "num_attention_heads": 2,
        "global_head_dim": 32,
        "final_logit_softcapping": 3.0,
        "vocab_size_per_layer_input": VOCABULARY,
        "hidden_size_per_layer_input": 0,
        "num_kv_shared_layers": 0,
        "use_double_wide_mlp": False,
        "rope_parameters": {
            SLIDING: {"rope_type": "default", "rope_theta": 10.0},
            FULL: THETA | {"rope_type": "proportional", "partial_rotary_factor": 0.25},
        },
    }
)
GEMMA4_MOE = (
    GEMMA4
    | EXPERTS
    | {
        "enable_moe_block": True,
        "top_k_experts": 3,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
    }
)
GPT_OSS = (
    BASE
    | THETA
    | WINDOW
    | {
        "model_type": "gpt_oss",
        "intermediate_size": 32,
        "num_local_experts": 5,
        "num_experts_per_tok": 3,
        "rope_scaling": YARN,
    }
)
LFM2 = (
    WIDE
    | THETA
    | {
        "model_type": "lfm2",
        "tie_word_embeddings": True,
        "norm_eps": 1e-5,
        "conv_L_cache": 3,
        "block_dim": 64,
        "block_ff_dim": 40,
        "block_multiple_of": 32,
        "block_ffn_dim_multiplier": 1.0,
        "block_auto_adjust_ff_dim": True,
    }
)


def multimodal(model_type: str, text: Config) -> Config:
    return {"model_type": model_type, "vocab_size": VOCABULARY, "text_config": text}


def each_tensor(change: Callable[[str, Any], Weights]) -> Callable[[Weights], Weights]:
    return lambda weights: {new: value for item in weights.items() for new, value in change(*item).items()}


def separate_experts(name: str, tensor: Any) -> Weights:
    if "switch_mlp" not in name:
        return {name: tensor}
    return {name.replace("switch_mlp", f"experts.{index}"): expert for index, expert in enumerate(tensor)}


def turn_convolutions(name: str, tensor: Any) -> Weights:
    return {name: tensor.swapaxes(1, 2) if tensor.ndim == 3 and tensor.shape[2] == 1 else tensor}


def joined_experts(weights: Weights) -> Weights:
    """Beside a vision model, with each layer's gates and ups in one tensor."""
    out = {}
    for name, tensor in weights.items():
        new = name.replace("language_model.model.", "model.language_model.").removeprefix("language_model.")
        new = re.sub(r"(experts\.switch_glu|switch_mlp)\.(\w+)\.weight", r"experts.\2", new)
        if new.endswith("experts.gate_proj"):
            both = mx.concatenate([tensor, weights[name.replace("gate_proj", "up_proj")]], axis=1)
            out[new.replace("gate_proj", "gate_up_proj")] = both
        elif not new.endswith("experts.up_proj"):
            out[new] = tensor
    return out


def qwen3_5_makers(weights: Weights) -> Weights:
    def less_one(name: str, tensor: Any) -> Weights:
        centred = name.endswith("norm.weight") and "linear_attn" not in name
        return turn_convolutions(name, tensor - 1 if centred else tensor)

    return each_tensor(less_one)(joined_experts(weights)) | {"model.visual.pos_embed.weight": mx.zeros((2, 2))}


def loud_experts(model: Any, config: Config) -> Config:
    """So that gpt-oss's clamp has something to do."""
    for layer in model.layers:
        experts = layer.mlp.experts
        for projection, gain in [(experts.gate_proj, 4), (experts.up_proj, 4), (experts.down_proj, 1 / 16)]:
            projection.weight *= gain
    return config


def mxfp4_experts(model: Any, config: Config) -> Config:
    loud_experts(model, config)
    nn.quantize(
        model, 32, 4, mode="mxfp4", class_predicate=lambda path, _: re.search(r"experts\.\w+_proj", path) is not None
    )
    floats = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    return config | {"quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": floats}}


def gpt_oss_makers(weights: Weights) -> Weights:
    out = {name: tensor for name, tensor in weights.items() if ".experts." not in name}
    for name, tensor in weights.items():
        if ".experts." not in name or ".up_proj" in name:
            continue
        if ".gate_proj" in name:
            pairs = mx.stack([tensor, weights[name.replace("gate_proj", "up_proj")]], axis=2)
            name, tensor = name.replace("gate_proj", "gate_up_proj"), pairs.flatten(1, 2)
        module, part = name.rsplit(".", 1)
        if part == "weight":
            part, tensor = "blocks", tensor.view(mx.uint8).reshape(*tensor.shape[:2], -1, 16)
        out[f"{module}_{part}"] = tensor
    return out


def soft_queries(model: Any, config: Config) -> Config:
    """Gemma 4 leaves the attention's scale to its norms."""
    for layer in model.layers:
        layer.self_attn.q_norm.weight *= 0.25
    return config


def without_head(model: Any, config: Config) -> Config:
    model.language_model.sanitize({})
    return config


ROPE = ["rope_theta", "rope_scaling"]
CASES = {
    "llama": Case(
        BASE
        | THETA
        | {"model_type": "llama", "attention_bias": True, "mlp_bias": True}
        | {"rope_scaling": {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64}},
        [*ROPE, "attention_bias", "mlp_bias"],
    ),
    "mistral": Case(BASE | THETA | WINDOW | {"model_type": "mistral"}, ["layer_types", "sliding_window"]),
    "ministral3": Case(MINISTRAL, ["llama_4_scaling_beta", "mscale_all_dim", "rope_type"]),
    "mistral3": Case(multimodal("mistral3", MINISTRAL), ["rope_parameters"]),
    "qwen2": Case(WIDE | THETA | {"model_type": "qwen2", "rope_scaling": YARN}, ROPE),
    "qwen3": Case(BASE | {"model_type": "qwen3", "rope_parameters": THETA | YARN}, ["rope_theta", "rope_type"]),
    "qwen3_moe": Case(QWEN3_MOE | {"mlp_only_layers": [0], "norm_topk_prob": False}, ["mlp_only_layers"]),
    "qwen3_moe-makers": Case(
        QWEN3_MOE | {"mlp_only_layers": [], "decoder_sparse_step": 2, "norm_topk_prob": True},
        ["norm_topk_prob", "decoder_sparse_step"],
        rename=each_tensor(separate_experts),
    ),
    "qwen3_5": Case({"model_type": "qwen3_5", "text_config": QWEN3_5}, ["partial_rotary_factor", "rope_theta"]),
    "qwen3_5_moe": Case(QWEN3_5_MOE),
    "qwen3_5_moe-makers": Case(QWEN3_5_MOE, rename=qwen3_5_makers),
    "gemma3": Case(
        multimodal("gemma3", GEMMA3),
        [*ROPE, "rope_local_base_freq", "query_pre_attn_scalar", "sliding_window", "sliding_window_pattern"],
        convert=without_head,
    ),
    "gemma4": Case(
        multimodal(
            "gemma4",
            GEMMA4
            | {"num_hidden_layers": 4, "layer_types": [SLIDING, FULL] * 2, "num_kv_shared_layers": 2}
            | {"use_double_wide_mlp": True, "hidden_size_per_layer_input": 32},
        ),
        ["final_logit_softcapping", "partial_rotary_factor", "rope_type", "num_kv_shared_layers", "sliding_window"],
        convert=soft_queries,
    ),
    "gemma4-moe": Case(GEMMA4_MOE, ["enable_moe_block", "attention_k_eq_v"], convert=soft_queries),
    "gemma4-moe-makers": Case(multimodal("gemma4", GEMMA4_MOE), convert=soft_queries, rename=joined_experts),
    "gpt_oss": Case(GPT_OSS, [*ROPE, "sliding_window"], convert=loud_experts),
    "gpt_oss-makers": Case(GPT_OSS, convert=mxfp4_experts, rename=gpt_oss_makers),
    "phi3": Case(
        WIDE
        | THETA
        | {"model_type": "phi3", "partial_rotary_factor": 0.75, "original_max_position_embeddings": 64}
        | {"rope_scaling": {"type": "longrope", "short_factor": [1.0] * 6, "long_factor": [1, 1.5, 2, 4, 8, 9]}},
        [*ROPE, "partial_rotary_factor", "original_max_position_embeddings"],
    ),
    "smollm3": Case(BASE | THETA | {"model_type": "smollm3", "no_rope_layers": [1, 0]}, ["no_rope_layers"]),
    "granite": Case(
        WIDE
        | THETA
        | {"model_type": "granite", "attention_bias": False, "mlp_bias": False, "tie_word_embeddings": True}
        | {
            "embedding_multiplier": 3.0,
            "residual_multiplier": 0.4,
            "attention_multiplier": 0.15,
            "logits_scaling": 2.0,
        },
        ["embedding_multiplier", "residual_multiplier", "attention_multiplier", "logits_scaling"],
    ),
    "olmo2": Case(BASE | THETA | {"model_type": "olmo2"}, ["rope_theta"]),
    "lfm2": Case(LFM2 | {"conv_bias": True, "layer_types": ["conv", FULL]}, ["conv_bias", "layer_types"]),
    "lfm2-makers": Case(LFM2 | {"conv_bias": False, "full_attn_idxs": [0]}, rename=each_tensor(turn_convolutions)),
}

if __name__ == "__main__":
    for case_name in sys.argv[1:] or CASES:
        write(DATA / "families" / case_name, CASES[case_name])
