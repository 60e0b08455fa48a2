"""Writes what the recipes train on, into tiny/: a small random Qwen3, and eight chats."""

import json
from pathlib import Path

import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

# One token for each byte, and Qwen's marks of a chat.
tokens = [*sorted(ByteLevel.alphabet()), "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
tokenizer = transformers.Qwen2Tokenizer(
    vocab={token: number for number, token in enumerate(tokens)},
    merges=[],
    eos_token="<|im_end|>",
    extra_special_tokens=["<|im_start|>"],
    chat_template=(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    ),
)
tokenizer.save_pretrained("tiny/model")

torch.manual_seed(0)
config = transformers.Qwen3Config(
    vocab_size=len(tokens),
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=2,
    num_attention_heads=2,
    num_key_value_heads=1,
    head_dim=64,
    eos_token_id=tokenizer.eos_token_id,
    pad_token_id=tokenizer.pad_token_id,
)
transformers.Qwen3ForCausalLM(config).save_pretrained("tiny/model")

chats = [
    [{"role": "user", "content": f"{n} + {n}?"}, {"role": "assistant", "content": f"{2 * n}."}]
    for n in range(11, 19)
]
Path("tiny/chats.jsonl").write_text("".join(json.dumps({"messages": c}) + "\n" for c in chats))

# LLaMA-Factory's description of that file.
chats_info = {
    "file_name": "chats.jsonl",
    "formatting": "openai",
    "columns": {"messages": "messages"},
}
chats_info["tags"] = {
    **{"role_tag": "role", "content_tag": "content"},
    **{"user_tag": "user", "assistant_tag": "assistant"},
}
Path("tiny/dataset_info.json").write_text(json.dumps({"chats": chats_info}))
