"""Ascend's backends for torch.compile, against eager mode."""

import copy

import npugraph_ex
import pytest
import torch
import torch_npu
import torchair
from support import findings, launches, use_chip
from torch import nn
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    # That resets only the backends in use, and another test may have marked a step without one.
    torch._dynamo.lookup_backend("npugraphs").reset()


def rand(*sizes):
    return torch.randn(sizes or 4).npu()


def torchairs(mode, **changes):
    config = torchair.CompilerConfig()
    config.mode = mode
    for name, value in changes.items():
        setattr(config, name, value)
    return torchair.get_npu_backend(compiler_config=config)


BACKENDS = [
    "npu",
    "npugraphs",
    "npugraph_ex",
    torchairs("npugraph_ex"),
    npugraph_ex.get_npu_backend(),
]


@pytest.mark.parametrize("backend", BACKENDS)
@torch.no_grad()
def test_inference_with_a_cache_and_changing_shapes(backend):
    def step(x, cache):
        cache[: len(x)].add_(layer(x))
        return torch_npu.npu_fast_gelu(cache).sum(0), x[1:]

    layer, compiled = nn.Linear(4, 4).npu(), torch.compile(step, backend=backend, fullgraph=True)
    caches = [torch.zeros(6, 4).npu() for _ in range(2)]
    for rows in (2, 3, 2, 3, 5):
        x = rand(4, rows + 1).t()[1:]
        layer.weight.mul_(0.5)
        assert_close(compiled(x, caches[0]), step(x, caches[1]))
    assert_close(*caches)


@pytest.mark.parametrize("backend", ["npu", "npugraphs"])
def test_training(backend):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1)).npu()
    twin, compiled = copy.deepcopy(model), torch.compile(model, backend=backend)
    for _ in range(3):
        x, y = rand(5, 4), rand(5, 4)
        for module in (compiled, twin):
            optimizer = torch.optim.SGD(module.parameters(), 0.1)
            optimizer.zero_grad()
            (module(x) * module(y)).sum().backward()
            optimizer.step()
    assert_close(model.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_chips_rules_apply_at_the_programs_line(backend):
    use_chip("310P")
    x = torch.ones(4).bfloat16().npu()
    with findings() as found, pytest.raises(RuntimeError, match="bfloat16"):
        torch.compile(lambda x: x.sin(), backend=backend)(x)
    assert any("x.sin()" in it.source.code for it in found if it.kind.value == "refusal")


def test_npugraphs_refuses_an_old_result():
    function = torch.compile(lambda x: x * 2, backend="npugraphs")
    old = function(rand())
    kept, new = old.clone(), function(rand())
    with pytest.raises(RuntimeError, match="NPUGraphs that has been overwritten by a subsequent"):
        old + 1
    torch.compiler.npugraph_mark_step_begin()
    first, second = function(kept), function(kept * 2)
    assert torch.equal(first * 2, second) and new.shape == (4,)


def test_npugraphs_runs_eagerly_what_it_cannot_capture():
    x = rand()
    with findings() as found:
        y = torch.compile(lambda x: torch.special.bessel_j0(x) + 1, backend="npugraphs")(x)
    assert_close(y.cpu(), torch.special.bessel_j0(x.cpu()) + 1)
    assert {it.kind.value for it in found} == {"fallback"}


@pytest.mark.parametrize(
    ("options", "overwritten"),
    [({}, True), ({"clone_output": True}, False), ({"force_eager": True}, False)],
)
def test_the_next_call_overwrites_a_result(options, overwritten):
    function = torch.compile(lambda x: x * 2, backend="npugraph_ex", options=options)
    first, second = function(rand()), function(rand())
    assert torch.equal(first, second) == overwritten


@pytest.mark.parametrize("clone", [True, False])
def test_without_clone_input_the_first_input_is_the_graphs(clone):
    function = torch.compile(lambda x: x * 2, backend="npugraph_ex", options={"clone_input": clone})
    first, second = rand(), rand()
    function(first)
    assert torch.equal(function(second), second * 2)
    assert torch.equal(first, second) != clone


def test_past_the_capture_limit_it_is_eager_for_good():
    options = {"capture_limit": 2}
    function = torch.compile(lambda x: x * 2, backend="npugraph_ex", dynamic=True, options=options)
    for rows, is_replayed in [(2, True), (3, True), (2, True), (4, False), (2, False)]:
        assert torch.equal(function(rand(rows)), function(rand(rows))) == is_replayed


def test_a_given_pool_is_shared():
    x, options = rand(1 << 22), {"use_graph_pool": torch.npu.graph_pool_handle()}
    options["clone_input"] = False
    first = torch.compile(lambda x: x.sin().sum(), backend="npugraph_ex", options=options)
    second = torch.compile(lambda x: x.cos().sum(), backend="npugraph_ex", options=options)
    first(x)
    before = torch.npu.memory_reserved()
    second(x)
    assert torch.npu.memory_reserved() == before


def test_npugraph_ex_has_no_backward_and_no_host_waits():
    y = torch.compile(nn.Linear(4, 1).npu(), backend="npugraph_ex")(rand())
    with pytest.raises(RuntimeError, match="has no backward"):
        y.backward()
    with pytest.raises(RuntimeError, match="107030"):
        torch.compile(lambda x: x.cpu() + 1, backend="npugraph_ex")(rand())


def test_it_goes_into_an_outer_capture():
    x, function = rand(), torch.compile(lambda x: x * 2, backend="npugraph_ex")
    function(x)
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        y = function(x)
    x.add_(1)
    graph.replay()
    assert torch.equal(y, x * 2)


def test_options_are_checked():
    config = torchair.CompilerConfig()
    config.experimental_config.frozen_parameter = True
    assert config.experimental_config.frozen_parameter.value and config.mode == "max-autotune"
    with pytest.raises(ValueError, match=r"did you mean 'debug\.run_eagerly'"):
        config.debug.run_eager = True
    with pytest.raises(ValueError, match=r"mode must be one of .* but got 'fast'"):
        config.mode = "fast"
    with pytest.warns(DeprecationWarning):
        torchairs("reduce-overhead")
    for keywords in ({"options": {"clone_outputs": True}}, {"mode": "reduce-overhead"}):
        with pytest.raises(Exception, match=r"Invalid option 'clone_outputs'|take no mode"):
            torch.compile(lambda x: x + 1, backend="npugraph_ex", **keywords)(rand())


def test_the_programs_passes_and_decompositions_run():
    def to_cosine(gm, inputs, config):
        for node in gm.graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
            node.target = torch.ops.aten.cos.default

    x = rand()
    backend = torchairs("npugraph_ex", post_grad_custom_post_pass=to_cosine)
    assert torch.equal(torch.compile(lambda x: x.sin(), backend=backend)(x), x.cos())
    backend = torchair.get_npu_backend(
        custom_decompositions={torch.ops.aten.exp.default: torch.neg}
    )
    assert torch.equal(torch.compile(lambda x: x.exp(), backend=backend)(x), -x)


def test_a_program_for_the_graph_engine():
    class Model(nn.Module):
        def decode(self, query, cache, lengths):
            with torchair.scope.npu_stream_switch("1"), torchair.scope.super_kernel("a", ""):
                query = torchair.scope.npu_wait_tensor(query, cache) * 2
            return torchair.ops.npu_fused_infer_attention_score(
                query, cache, cache, actual_seq_lengths_kv=lengths, num_heads=2, input_layout="BNSD"
            )[0]

    query, cache = rand(1, 2, 1, 16).half(), rand(1, 2, 9, 16).half()
    decode = torchair.inference.cache_compile(Model().decode, dynamic=False, ge_cache=True)
    for length in (3, 8):
        lengths, keys = torch.tensor([length]).npu(), cache[:, :, :length].cpu().float()
        with launches() as launched:
            result = decode(query, cache, lengths)
        expected = nn.functional.scaled_dot_product_attention(
            query.cpu() * 2.0 + torch.zeros(1), keys, keys, scale=1
        )
        assert_close(result.cpu(), expected.half())
        assert launched[-1].name == "npu_fused_infer_attention_score"


def test_the_packages_are_inside_torch_npu_too():
    from torch_npu.dynamo.torchair.configs.compiler_config import CompilerConfig

    assert CompilerConfig is torchair.CompilerConfig
