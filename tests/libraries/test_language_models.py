"""Families of transformers' models take other code paths on any device but the CPU."""

import copy

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
FAMILIES = {
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "mixtral": {"num_local_experts": 4},
    "mistral": {"sliding_window": 4},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_loss_and_gradients_are_the_cpus(family):
    config = AutoConfig.for_model(family, **SIZES, **HEADS, **FAMILIES[family])
    twin, tokens = AutoModelForCausalLM.from_config(config), torch.randint(64, (2, 9))
    results = []
    for model in (copy.deepcopy(twin).npu(), twin):
        ids = tokens.to(model.device)
        loss = model(ids, labels=ids).loss
        results.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    torch.testing.assert_close(*results, check_device=False)
