"""Models through transformers' own Ascend flash attention path, unmodified."""

import copy

import pytest
import torch
from torch.testing import assert_close

transformers = pytest.importorskip("transformers")


@pytest.fixture
def layouts(monkeypatch):
    """The input_layout of each call that transformers makes."""
    from transformers.integrations import npu_flash_attention

    seen, op = set(), npu_flash_attention.npu_fusion_attention

    def watched(*args, **kwargs):
        seen.add(kwargs.get("input_layout") or args[4])
        return op(*args, **kwargs)

    monkeypatch.setattr(npu_flash_attention, "npu_fusion_attention", watched)
    return seen


def with_flash_attention(model):
    model = copy.deepcopy(model).npu()
    model.set_attn_implementation("flash_attention_2")
    return model


def assert_same_tokens(model, ids, mask, count):
    # Near ties would decide this in float16. To stay in float32, transformers looks for a Linear
    # layer in each attention module, on any device, and GPT-2 has none.
    for block in model.transformer.h:
        block.attn.unused = torch.nn.Linear(1, 1)
    flash = with_flash_attention(model)
    options = {"max_new_tokens": count, "do_sample": False, "pad_token_id": 0}
    expected = model.generate(ids, attention_mask=mask, **options)
    ours = flash.generate(ids.npu(), attention_mask=mask.npu(), **options)
    assert ours.tolist() == expected.tolist()
    assert len(expected[0, -count:].unique()) > 2


def small_gpt2():
    sizes = {"vocab_size": 99, "n_positions": 32, "n_embd": 32, "n_layer": 2, "n_head": 4}
    tokens = {"bos_token_id": None, "eos_token_id": None}
    config = transformers.GPT2Config(**sizes, **tokens, initializer_range=0.3)
    return transformers.GPT2LMHeadModel(config).eval()


def batch(lengths):
    mask = (torch.arange(max(lengths), 0, -1) <= torch.tensor(lengths)[:, None]).long()
    return torch.randint(1, 99, mask.shape) * mask, mask


@pytest.mark.parametrize(("lengths", "layout"), [([7, 7], "BSND"), ([7, 3, 5], "TND")])
def test_a_small_model_generates_the_cpus_tokens(layouts, lengths, layout):
    assert_same_tokens(small_gpt2(), *batch(lengths), 12)
    assert layouts == {layout}


def test_a_float16_model_has_the_cpus_logits(layouts):
    model, (ids, mask) = small_gpt2().half(), batch([7, 3, 5])
    ours = with_flash_attention(model)(ids.npu(), attention_mask=mask.npu()).logits
    expected = model.float()(ids, attention_mask=mask).logits
    assert_close(ours.cpu().float()[mask.bool()], expected[mask.bool()], rtol=0, atol=0.05)
    assert layouts == {"TND"}


def test_a_padded_batch_has_the_cpus_gradients(layouts):
    ids, mask = batch([7, 3, 5])
    sizes = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, **heads, initializer_range=0.3)
    model = transformers.LlamaForCausalLM(config)
    flash = with_flash_attention(model)
    for each in (model, flash):
        kept = mask.to(each.device)
        logits = each(ids.to(each.device), attention_mask=kept).logits
        logits[kept.bool()].square().mean().backward()
    for ours, expected in zip(flash.parameters(), model.parameters(), strict=True):
        assert_close(ours.grad.cpu(), expected.grad, rtol=1e-4, atol=1e-5)
    assert layouts == {"TND"}


@pytest.mark.slow
def test_pretrained_gpt2_generates_the_cpus_tokens(layouts):
    name = "openai-community/gpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    prompts = ["The foothills of the mountain were", "Once"]
    for texts in (prompts[:1], prompts):
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        assert_same_tokens(model, inputs.input_ids, inputs.attention_mask, 20)
    assert layouts == {"BSND", "TND"}


@pytest.mark.slow
def test_pretrained_gpt2_as_users_load_it(layouts):
    name = "openai-community/gpt2"
    load = transformers.AutoModelForCausalLM.from_pretrained
    flash = load(name, dtype=torch.float16, attn_implementation="flash_attention_2").npu()
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        "Once upon a time", return_tensors="pt"
    )
    options = {"max_new_tokens": 16, "do_sample": False, "pad_token_id": 0}
    expected = load(name).generate(**inputs, **options)
    assert flash.generate(**inputs.to("npu"), **options).tolist() == expected.tolist()
    assert layouts == {"BSND"}
