"""Trains with DeepSpeed's ZeRO. On the npu, its AdamW is FusedAdam."""

import argparse
import json
from pathlib import Path

import deepspeed
import torch
import transformers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--stage", type=int, default=2, choices=[0, 1, 2, 3])
parser.add_argument("--bf16", action="store_true")
options = parser.parse_args()

config = {
    "train_batch_size": 8,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.003, "weight_decay": 0.1}},
    "gradient_clipping": 1.0,
    "bf16": {"enabled": options.bf16},
    "zero_optimization": {
        "stage": options.stage,
        # The default buckets take 2 GB on each rank.
        "reduce_bucket_size": 100_000,
        "allgather_bucket_size": 100_000,
        "stage3_gather_16bit_weights_on_model_save": True,
    },
}
model = transformers.AutoModelForCausalLM.from_pretrained("tiny/model").train()
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)

tokenizer = transformers.AutoTokenizer.from_pretrained("tiny/model")
chats = [json.loads(line)["messages"] for line in Path("tiny/chats.jsonl").read_text().splitlines()]
mine = chats[engine.global_rank :: engine.world_size]
tokens = tokenizer.apply_chat_template(mine, return_tensors="pt")["input_ids"].to(engine.device)

for _ in range(5):
    loss = engine(tokens, labels=tokens).loss
    engine.backward(loss)
    engine.step()
    total = loss.detach().clone()
    torch.distributed.all_reduce(total)
    if engine.global_rank == 0:
        print(f"loss {total.item() / engine.world_size:.6f}")

engine.save_16bit_model("tiny/deepspeed")
torch.distributed.destroy_process_group()
