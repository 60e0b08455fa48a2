"""One test for each entry of foothill.patches.transfer, under the entry's name."""

import io
import json
import zipfile

import torch
import torch.distributed as dist
from support import transferred
from torch import nn


def on_second(*values):
    return {str(value.device) for value in values} == {"npu:1"}


@transferred
def test_factories(_):
    second = torch.device("cuda", 1)
    assert second.type == "cuda"
    assert on_second(
        torch.arange(3, device=second),
        torch.randn(2, device="cuda:1"),
        torch.tensor([1], device=1),
        torch.fft.fftfreq(4, device="cuda:1"),
    )
    assert torch.full((1,), 1).item() == 1 and torch.zeros(1, device="cpu").is_cpu
    torch.set_default_device("cuda")
    assert torch.empty(1).is_npu


@transferred
def test_device_arguments(_):
    x, second = torch.ones(2), torch.device("cuda", 1)
    with second:
        in_context = torch.zeros(2)
    assert on_second(
        in_context,
        x.to(1),
        x.to("cuda:1", torch.float16, True),
        x.new_full((1,), 1, device=second),
        nn.Linear(1, 1).to(second).weight,
        nn.Linear(1, 1, device="meta").to_empty(device=1).weight,
    )


@transferred
def test_lazy_to(_):
    assert on_second(nn.LazyLinear(1).to("cuda:1").weight, nn.LazyLinear(1).cuda(1).weight)


@transferred
def test_built_in_types(_):
    assert on_second(torch.Generator("cuda:1"))
    assert isinstance(torch.default_generator, torch.Generator)
    assert isinstance(torch.cuda.Event(), torch.Event)
    assert torch.Event("cuda").device.type == "npu"


@transferred
def test_cuda_methods(_):
    x = torch.ones(2)
    assert on_second(x.cuda(1), nn.Linear(1, 1).cuda(1).weight)
    assert x.cuda().is_cuda and not x.is_cuda


@transferred
def test_cuda_module(_):
    assert torch.cuda.is_available() and torch.cuda.device_count() == 2
    assert torch.cuda.get_device_properties("cuda:1").name == "Ascend910B1"
    assert torch.cuda.DoubleTensor is torch.npu.FloatTensor
    with torch.cuda.device("cuda:1"), torch.cuda.stream(torch.cuda.Stream()):
        x = torch.ones(512, 512, device="cuda")
    assert torch.cuda.memory_allocated(torch.device("cuda:1")) >= x.nbytes
    with torch.cuda.amp.autocast():
        assert (x @ x).dtype == torch.float16
    assert torch.amp.GradScaler("cuda").is_enabled()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        x.add_(1)
    graph.replay()
    assert x[0, 0] == 2
    assert torch._utils._get_available_device_type() == "npu"


@transferred
def test_storages(tmp_path):
    assert on_second(torch.UntypedStorage(4, device="cuda:1"))
    saved = io.BytesIO()
    torch.save(torch.arange(3).to("npu:1"), saved)
    path = str(tmp_path / "cuda_model.pt")
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"\5\0\0\0npu:1", b"\6\0\0\0cuda:1"))
    assert str(torch.load(path).device) == "npu:1"
    assert torch.load(path, map_location="cuda:0").device.index == 0
    assert torch.load(path, {"cuda:1": "cpu"}).is_cpu
    assert torch.load(path, "cpu").tolist() == [0, 1, 2]


@transferred
def test_nccl(tmp_path):
    store = dist.FileStore(str(tmp_path / "store"), 1)
    assert dist.is_nccl_available()
    dist.init_process_group("cpu:gloo,cuda:nccl", store=store, rank=0, world_size=1)
    group = dist.new_group([0], backend=dist.Backend.NCCL)
    assert dist.get_backend(group) == "hccl"
    dist.destroy_process_group()


@transferred
def test_parallel_wrappers(_):
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    assert isinstance(dist.group.WORLD._get_backend(torch.device("cuda")), dist.ProcessGroupNCCL)
    assert dist.init_device_mesh("cuda", (1,)).device_type == "npu"
    assert dist.DeviceMesh("cuda", [0]).device_type == "npu"
    dist.destroy_process_group()


@transferred
def test_profiler(tmp_path):
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    foreign = torch._C._profiler._ExperimentalConfig()
    with torch.profiler.profile(activities=activities, experimental_config=foreign) as session:
        torch.ones(2, device="cuda").cos()
    session.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "aten::cos" in {event["name"] for event in events}


@transferred
def test_torchscript(_):
    assert torch.jit.script(len) is len


@transferred
def test_no_triton(_):
    from torch.utils import _triton

    _triton.has_triton_package = lambda: True
    assert not _triton.has_triton()


@transferred
def test_gpu_type(_):
    from torch._inductor.utils import get_gpu_type

    assert get_gpu_type() == "npu"


@transferred
def test_extension_headers(_):
    from torch.utils.cpp_extension import include_paths

    assert include_paths("cuda") == include_paths("cpu")
