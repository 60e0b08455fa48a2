model_name_or_path: tiny/model
template: qwen3_nothink
dataset_dir: tiny
dataset: chats
output_dir: tiny/llama-factory

stage: sft
do_train: true
finetuning_type: lora
optim: adamw_torch_npu_fused
learning_rate: 0.003
per_device_train_batch_size: 4
gradient_accumulation_steps: 1
max_steps: 5
logging_steps: 1
report_to: none
