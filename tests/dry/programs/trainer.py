import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

config = LlamaConfig(
    vocab_size=4096, hidden_size=128, intermediate_size=128, num_hidden_layers=1, head_dim=4
)
arguments = TrainingArguments(
    "out", max_steps=6, save_steps=2, save_total_limit=1, logging_steps=1, report_to="none"
)
dataset = [{"input_ids": row, "labels": row} for row in torch.randint(4096, (8, 16))]
Trainer(LlamaForCausalLM(config), arguments, train_dataset=dataset).train()
