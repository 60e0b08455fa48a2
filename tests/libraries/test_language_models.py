"""Families of transformers' models take other code paths on any device but the CPU."""

import copy

import pytest
import torch
from support import capture, races
from transformers import AutoConfig, AutoModelForCausalLM, StaticCache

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


@torch.no_grad()
def test_a_captured_decoding_step_gives_the_eager_tokens():
    config = AutoConfig.for_model("llama", **SIZES, **HEADS, initializer_range=0.5)
    model, prompt = AutoModelForCausalLM.from_config(config).eval(), torch.randint(3, 64, (1, 4))
    expected = model.generate(prompt, max_new_tokens=12, do_sample=False, eos_token_id=None)[0, 4:]

    def step(tokens, positions):
        mask = (torch.arange(16, device="npu") <= positions[:, None])[None, None]
        logits = model(tokens, mask, positions[None], cache, cache_position=positions).logits
        token.copy_(logits[:, -1:].argmax(-1))
        position.copy_(positions[-1:] + 1)

    with races() as found:
        cache = StaticCache(model.npu().config, 16)
        token, position = prompt[:, :1].npu(), torch.tensor([0]).npu()
        step(prompt.npu(), torch.arange(4).npu())
        graph, _ = capture(lambda: step(token, position))
        tokens = [token.item()]
        while len(tokens) < 12:
            graph.replay()
            tokens.append(token.item())
    assert tokens == expected.tolist() and len(set(tokens)) > 3 and found == []
