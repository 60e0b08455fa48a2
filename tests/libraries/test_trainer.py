"""Released transformers and accelerate, unmodified. They keep global state, so tests fork."""

import functools

import accelerate
import torch
import transformers
from support import in_fork, races
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments


def test_the_libraries_find_the_device():
    def check():
        assert transformers.utils.is_torch_npu_available()
        assert transformers.utils.is_torch_bf16_gpu_available()
        assert accelerate.utils.is_npu_available()
        assert accelerate.Accelerator().device.type == "npu"
        assert set(accelerate.utils.get_max_memory()) == {0, 1, "cpu"}

    in_fork(check)


def small_model():
    torch.manual_seed(0)
    return LlamaForCausalLM(
        LlamaConfig(
            vocab_size=32,
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            attention_dropout=0.1,
        )
    )


def test_a_model_is_spread_over_two_devices(tmp_path):
    model, tokens = small_model().eval(), torch.randint(32, (2, 9))
    model.save_pretrained(tmp_path)
    places = {"model.embed_tokens": 0, "model.rotary_emb": 0, "model.layers.0": 0}
    places |= {"model.layers.1": 1, "model.norm": 1, "lm_head": 1}
    spread = LlamaForCausalLM.from_pretrained(tmp_path, device_map=places)
    assert {str(weight.device) for weight in spread.parameters()} == {"npu:0", "npu:1"}
    torch.testing.assert_close(spread(tokens.npu()).logits.cpu(), model(tokens).logits)


def train(folder, checkpoint=None):
    counting = [(torch.arange(12) + start) % 32 for start in range(32)]
    arguments = TrainingArguments(
        folder,
        bf16=True,
        max_steps=24,
        save_steps=12,
        logging_steps=6,
        learning_rate=1e-2,
        gradient_checkpointing=True,
        report_to=[],
    )
    trainer = Trainer(
        small_model(), arguments, train_dataset=[{"input_ids": x, "labels": x} for x in counting]
    )
    dtypes = set()
    trainer.model.lm_head.register_forward_hook(
        lambda _, __, y: dtypes.add((y.device.type, y.dtype))
    )
    with races() as found:
        trainer.train(resume_from_checkpoint=checkpoint)
    assert found == []
    assert dtypes == {("npu", torch.bfloat16)}
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[-1] < losses[0] / 2
    trainer.save_model()


def test_trainer_resumes_to_the_same_bits(tmp_path):
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    in_fork(functools.partial(train, whole))
    in_fork(functools.partial(train, resumed, whole / "checkpoint-12"))
    weights = [LlamaForCausalLM.from_pretrained(folder).state_dict() for folder in (whole, resumed)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
