"""Fine-tunes with trl. It takes the fields of SFTConfig as options, or in a file: --config."""

import keep_gradients  # noqa: F401
from datasets import Dataset
from trl import SFTConfig, SFTTrainer, TrlParser

[options] = TrlParser(SFTConfig).parse_args_and_config()
chats = Dataset.from_json("tiny/chats.jsonl")
SFTTrainer("tiny/model", options, train_dataset=chats).train()
