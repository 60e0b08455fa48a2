"""What a graph saves, and what race detection costs a program with one stream."""

import torch
from bench_models import resnet
from harness import Case
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

from foothill import _C
from foothill.report.journal import Collector

CONTEXT = 64


def llama(hidden):
    sizes = {"hidden_size": hidden, "intermediate_size": 4 * hidden, "vocab_size": 512}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=4)).npu()


def decoder(model):
    """A step that keeps all of its state on the device, and starts again when its cache is full."""
    cache, slots = StaticCache(model.config, CONTEXT), torch.arange(CONTEXT, device="npu")
    token, position = torch.zeros(2, 1, 1, dtype=torch.int64, device="npu")

    @torch.no_grad()
    def step():
        mask = (slots <= position)[None, None]
        logits = model(token, mask, position, cache, cache_position=position[0]).logits
        token.copy_(logits.argmax(-1))
        position.add_(1).remainder_(CONTEXT)
        for layer in cache.layers:
            if isinstance(getattr(layer, "cumulative_length", None), torch.Tensor):
                layer.cumulative_length.remainder_(CONTEXT)
        return token

    step()
    return step


def replay_case(hidden):
    model = llama(hidden).eval()
    eager, captured = decoder(model), decoder(model)
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        token = captured()

    def check():
        for _ in range(CONTEXT):
            graph.replay()
            assert torch.equal(token, eager())

    # The graph owns none of the step's tensors.
    replay = lambda step=captured: graph.replay()  # noqa: E731
    return Case(
        "replaying a decoding step", f"Llama, hidden size {hidden}", replay, {"eager": eager}, check
    )


def trainer(model, inputs):
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        model(**inputs()).loss.backward()
        optimizer.step()

    return step


def detection_case(family, name, step, repeats):
    def with_detection(on):
        def run():
            _C.detect_races(on)
            for _ in range(repeats):
                step()

        return run

    def check():
        with_detection(True)()
        assert _C.remembered_accesses() > 0

    return Case(family, name, with_detection(True), {"no detection": with_detection(False)}, check)


def cases():
    yield replay_case(64)
    yield replay_case(512)

    collector, family = Collector(), "detecting races"
    tokens = torch.randint(512, (2, 32))
    for hidden in (64, 512):
        name, given = (
            f"Llama, hidden size {hidden}",
            dict.fromkeys(["input_ids", "labels"], tokens.npu()),
        )
        yield detection_case(family, f"{name}, decoding", decoder(llama(hidden).eval()), 10)
        yield detection_case(family, f"{name}, training", trainer(llama(hidden), given.copy), 3)
    model, _, (images, labels) = resnet("npu")
    given = {"pixel_values": images[:2], "labels": labels[:2]}
    yield detection_case(family, "ResNet-50, training", trainer(model, given.copy), 1)
    resnet.cache_clear()

    pinned = tokens.pin_memory()

    def send():
        return dict.fromkeys(["input_ids", "labels"], pinned.npu(non_blocking=True))

    for hidden in (64, 512):
        name = f"Llama, hidden size {hidden}, training"
        yield detection_case(f"{family} with a copy pending", name, trainer(llama(hidden), send), 3)
    collector.finish()
