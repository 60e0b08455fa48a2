"""Choosing devices, streams, events, generators and options."""

import ast
import copy
import re
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch_npu
from support import use_chip


def test_module_has_one_identity():
    import torch.npu.amp
    from torch_npu.npu.amp import GradScaler

    assert torch.npu is torch_npu.npu
    assert GradScaler is torch.npu.amp.GradScaler
    assert torch.accelerator.current_accelerator() == torch.device("npu")
    assert torch.accelerator.device_count() == torch.npu.device_count() == 2


@pytest.mark.parametrize(
    ("given", "name", "soc_version", "bfloat16"),
    [
        ("a2", "Ascend910B1", 220, True),
        ("A3", "Ascend910_9391", 250, True),
        ("910a", "Ascend910A", 102, False),
        ("310P", "Ascend310P3", 202, False),
        ("310B", "Ascend310B1", 240, True),
        ("950", "Ascend950DT", 260, True),
        ("ascend910b", "Ascend910B", 104, False),
        ("ASCEND910B4-1", "Ascend910B4-1", 225, True),
        ("Ascend950PR_9599", "Ascend950PR_9599", 260, True),
    ],
)
def test_chip_identity(given, name, soc_version, bfloat16):
    use_chip(given)
    assert torch.npu.get_device_name(1) == torch.npu.get_device_properties("npu:0").name == name
    assert torch.npu.get_soc_version() == soc_version
    assert torch.npu.is_bf16_supported() == bfloat16


def test_current_device_belongs_to_the_thread():
    seen = []
    with torch.npu.device("npu:1"):
        assert torch.ones(1, device="npu").device == torch.ones(1).npu().device
        assert torch.ones(1, device="npu").device.index == 1
        thread = threading.Thread(target=lambda: seen.append(torch.npu.current_device()))
        thread.start()
        thread.join()
    assert seen == [0]
    assert torch.npu.current_device() == 0


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: torch.ones(1, device="npu:2"), RuntimeError),
        (lambda: torch.ones(1).npu(2), RuntimeError),
        (lambda: torch.npu.set_device(256), RuntimeError),
        (lambda: torch.Generator("npu:2"), RuntimeError),
        (lambda: torch.npu.get_device_name(2), AssertionError),
        (lambda: torch.npu.mem_get_info("npu:2"), AssertionError),
    ],
)
def test_missing_device(call, error):
    with pytest.raises(error, match=r"(?s)Invalid device id.*ERR00003 PTA invalid value"):
        call()
    assert torch.npu.current_device() == 0


def test_error_trailer(monkeypatch):
    def message():
        with pytest.raises(RuntimeError) as caught:
            torch.ones(2, device="npu") + torch.ones(2)
        return str(caught.value)

    monkeypatch.setenv("RANK", "3")
    assert re.search(
        r"\n\[ERROR\] \d{4}-\d\d-\d\d-\d\d:\d\d:\d\d \(PID:\d+, Device:0, RankID:3\) "
        r"ERR01001 OPS invalid parameter$",
        message(),
    )
    monkeypatch.setenv("TORCH_NPU_COMPACT_ERROR_OUTPUT", "1")
    assert "[ERROR]" not in message()


def test_stream_context_restores_both_devices():
    side = torch.npu.Stream(1)
    assert side != torch.npu.default_stream(1)
    with torch.npu.stream(side):
        assert torch.npu.current_device() == 1
        assert torch.npu.current_stream() == side == torch.accelerator.current_stream()
        x = torch.ones(3, device="npu", requires_grad=True)
        x.record_stream(side)
        (x * 2).sum().backward()
    torch.npu.current_stream(1).wait_stream(side)
    assert x.grad.tolist() == [2, 2, 2]
    assert torch.npu.current_device() == 0
    assert torch.npu.current_stream(1) == torch.npu.default_stream(1)


def test_events_are_ordered():
    start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    start.record()
    torch.ones(1000, device="npu").sum()
    torch.npu.current_stream().record_event(end)
    torch.npu.Stream().wait_event(end)
    end.wait()
    end.synchronize()
    assert end.query()
    assert start.elapsed_time(end) == -end.elapsed_time(start) > 0
    with pytest.raises((RuntimeError, ValueError), match="enable_timing"):
        torch.npu.current_stream().record_event().elapsed_time(end)


def test_a_stream_waits_for_whatever_can_be_waited_for():
    stream, waiters = torch.npu.Stream(), []
    event = SimpleNamespace(wait=waiters.append, record=waiters.append)
    stream.wait_event(event)
    stream.wait_stream(SimpleNamespace(record_event=lambda: event))
    assert stream.record_event(event) is event
    assert waiters == [stream] * 3
    stream.wait_event(torch.Event("npu"))
    stream.wait_stream(torch.accelerator.current_stream())


@pytest.mark.parametrize("wrong", [3, "npu", b"\xff" * 64, object(), torch.ones(1)], ids=type)
def test_streams_and_events_take_nothing_else_for_one(wrong):
    stream, event = torch.npu.Stream(), torch.npu.Event(enable_timing=True)
    event.record()
    for call in (stream.wait_event, stream.wait_stream, stream.record_event):
        with pytest.raises(AttributeError):
            call(wrong)
    for call in (
        event.record,
        event.wait,
        event.elapsed_time,
        torch.npu.set_stream,
        torch.npu.stream,
    ):
        with pytest.raises(TypeError, match=r"Expected (a stream|an event), but got"):
            call(wrong)
    assert stream != wrong and stream not in [wrong] and stream in {stream}


def test_streams_and_events_are_not_taken_for_each_other():
    stream, event = torch.npu.Stream(), torch.npu.Event(enable_timing=True)
    for call, wrong, error in [
        (stream.wait_event, stream, AttributeError),
        (stream.wait_stream, event, AttributeError),
        (event.wait, event, TypeError),
        (event.elapsed_time, stream, TypeError),
        (event.record, torch.Stream("cpu"), ValueError),
    ]:
        with pytest.raises(error):
            call(wrong)


def test_pytorchs_names_may_be_pointed_at_the_devices(monkeypatch):
    for owner in (torch, torch.accelerator, torch.accelerator.memory):
        for name in {*vars(owner)} & {*vars(torch.npu)} - {"amp", "memory", "random", "utils"}:
            if not name.startswith("_") and name != "device":
                monkeypatch.setattr(owner, name, getattr(torch.npu, name))
    monkeypatch.setattr(torch.accelerator, "get_memory_info", torch.npu.mem_get_info)
    monkeypatch.setattr(torch.accelerator, "set_device_index", torch.npu.set_device)
    torch.accelerator.empty_cache()
    torch.accelerator.reset_peak_memory_stats()
    torch.accelerator.synchronize()
    assert torch.accelerator.memory_stats()["num_ooms"] >= 0
    assert 0 < torch.accelerator.get_memory_info()[1] <= 64 * 2**30
    assert not torch.is_autocast_enabled()
    with torch.npu.stream(side := torch.Stream(1)):
        assert torch.accelerator.current_stream() == side
        assert isinstance(side.record_event(), torch.Event)


def test_no_function_looks_up_one_of_pytorchs_names_when_called():
    late = []
    for path in Path(torch.npu.__file__).parent.glob("*.py"):
        for function in ast.walk(ast.parse(path.read_text())):
            body = function.body if isinstance(function, ast.FunctionDef) else []
            names = [node for statement in body for node in ast.walk(statement)]
            if any(isinstance(node, ast.Name) and node.id == "torch" for node in names):
                late.append(f"{path.name}: {function.name}")
    assert late == []


@pytest.mark.parametrize(
    "draw",
    [
        lambda device: torch.randn(100, device=device),
        lambda device: torch.randperm(100, device=device),
        lambda device: torch.nn.functional.dropout(torch.ones(100, device=device)),
        lambda device: torch.native_dropout(torch.ones(100, device=device), 0.5, True)[0],
        lambda device: torch.ones(100, device=device).multinomial(10),
    ],
)
def test_a_seed_gives_the_cpus_numbers_from_a_separate_stream(draw):
    torch.manual_seed(7)
    drawn = [draw(device).cpu() for device in ("npu:0", "npu:1", "cpu")]
    assert drawn[0].equal(drawn[2])
    assert drawn[1].equal(drawn[2])
    assert not draw("npu:0").cpu().equal(drawn[0])


def test_generator_state_can_be_saved_and_copied():
    state = torch.npu.get_rng_state()
    first = torch.rand(5, device="npu")
    torch.npu.set_rng_state(state)
    assert torch.rand(5, device="npu").equal(first)

    generator = torch.Generator("npu").manual_seed(3)
    torch.rand(5, device="npu", generator=generator)
    twins = generator, copy.deepcopy(generator), generator.clone_state()
    draws = [torch.rand(5, device="npu", generator=twin).tolist() for twin in twins]
    assert draws[0] == draws[1] == draws[2]
    assert torch.npu.default_generators[1].device == torch.device("npu:1")


def test_generator_must_match_the_device():
    with pytest.raises(RuntimeError, match="Expected a 'npu' device type for generator"):
        torch.rand(2, device="npu", generator=torch.Generator())
    with pytest.raises(RuntimeError, match="Expected a 'cpu' device type for generator"):
        torch.rand(2, generator=torch.Generator("npu"))


def test_jit_compile_follows_the_chip():
    assert torch.npu.is_jit_compile_false()
    torch.npu.set_compile_mode(jit_compile=True)
    assert not torch.npu.is_jit_compile_false()
    use_chip("310P")
    assert not torch.npu.is_jit_compile_false()
    use_chip("950")
    torch.npu.set_compile_mode(jit_compile=True)
    assert torch.npu.is_jit_compile_false()


def test_old_style_tensor_types():
    tensor = torch.npu.LongTensor([1, 2])
    assert (tensor.device.type, tensor.dtype, tensor.tolist()) == ("npu", torch.int64, [1, 2])
    assert isinstance(tensor, torch.npu.LongTensor)
    assert not isinstance(tensor.cpu(), torch.npu.LongTensor)
    assert torch.ones(2).type(torch.npu.HalfTensor).type() == "torch.npu.HalfTensor"


def test_operators_go_by_each_of_their_names():
    assert torch_npu.npu_group_norm_swish is torch.ops.npu.npu_group_norm_swish
    with pytest.raises(RuntimeError, match=r"(?s)use torch_npu.npu_group_norm_swish.*ERR00007"):
        torch.npu_group_norm_swish()
    for missing in (torch_npu.npu_hans_encode, torch.ops.npu.npu_hans_encode.default):
        with pytest.raises(NotImplementedError, match=r"Foothill does not implement.*npu_hans"):
            missing()
