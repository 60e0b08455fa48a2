"""The smaller modules of the real package."""

import importlib
import os
import pkgutil
import sys

import pytest
import torch
import torch_npu
from support import in_fork, use_chip
from torch import nn
from torch.profiler import ProfilerActivity, profile


def test_mstx_ranges_reach_the_trace():
    mstx = torch.npu.mstx

    @mstx.annotate()
    def step():
        mstx.mark("marked")

    with profile(activities=[ProfilerActivity.CPU]) as trace:
        assert [mstx.range_push("outer"), mstx.range_push("inner")] == [0, 1]
        started = mstx.range_start("started", torch.npu.current_stream())
        mstx.mstx_range("decorated")(step)()
        mstx.range_end(started)
        assert [mstx.range_pop() for _ in range(3)] == [1, 0, -1]
    names = ["outer", "inner", "started", "decorated", "step", "marked"]
    assert [event.name for event in trace.events()] == names
    with pytest.warns(UserWarning, match="must be some text"):
        assert mstx.range_start("") == 0
    assert importlib.import_module("torch_npu.npu.mstx").mstx is mstx


def test_aclnn_shares_the_flag_of_convolutions():
    with torch.npu.aclnn.flags(allow_hf32=False):
        assert not torch.npu.conv.allow_hf32 and not torch.npu.aclnn.allow_hf32
        torch.npu.aclnn.allow_hf32 = True
        assert torch.npu.conv.allow_hf32
        torch.npu.conv.allow_hf32 = False
    assert torch.npu.aclnn.allow_hf32


def test_importing_onnx_is_a_gap(so_far, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch_npu.onnx", raising=False)
    importlib.import_module("torch_npu.onnx")
    assert [(it.kind.value, it.operator) for it in so_far().findings] == [("gap", "torch_npu.onnx")]


def test_a_stream_context_takes_its_stream_by_name():
    with torch.npu.StreamContext(stream_ctx=(stream := torch.npu.Stream())):
        assert torch.npu.current_stream() == stream


def test_atb_is_registered_already():
    from torch_npu.op_plugin.atb._atb_ops import _register_atb_extensions

    before = torch_npu.atb
    _register_atb_extensions()
    assert sys.modules["torch_npu.atb"] is before


def test_every_module_can_be_imported():
    def check():
        for package in "torch_npu", "torchair", "npugraph_ex":
            path = importlib.import_module(package).__path__
            for found in pkgutil.walk_packages(path, f"{package}."):
                if not found.name.endswith("transfer_to_npu"):
                    importlib.import_module(found.name)

    in_fork(check)  # Importing torch_npu.testing changes PyTorch's test helpers.


def test_storage_types():
    with pytest.warns(UserWarning, match="TypedStorage is deprecated"):
        torch.storage._reset_warn_typed_storage_removal()
        storage = torch.npu.HalfStorage([1, 2])
    assert (storage.device.type, storage.dtype, storage.tolist()) == ("npu", torch.half, [1, 2])
    assert isinstance(storage, torch.npu.HalfStorage)
    assert not isinstance(storage, torch.npu.FloatStorage)
    assert not isinstance(storage.cpu(), torch.npu.HalfStorage)


def test_a_deterministic_region_holds_in_both_passes():
    seen = []

    def note(x):
        y = x * 2
        seen.append(torch.are_deterministic_algorithms_enabled())
        y.register_hook(lambda _: seen.append(torch.are_deterministic_algorithms_enabled()))
        return y + 0

    x = torch.ones(1, device="npu", requires_grad=True)
    inside = note(torch.npu.enable_deterministic_with_backward(note(x)))
    note(torch.npu.disable_deterministic_with_backward(inside)).backward()
    assert seen == [False, True, False] * 2 and x.grad.item() == 8


def test_deterministic_levels_follow_pytorchs_switch():
    torch.npu.set_deterministic_level(2)
    assert torch.are_deterministic_algorithms_enabled()
    assert torch.npu._get_deterministic_level() == 2
    torch.npu.set_deterministic_level(0)
    assert not torch.are_deterministic_algorithms_enabled()
    with pytest.raises(RuntimeError, match="level must be 0, 1, 2 or 3, but got 4"):
        torch.npu.set_deterministic_level(4)


def test_sdp_kernel_sets_pytorchs_flags_and_restores_them():
    with torch.npu.sdp_kernel(enable_flash=False):
        assert not torch.backends.cuda.flash_sdp_enabled() and torch.npu.math_sdp_enabled()
    assert torch.npu.flash_sdp_enabled()


def test_health_checks_find_no_fault():
    assert torch.npu.check_uce_in_memory(0) == torch.npu.stress_detect() == 0
    with pytest.warns(UserWarning, match="once there is a process group"):
        assert torch.npu.stress_detect("hccs") == 1


def test_no_thread_is_pinned():
    before = os.sched_getaffinity(0)
    for cores in None, [0, 0], [[0, 0], [2, 5]]:
        torch_npu.utils.set_thread_affinity(cores)
        assert os.sched_getaffinity(0) == before
    for cores in [], [3, 1], [0, 1, 2], [[0, 1], 2], "0-3":
        with pytest.raises(ValueError, match="Invalid core range"):
            torch_npu.utils.set_thread_affinity(cores)


def test_save_async_holds_the_values_of_its_call(tmp_path):
    weight = torch.ones(3, device="npu")
    torch_npu.utils.save_async({"weight": weight}, tmp_path / "state.pt")
    weight.zero_()
    assert torch.load(tmp_path / "state.pt")["weight"].tolist() == [1, 1, 1]


def test_the_checksum_finds_and_mends_a_wrong_product():
    a, b = (torch.randn(size).bfloat16().npu() for size in [(8, 32), (32, 16)])
    c = a @ b
    assert not torch_npu.matmul_checksum(a, b, c)
    c[3, 5] = 1000
    assert torch_npu.matmul_checksum(a, b, c) and torch.equal(c, a @ b)
    with pytest.raises(TypeError, match="b must be an npu tensor, but got cpu"):
        torch_npu.matmul_checksum(a, b.cpu(), c)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
def test_optimize_replaces_the_exact_gelu():
    class Both(nn.Module):
        def forward(self, x):
            return nn.functional.gelu(x), nn.functional.gelu(x, approximate="tanh")

    x, scripted = torch.randn(9).npu(), torch.jit.script(Both())
    torch_npu.jit.optimize(scripted)
    torch.testing.assert_close(scripted(x), (torch_npu.fast_gelu(x), Both()(x)[1]), rtol=0, atol=0)


def test_the_description_of_the_machine_says_that_it_is_no_card(monkeypatch):
    from torch.utils import collect_env

    fields = dict.fromkeys(collect_env.SystemEnv._fields) | {"os": "Plan 9"}
    monkeypatch.setattr(collect_env, "get_env_info", lambda: collect_env.SystemEnv(**fields))
    text = torch_npu.utils.collect_env.get_pretty_env_info()
    for part in "not a card", "os: Plan 9", f"torch_npu_version: {torch_npu.__version__}":
        assert part in text


def test_the_profile_of_one_step_ends_the_job(tmp_path):
    def job():
        profiler = torch_npu.utils.profiler.Profile(2, str(tmp_path), "TORCH")
        for number in range(5):
            profiler.start()
            with torch.profiler.record_function(f"work {number}"):
                pass
            torch_npu.utils.profiler.Profile().end()

    with pytest.raises(SystemExit):
        job()
    [trace] = tmp_path.iterdir()
    assert [f"work {number}" in trace.read_text() for number in range(3)] == [False, True, False]


def test_the_scaler_keeps_its_mode_and_shows_the_flag():
    scaler = torch.npu.amp.GradScaler()
    scaler.load_state_dict(torch.npu.amp.GradScaler(dynamic=False).state_dict())
    assert scaler.state_dict()["dynamic"] is False
    use_chip("910A")
    torch.tensor([6e4]).half().npu().mul_(2)
    assert scaler.get_npu_overflow_flag()
    scaler.clear_npu_overflow_flag()
    assert not scaler.get_npu_overflow_flag()
