"""transfer_to_npu cannot be undone, so each test applies it in a forked process."""

import io
import json
import re
import sys
import warnings
import zipfile

import pytest
import torch
import torch.distributed as dist
from support import ROOT, in_fork, run, run_python
from torch import nn


def transferred(body):
    def test(tmp_path):
        def apply_then_run():
            with warnings.catch_warnings(record=True) as caught:
                from torch_npu.contrib import transfer_to_npu  # noqa: F401
            assert [warning.category for warning in caught] == [ImportWarning, RuntimeWarning]
            body(tmp_path)

        in_fork(apply_then_run)

    return test


@transferred
def test_devices_in_arguments(_):
    second = torch.device("cuda", 1)
    assert second.type == "cuda"
    x = torch.ones(2)
    with second:
        in_context = torch.zeros(2)
    on_second = [
        in_context,
        torch.arange(3, device=second),
        torch.randn(2, device="cuda:1"),
        torch.tensor([1], device=1),
        torch.fft.fftfreq(4, device="cuda:1"),
        x.to(1),
        x.to("cuda:1", torch.float16, True),
        x.cuda(1),
        x.new_full((1,), 1, device=second),
        nn.Linear(1, 1).to(second).weight,
        nn.Linear(1, 1, device="meta").to_empty(device=1).weight,
        nn.LazyLinear(1).to("cuda:1").weight,
        torch.UntypedStorage(4, device="cuda:1"),
        torch.Generator("cuda:1"),
    ]
    assert {str(value.device) for value in on_second} == {"npu:1"}
    assert x.cuda().is_cuda and not x.is_cuda
    assert torch.full((1,), 1).item() == 1 and torch.zeros(1, device="cpu").is_cpu
    assert isinstance(torch.default_generator, torch.Generator)
    assert isinstance(torch.cuda.Event(), torch.Event)
    assert torch.Event("cuda").device.type == "npu"
    torch.set_default_device("cuda")
    assert torch.empty(1).is_npu


@transferred
def test_the_cuda_module(_):
    assert torch.cuda.is_available() and torch.cuda.device_count() == 2
    assert torch.cuda.get_device_properties("cuda:1").name == "Ascend910B1"
    assert torch.cuda.DoubleTensor is torch.npu.FloatTensor
    with torch.cuda.device("cuda:1"), torch.cuda.stream(torch.cuda.Stream()):
        x = torch.ones(512, 512, device="cuda")
    assert torch.cuda.memory_allocated(torch.device("cuda:1")) >= x.nbytes
    with torch.cuda.amp.autocast():
        assert (x @ x).dtype == torch.float16
    assert torch.amp.GradScaler("cuda").is_enabled()
    with pytest.raises(NotImplementedError, match="Foothill does not implement graph capture"):
        torch.cuda.CUDAGraph()
    assert torch.jit.script(len) is len
    assert torch._utils._get_available_device_type() == "npu"


@transferred
def test_checkpoints_from_a_gpu_load(tmp_path):
    saved = io.BytesIO()
    torch.save(torch.arange(3).to("npu:1"), saved)
    path = str(tmp_path / "cuda_model.pt")
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"\5\0\0\0npu:1", b"\6\0\0\0cuda:1"))
    assert str(torch.load(path).device) == "npu:1"
    assert torch.load(path, map_location="cuda:0").device.index == 0
    assert torch.load(path, "cpu").tolist() == [0, 1, 2]


@transferred
def test_process_groups(tmp_path):
    store = dist.FileStore(str(tmp_path / "store"), 1)
    assert dist.is_nccl_available()
    dist.init_process_group("cpu:gloo,cuda:nccl", store=store, rank=0, world_size=1)
    group = dist.new_group([0], backend=dist.Backend.NCCL)
    assert dist.get_backend(group) == "hccl"
    assert isinstance(group._get_backend(torch.device("cuda")), dist.ProcessGroupNCCL)
    assert dist.init_device_mesh("cuda", (1,)).device_type == "npu"
    dist.destroy_process_group()


@transferred
def test_the_profiler(tmp_path):
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    foreign = torch._C._profiler._ExperimentalConfig()
    with torch.profiler.profile(activities=activities, experimental_config=foreign) as session:
        torch.ones(2, device="cuda").cos()
    session.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "aten::cos" in {event["name"] for event in events}


@transferred
def test_libraries_that_know_the_npu_see_no_gpu(_):
    from accelerate import PartialState
    from accelerate.utils import is_cuda_available

    assert not is_cuda_available()
    assert PartialState().device.type == "npu"


@pytest.mark.slow
def test_compiling_cuda_code():
    code = """
        import torch
        def double(x):
            return (x + torch.ones(3, device="cuda")).to("cuda") * 2
        print(torch.compile(double, fullgraph=True)(torch.ones(3).cuda()))
    """
    result = run_python(code, env={"FOOTHILL_CHIP": "A2", "TORCH_TRANSFER_TO_NPU": "1"})
    assert result.stdout == "tensor([4., 4., 4.], device='npu:0')\n"


def test_a_cuda_script_trains_on_two_ranks():
    script = ROOT / "examples/cuda_training.py"
    assert "npu" not in script.read_text().split('"""')[2]
    command = [
        sys.executable,
        "-m",
        "foothill",
        "run",
        "--nproc",
        2,
        "--fail-on",
        "refusal",
        script,
    ]
    output = run(command, env={"TORCH_TRANSFER_TO_NPU": "1"}).stdout
    assert float(re.search(r"Accuracy ([\d.]+)% from torch.float16 on npu:0", output)[1]) > 95


def test_the_setting_is_checked(monkeypatch):
    from foothill import transfer

    monkeypatch.setenv("TORCH_TRANSFER_TO_NPU", "yes")
    with pytest.raises(ValueError, match="must be 0 or 1, but got 'yes'"):
        transfer.follow_environment()
