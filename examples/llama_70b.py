"""Trains Llama 3 70B with FSDP2, on sequences of 4,096 tokens. Will it fit 64 cards?

    foothill run --dry --world 64 examples/llama_70b.py

It is an ordinary script for torchrun. Its weights and tokens are random, so nothing is downloaded.
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

parser = argparse.ArgumentParser()
parser.add_argument("--layers", type=int, default=80)
parser.add_argument("--tokens", type=int, default=4096)
options = parser.parse_args()

torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("hccl")

config = LlamaConfig(
    vocab_size=128256,
    hidden_size=8192,
    intermediate_size=28672,
    num_hidden_layers=options.layers,
    num_attention_heads=64,
    num_key_value_heads=8,
    max_position_embeddings=8192,
    use_cache=False,
)
with torch.device("meta"):
    model = LlamaForCausalLM(config)
model.gradient_checkpointing_enable()
policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
for module in [*model.model.layers, model]:
    fully_shard(module, mp_policy=policy)
model.to_empty(device="npu")
model.init_weights()

optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
for step in range(100_000):
    tokens = torch.randint(config.vocab_size, (1, options.tokens)).npu()
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    if dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.3f}")
    optimizer.step()
    optimizer.zero_grad()
