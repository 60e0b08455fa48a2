"""Language models in eager mode, beside the CPU in float32.

The tiny one is of the kind that fills test suites: its time goes on calls, not on arithmetic.
The weights are random, which costs the same as trained ones and needs no download.
"""

import copy
import dataclasses
import functools

import torch
import transformers
from harness import Case

TINY_QWEN3 = transformers.Qwen3Config(
    vocab_size=1024,
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=16,
)
SMOLLM2_135M = transformers.LlamaConfig(
    vocab_size=49152,
    hidden_size=576,
    intermediate_size=1536,
    num_hidden_layers=30,
    num_attention_heads=9,
    num_key_value_heads=3,
    tie_word_embeddings=True,
)


def twins(config, dtype):
    """One model, on the npu in `dtype` and on the CPU in float32."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).to(dtype)
    return copy.deepcopy(model).npu(), model.float()


def trainer(model, tokens, **options):
    tokens = tokens.to(model.device)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-4, **options)

    def step():
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def training_case(family, config, dtype, batch, **options):
    tokens = torch.randint(config.vocab_size, batch)
    ours, theirs = (trainer(model, tokens, **options) for model in twins(config, dtype))

    def check():
        for _ in range(2):  # The second loss shows the gradients and the update.
            rtol = 1e-5 if dtype == torch.float32 else 2e-2
            torch.testing.assert_close(ours(), theirs(), rtol=rtol, atol=0)

    name = f"{batch[0]} x {batch[1]} tokens, {'fused ' if options else ''}AdamW"
    return Case(family, name, ours, {"CPU": theirs}, check)


def decoding_case(family, config, new_tokens):
    prompt = torch.randint(config.vocab_size, (1, 16))

    def generate(model):
        return model.generate(
            prompt.to(model.device),
            do_sample=False,
            min_new_tokens=new_tokens,
            max_new_tokens=new_tokens,
        ).tolist()

    ours, theirs = (
        functools.partial(generate, model.eval()) for model in twins(config, torch.float32)
    )

    def check():
        assert ours() == theirs()

    return Case(family, f"{new_tokens} tokens after 16", ours, {"CPU": theirs}, check)


def steadied(case):
    """The ratios of tiny models are near 1, and a few rounds move them by a tenth."""
    return dataclasses.replace(case, min_rounds=100)


def cases():
    for options in ({}, {"fused": True}):
        yield steadied(
            training_case("tiny Qwen3 training step", TINY_QWEN3, torch.float32, (2, 32), **options)
        )
    yield steadied(decoding_case("tiny Qwen3 decoding", TINY_QWEN3, new_tokens=16))
    yield training_case(
        "SmolLM2-135M training step, bfloat16", SMOLLM2_135M, torch.bfloat16, (1, 256)
    )
