"""Small random language models, saved as vLLM loads them."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

_SHARED = {
    **{"vocab_size": 512, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2},
    **{"max_position_embeddings": 1024, "initializer_range": 0.06, "tie_word_embeddings": False},
    **{"bos_token_id": 0, "eos_token_id": 1},
}
_GROUPED_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 128, "norm_topk_prob": True}
CONFIGS = {
    "dense": lambda: transformers.Qwen3Config(**_SHARED, **_GROUPED_HEADS),
    "moe": lambda: transformers.Qwen3MoeConfig(
        **_SHARED, **_GROUPED_HEADS, **_EXPERTS, num_experts=4
    ),
    "mla": lambda: transformers.DeepseekV3Config(
        **_SHARED,
        **_EXPERTS,
        **{"num_attention_heads": 8, "num_key_value_heads": 8, "q_lora_rank": 128},
        **{"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1},
        **{"topk_method": "noaux_tc", "scoring_func": "sigmoid", "routed_scaling_factor": 1.0},
    ),
}


def save(kind, dtype, folder):
    """Gives the same model in float32 on the CPU, as the reference."""
    config = CONFIGS["dense" if kind == "w8a8" else kind]()
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    model.save_pretrained(folder)
    if kind == "w8a8":
        _quantize(model.float(), folder)
    return model.float()


def _quantize(model, folder):
    """int8 weights by channel and activations by token, in msModelSlim's files."""
    weights = load_file(folder / "model.safetensors")
    description = dict.fromkeys(weights, "FLOAT")
    for name, layer in model.named_modules():
        if not name.endswith("_proj"):
            continue
        stored = weights[f"{name}.weight"]
        scale = (stored.abs().amax(1, keepdim=True) / 126).to(stored.dtype)
        codes = (stored.float() / scale.float()).round().to(torch.int8)
        parts = {"weight": codes, "weight_scale": scale, "weight_offset": torch.zeros_like(scale)}
        weights |= {f"{name}.{part}": tensor for part, tensor in parts.items()}
        description |= {f"{name}.{part}": "W8A8_DYNAMIC" for part in parts}
        layer.weight.data = codes * scale.float()
        layer.register_forward_pre_hook(lambda layer, inputs: _rounded(*inputs))
    save_file(weights, folder / "model.safetensors")
    (folder / "quant_model_description.json").write_text(json.dumps(description))


def _rounded(x):
    scale = x.abs().amax(-1, keepdim=True) / 127
    return (x / scale).round() * scale
