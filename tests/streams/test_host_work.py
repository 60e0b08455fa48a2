"""Host functions and output in a stream's order, and the debug mode for the host's waits."""

import npugraph_ex
import pytest
import torch
import torch_npu
import torchair
from support import capture, races


def test_a_host_function_runs_in_order_and_in_each_replay():
    x, host, seen = torch.zeros(1, device="npu"), torch.zeros(1).pin_memory(), []

    def work():
        host.copy_(x.add_(1), non_blocking=True)
        stream = torch.npu.current_stream()
        torch.npu._subscribe_report(stream)
        torch.npu._launch_host_func(stream, lambda given: seen.append(given.item()), host)

    with races() as found:
        work()
        graph, _ = capture(work)
        assert seen == [1]
        graph.replay()
        graph.replay()
        torch.npu.synchronize()
    assert seen == [1, 2, 3] and not found


def test_each_replay_prints_and_saves(capsys, tmp_path):
    x = torch.zeros(1, device="npu")

    def work():
        torch_npu.print_npugraph_tensor(x.add_(1))
        torch_npu.save_npugraph_tensor([x, -x], str(tmp_path / "pair"), overwrite=True)

    graph, _ = capture(work)
    graph.replay()
    graph.replay()
    lines = [f"tensor([{n}.]), shape=(1,), dtype=torch.float32" for n in (1, 2)]
    assert capsys.readouterr().out.splitlines() == lines
    assert [it.item() for it in torch.load(tmp_path / "pair_device_0.pt")] == [2, -2]
    for n in range(2):
        torch_npu.save_npugraph_tensor(x + n, str(tmp_path / "x.bin"))
    assert [torch.load(tmp_path / f"x_device_0_{n}.bin").item() for n in range(2)] == [2, 3]


def test_torchairs_marks_leave_a_compiled_graph_as_it_is(capsys):
    event = torchair.ops.npu_create_tagged_event("done")

    def step(x):
        with torchair.scope.npu_stream_switch("side"), torchair.scope.data_dump():
            y = x * 2
            torchair.ops.npu_record_tagged_stream(x, "side")
            torchair.ops.npu_tagged_event_record(event)
            mark = torchair.ops.record()
        torchair.ops.wait([mark])
        torchair.ops.npu_tagged_event_wait(event)
        torchair.ops.npu_print("y is", y, 7, summarize_size=1)
        return y + 1

    def backend(graph, inputs):
        return npugraph_ex.compile_fx(graph, inputs, {"force_eager": True})

    result = torch.compile(step, backend=backend, fullgraph=True)(torch.arange(4).npu())
    assert result.tolist() == [1, 3, 5, 7]
    assert capsys.readouterr().out == "y is tensor([0,  ..., 6]) 7\n"


@pytest.fixture
def debug_mode():
    yield torch.npu.set_sync_debug_mode
    torch.npu.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x[0].item(),
        lambda x: x.cpu(),
        lambda x: x.nonzero(),
        lambda x: x.copy_(torch.ones(2)),
        lambda x: torch.npu.current_stream().synchronize(),
    ],
)
def test_sync_debug_mode(debug_mode, wait):
    x, pinned = torch.ones(2, device="npu"), torch.ones(2).pin_memory()
    debug_mode("error")
    assert torch.npu.get_sync_debug_mode() == 2
    pinned.copy_(x * 2, non_blocking=True)
    with pytest.raises(RuntimeError, match="called a synchronizing NPU operation"):
        wait(x)
    debug_mode(1)
    with pytest.warns(UserWarning, match="called a synchronizing NPU operation"):
        wait(x)


def test_a_stream_comes_back_from_its_handle():
    stream = torch.npu.Stream(1, priority=-1)
    assert torch.npu.ExternalStream(stream.npu_stream) == stream
    with pytest.raises(NotImplementedError, match="ExternalStream"):
        torch.npu.ExternalStream(0x7F00_0000_1000)


def test_only_a_timed_and_recorded_event_has_a_time():
    first, second, untimed = (torch.npu.Event(enable_timing=on) for on in (True, True, False))
    first.record()
    untimed.record()
    for event in second, untimed:
        with pytest.raises(RuntimeError, match="must have enable_timing, and have been recorded"):
            event.recorded_time()
    second.record()
    assert 0 < first.recorded_time() <= second.recorded_time()
