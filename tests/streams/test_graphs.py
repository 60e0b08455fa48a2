"""Capture and replay, against eager mode."""

import copy
import gc
import json

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from support import capture, findings, races, use_chip
from torch import nn
from torch.npu import NPUGraph, Stream, current_stream, stream
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def rand(*sizes):
    return torch.randn(sizes or 8).npu()


def test_a_capture_runs_nothing_and_each_replay_runs_everything():
    x = torch.ones(4).npu()
    graph, y = capture(lambda: x.add_(1).sin() * 2)
    assert x.tolist() == [1] * 4 and y.isnan().all()
    for count in (2.0, 3.0):
        graph.replay()
        assert_close(y.cpu(), torch.full((4,), count).sin() * 2)


def test_numbers_and_shapes_are_frozen():
    x, settings = torch.arange(4.0).npu(), {"scale": 2, "rows": 3}
    graph, y = capture(lambda: x[: settings["rows"]] * settings["scale"])
    settings.update(scale=5, rows=1)
    x.t_().unsqueeze_(0)
    graph.replay()
    assert y.tolist() == [0, 2, 4]


def test_a_capture_reads_no_values():
    table, rows = rand(4, 3), torch.full((2,), 99).npu()
    graph, y = capture(lambda: (table[rows], rows // (rows - 99)))
    with pytest.raises(IndexError):
        graph.replay()
    rows.fill_(1)
    graph.replay()
    assert_close(y[0], table[[1, 1]])


def test_bad_input_fails_during_the_capture():
    x, host = rand(2, 3), torch.ones(2, 3)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        capture(lambda: x @ x)
    with pytest.raises(RuntimeError, match="same device"):
        capture(lambda: x + host)
    assert not torch.npu.is_current_stream_capturing() and current_stream().stream_id == 0


def test_a_replay_is_deaf_to_the_callers_modes():
    x, weight = rand(4, 4), rand(4, 4).requires_grad_()
    graph, y = capture(lambda: x @ weight)
    with torch.autocast("npu"), torch.inference_mode(), torch.device("meta"):
        graph.replay()
    assert torch.equal(y, x @ weight)


def test_packed_weights_stay_fresh_in_both_directions():
    x, weight = rand(64, 256), rand(256, 256)
    graph, y = capture(lambda: (F.linear(x, weight), weight.mul_(2))[0])
    for _ in range(4):
        expected = F.linear(x.cpu(), weight.cpu())
        for _ in range(3):
            assert_close(F.linear(x, weight).cpu(), expected, atol=1e-3, rtol=1e-4)
        graph.replay()
        assert_close(y.cpu(), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("free", ["del", "resize"])
def test_a_freed_input_is_stale_and_its_memory_safe(free):
    with races() as found:
        held = [torch.ones(1 << 20).npu()]
        graph, y = capture(lambda: held[0].add_(1).sum())
        held.pop() if free == "del" else held[0].untyped_storage().resize_(0)
        torch.npu.empty_cache()
        others = [torch.zeros(1 << 20, device="npu") for _ in range(8)]
        graph.replay()
    assert y.item() == 2 << 20 and not any(other.any() for other in others)
    assert found and all("freed or replaced since its capture" in it.detail for it in found)


def test_a_cpu_scalar_is_frozen():
    with races() as found:
        x, scale = torch.ones(2).npu(), torch.tensor(2.0)
        graph, y = capture(lambda: x * scale)
        graph.replay()
        scale.fill_(3)
        graph.replay()
    assert y.tolist() == [2, 2]
    assert [(it.count, "CPU tensor has changed" in it.detail) for it in found] == [(1, True)]


@pytest.mark.parametrize("shared", [False, True])
def test_graphs_that_share_a_pool_overwrite_each_other(shared):
    with races() as found:
        x = rand()
        first, _ = capture(lambda: x.sin().cos().exp().sum())
        second, y = capture(lambda: x + 1, pool=first.pool() if shared else None)
        first.replay()
        second.replay()
        assert torch.equal(y, x + 1)
        first.replay()
        assert torch.equal(y, x + 1) != shared
    assert ["shares its pool" in it.detail for it in found] == [True] * shared


def test_a_pool_lasts_as_long_as_its_graphs_and_tensors():
    def reserved():
        gc.collect()
        torch.npu.empty_cache()
        return torch.npu.memory_reserved()

    x, pool = rand(1 << 22), torch.npu.graph_pool_handle()
    before = reserved()
    first, _ = capture(lambda: x.sin().cos().sum(), pool=pool)
    one = reserved()
    second, y = capture(lambda: x.cos().sin().sum(), pool=pool)
    assert reserved() == one > before and first.pool() == second.pool() == pool
    second.replay()
    weak = torch_npu._C._weak_ref_tensor(y)
    del _, y, first
    second.reset()
    assert reserved() == one and weak == x.cos().sin().sum()
    del weak
    assert reserved() <= before


def test_weak_references_pass_results_between_graphs():
    with races() as found:
        x = rand()
        first, y = capture(x.sin)
        y = torch_npu._C._weak_ref_tensor(y)
        second, z = capture(lambda: y * 2, pool=first.pool())
        for _ in range(2):
            x.add_(1)
            first.replay()
            second.replay()
            assert torch.equal(z, x.sin() * 2)
    assert found == []


def test_side_streams_replay_in_the_captured_order():
    def work():
        y = x * 2
        side.wait_stream(current_stream())
        with stream(side):
            assert torch.npu.is_current_stream_capturing()
            z = y + 1
        w = y.sin()
        current_stream().wait_stream(side)
        return z * w

    with races() as found:
        x, side = rand(), Stream()
        graph, result = capture(work)
        for _ in range(2):
            x.add_(1)
            graph.replay()
            assert torch.equal(result, (x * 2 + 1) * (x * 2).sin())
    assert found == []


def test_pinned_copies_use_the_host_buffer_at_each_replay():
    source = torch.zeros(3).pin_memory()
    graph, y = capture(lambda: (source.npu(non_blocking=True) + 1).to("cpu", non_blocking=True))
    for value in (1, 2):
        source.fill_(value)
        graph.replay()
        torch.npu.synchronize()
        assert y.is_pinned() and y.tolist() == [value + 1] * 3


@pytest.mark.parametrize("own", [False, True])
def test_replays_draw_the_numbers_of_eager_mode(own):
    generator = torch.Generator("npu") if own else torch.npu.default_generators[0]
    x = torch.ones(64).npu()

    def draw():
        options = {"generator": generator}
        drawn = [torch.rand(3, device="npu", **options), torch.multinomial(x, 2, **options)]
        return drawn + [F.dropout(x)] * (not own)

    generator.manual_seed(1)
    expected = [draw(), draw()]
    generator.manual_seed(1)
    graph, results = capture(draw)
    for step in expected:
        graph.replay()
        assert_close(results, step, rtol=0, atol=0)


def test_a_checkpoint_draws_the_same_mask_twice():
    x = torch.ones(256).npu().requires_grad_()

    def work():
        y = checkpoint(F.dropout, x, use_reentrant=False)
        return y, *torch.autograd.grad(y.sum(), x)

    graph, (y, gradient) = capture(work)
    masks = []
    for _ in range(2):
        graph.replay()
        assert torch.equal(y, gradient)
        masks.append(y.clone())
    assert not torch.equal(*masks)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d(4)
        self.recurrent, self.last = nn.LSTM(8, 8, batch_first=True), nn.LayerNorm(4)

    def forward(self, x):
        x = self.recurrent(self.norm(self.conv(x)))[0][:, None]
        x = F.scaled_dot_product_attention(x, x, x, is_causal=True)[:, 0]
        return self.last(torch_npu.npu_fast_gelu(F.max_pool1d(x, 2)))


def test_a_whole_training_step():
    model, x = Mixed().npu(), rand(3, 4, 8)
    twin = copy.deepcopy(model)

    def step(module):
        optimizer = torch.optim.SGD(module.parameters(), 0.1)
        optimizer.zero_grad()
        module(x).sin().sum().backward()
        optimizer.step()

    graph, _ = capture(lambda: step(model))
    for _ in range(3):
        x.normal_()
        graph.replay()
        step(twin)
    assert_close(model.state_dict(), twin.state_dict(), rtol=1e-3, atol=1e-3)


def test_graphed_callables_train_like_their_modules():
    first, second = nn.Linear(5, 8).npu(), nn.Sequential(nn.Tanh(), nn.Linear(8, 2)).npu()
    twin = copy.deepcopy(nn.Sequential(first, second))
    samples = (rand(3, 5),), (rand(3, 8).requires_grad_(),)
    with races() as found:
        model = nn.Sequential(*torch.npu.make_graphed_callables((first, second), samples))
        for _ in range(3):
            x = rand(3, 5)
            for module in (model, twin):
                optimizer = torch.optim.SGD(module.parameters(), 0.1)
                optimizer.zero_grad()
                module(x).square().sum().backward()
                optimizer.step()
    assert_close(model.state_dict(), twin.state_dict())
    assert found == []
    assert model.eval()(rand(7, 5)).shape == (7, 2)


def test_what_graphed_callables_refuse():
    with pytest.raises(RuntimeError, match="only tensors"):
        torch.npu.make_graphed_callables(torch.add, (rand(), 1))
    with torch.autocast("npu"), pytest.raises(RuntimeError, match="cache_enabled=False"):
        torch.npu.make_graphed_callables(torch.sin, (rand(),))


@pytest.mark.skipif(not hasattr(torch.accelerator, "Graph"), reason="PyTorch lacks it")
def test_the_accelerators_graph():
    x, graph = torch.ones(2).npu(), torch.accelerator.Graph()
    with torch.Stream() as side, graph:
        assert side.is_capturing()
        x.add_(1)
    graph.replay()
    assert x.tolist() == [2, 2]


def test_a_compiled_kernel_is_captured():
    x, function = rand(), torch.compile(lambda x: (x.sin() + 1) * x)
    function(x)
    graph, y = capture(lambda: function(x))
    x.add_(1)
    graph.replay()
    assert_close(y, (x.sin() + 1) * x)


def test_overflow_saturates_in_a_replay():
    use_chip("310P")
    torch.npu.set_compile_mode(jit_compile=False)
    x = torch.full((2,), 6e4).half().npu()
    graph, y = capture(lambda: x + x)
    graph.replay()
    assert y.tolist() == [65504] * 2 and torch.npu.get_npu_overflow_flag()


ILLEGAL = {
    "item": (lambda x: x[0].item(), 107027),
    "equal": (lambda x: torch.equal(x, x), 107027),
    "nonzero": (lambda x: x.nonzero(), 107027),
    "mask": (lambda x: x[x > 0], 107027),
    "pageable": (lambda x: torch.ones(1).npu(non_blocking=True), 107027),
    "stream": (lambda x: current_stream().synchronize(), 107027),
    "query": (lambda x: current_stream().query(), 107027),
    "event": (lambda x: current_stream().record_event().synchronize(), 107027),
    "device": (lambda x: torch.npu.synchronize(), 107027),
    "empty_cache": (lambda x: torch.npu.empty_cache(), 107027),
    "cpu": (lambda x: x.cpu(), 107030),
    "print": (str, 107030),
    "tensor": (lambda x: torch.tensor([1], device="npu"), 107030),
    "list of indices": (lambda x: x[[0, 1]], 107030),
    "fallback": (lambda x: torch.special.bessel_j0(x), 107030),
    "randperm": (lambda x: torch.randperm(3, device="npu"), "philox_engine_inputs"),
}


@pytest.mark.parametrize("name", ILLEGAL)
def test_an_illegal_call_raises_at_its_line_and_the_capture_goes_on(name):
    call, code = ILLEGAL[name]
    x, graph = torch.ones(4).npu(), NPUGraph()
    with findings() as found, torch.npu.graph(graph):
        with pytest.raises(RuntimeError, match=str(code)):
            call(x)
        x.add_(1)
    graph.replay()
    assert x.tolist() == [2] * 4
    (refusal,) = [it for it in found if it.kind.value == "refusal"]
    assert name in refusal.source.code or refusal.source.code == "call(x)"


@pytest.mark.parametrize(
    ("mode", "refused"), [("global", True), ("thread_local", True), ("relaxed", False)]
)
def test_the_mode_decides_about_copies_on_other_streams(mode, refused):
    x = torch.ones(1).npu()
    with torch.npu.graph(NPUGraph(), capture_error_mode=mode), stream(torch.npu.default_stream()):
        if refused:
            with pytest.raises(RuntimeError, match="107030"):
                x.cpu()
        else:
            assert x.cpu() == 1


def test_misuse_of_a_graph(tmp_path):
    graph, x = NPUGraph(), rand()
    for call, message in [
        (graph.replay, "Called NPUGraph::replay without a preceding successful capture"),
        (graph.pool, "without a preceding successful capture"),
        (graph.capture_begin, "must be captured on a non-default stream"),
        (graph.capture_end, "no capture has begun"),
        (lambda: graph.capture_begin(capture_error_mode="x"), "Unknown capture error mode"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()
    with pytest.warns(UserWarning, match="no graph to write"):
        graph.debug_dump(tmp_path / "graph.json")
    with stream(Stream()):
        graph.capture_begin()
        x.sin()
        with stream(Stream()), pytest.raises(RuntimeError, match="end on the same stream"):
            graph.capture_end()
        graph.capture_end()
        with pytest.raises(RuntimeError, match="already owns a captured graph"):
            graph.capture_begin()
        graph.debug_dump(tmp_path / "graph.json")
        graph.reset()
        graph.capture_begin()
        graph.reset()
        NPUGraph().capture_begin()  # Dropping it ends the capture.
        assert not torch.npu.is_current_stream_capturing()
    assert json.loads((tmp_path / "graph.json").read_text()) == [{"name": "sin", "tid": 0}]
