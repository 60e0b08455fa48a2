model: tiny/model
model_type: qwen3
template: qwen3_nothinking
dataset: tiny/chats.jsonl
output_dir: tiny/ms-swift
add_version: false
check_model: false # It would ask ModelScope for a newer one.

tuner_type: full
torch_dtype: float32
bf16: false
fp16: false
optim: adamw_torch_npu_fused
external_plugins: examples/recipes/keep_gradients.py
learning_rate: 0.003
per_device_train_batch_size: 4
gradient_accumulation_steps: 1
max_steps: 5
logging_steps: 1
report_to: none
