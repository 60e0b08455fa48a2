"""Whole models beside the CPU in float32.

The weights are random, which costs the same as trained ones and needs no download.
"""

import copy
import functools

import torch
import transformers
from harness import Case

PROMPT_TOKENS = 256


@functools.cache
def resnet(device):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(num_labels=1000)  # The defaults are ResNet-50's.
    model = transformers.ResNetForImageClassification(config).to(device).train()
    batch = torch.randn(16, 3, 224, 224).to(device), torch.randint(1000, (16,)).to(device)
    # A rate of 0 does all the work of a step, and leaves every contender with the same weights.
    return model, torch.optim.SGD(model.parameters(), lr=0, momentum=0.9), batch


def training_step(device, scaler):
    model, optimizer, (images, labels) = resnet(device)
    optimizer.zero_grad()
    with torch.autocast(device, torch.float16, enabled=scaler.is_enabled()):
        loss = model(images, labels=labels).loss
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    return loss.item()


def resnet_case(name, autocast):
    scaler = torch.amp.GradScaler("npu", init_scale=128, enabled=autocast)
    ours = functools.partial(training_step, "npu", scaler)
    theirs = functools.partial(training_step, "cpu", torch.amp.GradScaler("cpu", enabled=False))

    def check():
        torch.testing.assert_close(ours(), theirs(), rtol=1e-2 if autocast else 1e-4, atol=0)
        assert scaler.get_scale() in (1, 128), "a gradient overflowed, so the step was skipped"

    return Case(f"ResNet-50 training step, {name}", "batch 16", ours, {"CPU": theirs}, check)


@functools.cache
def gpt2(device):
    if device == "npu":
        return copy.deepcopy(gpt2("cpu")).to(device, torch.bfloat16)
    return transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()


@torch.no_grad()
def prefill(device):
    return gpt2(device)(torch.arange(PROMPT_TOKENS, device=device)[None], logits_to_keep=1)


@functools.cache
def prompt_cache(device):
    _logits, cache = prefill(device).values()
    return cache


@torch.no_grad()
def decode(device):
    cache = prompt_cache(device)
    # The cache goes by position, since transformers has renamed the argument.
    output = gpt2(device)(torch.tensor([[42]], device=device), cache)
    cache.crop(-1)
    return output


def gpt2_case(family, name, run):
    def check():
        ours, theirs = run("npu").logits.cpu().float(), run("cpu").logits
        assert (ours - theirs).norm() < 0.03 * theirs.norm()

    return Case(family, name, lambda: run("npu"), {"CPU": lambda: run("cpu")}, check)


def cases():
    yield resnet_case("float32", autocast=False)
    yield resnet_case("float16 autocast", autocast=True)
    resnet.cache_clear()
    yield gpt2_case("GPT-2 prefill, bfloat16", f"{PROMPT_TOKENS} tokens", prefill)
    yield gpt2_case("GPT-2 decoding, bfloat16", f"1 token after {PROMPT_TOKENS}", decode)
