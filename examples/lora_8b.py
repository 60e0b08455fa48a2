"""Fine-tunes Llama 3 8B with LoRA through `Trainer`. Will it fit one card?

    foothill run --dry examples/lora_8b.py

Its weights and tokens are random, so nothing is downloaded.
"""

import argparse

import torch
import torch_npu  # noqa: F401
from torch import nn
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments


class LoRA(nn.Module):
    """A frozen linear layer, and an update of low rank that is trained."""

    def __init__(self, base: nn.Linear, rank: int = 16) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.base(x) + self.up(self.down(x))


parser = argparse.ArgumentParser()
parser.add_argument("--layers", type=int, default=32)
parser.add_argument("--tokens", type=int, default=4096)
options = parser.parse_args()

config = LlamaConfig(
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=options.layers,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=8192,
    use_cache=False,
)
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).requires_grad_(False)
for layer in model.model.layers:
    for name in ("q_proj", "k_proj", "v_proj", "o_proj"):
        setattr(layer.self_attn, name, LoRA(getattr(layer.self_attn, name)))

tokens = torch.randint(config.vocab_size, (64, options.tokens))
arguments = TrainingArguments(
    output_dir="lora-8b",
    per_device_train_batch_size=1,
    gradient_checkpointing=True,
    bf16=True,
    logging_steps=1,
    disable_tqdm=True,
    report_to="none",
)
dataset = [{"input_ids": row, "labels": row} for row in tokens]
Trainer(model, arguments, train_dataset=dataset).train()
