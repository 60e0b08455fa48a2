"""What delegation must keep of PyTorch's rules, beyond the values that test_opinfo.py compares."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close


def npu(*values):
    return torch.tensor(values, dtype=torch.float32, device="npu")


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + torch.ones(2),
        lambda x: x + x.to("npu:1"),
        lambda x: x.atan2(x[0].to("npu:1")),
        lambda x: torch.cat([x, torch.ones(2)]),
        lambda x: torch.tensor(1.0).add_(x[0]),
        lambda x: torch.sin(x, out=torch.ones(2)),
        lambda x: torch.ones(2)[x.long() * 0],
        lambda x: nn.Linear(2, 2)(x[None]),
        lambda x: nn.Conv1d(1, 1, 1)(x[None]),
        lambda x: nn.LSTM(2, 2)(x[None]),
        lambda x: nn.functional.embedding(torch.tensor([0]), x[None]),
    ],
)
def test_mixing_devices_raises(call):
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        call(npu(1, 2))


def test_cpu_scalars_and_indices_are_allowed():
    x = npu(1, 2, 3)
    assert (x * torch.tensor(2.0)).tolist() == [2, 4, 6]
    assert (x.half() * 2.5).dtype == torch.float16
    assert x[torch.tensor([2, 0])].tolist() == [3, 1]
    x[torch.tensor([True, False, False])] = 9
    assert x.tolist() == [9, 2, 3]


def test_overlap_checks_fire():
    x = npu(1, 2, 3, 4)
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].copy_(x[:-1])
    with pytest.raises(RuntimeError, match="single memory location"):
        x[:1].expand(4).sin_()
    assert x.tolist() == [1, 2, 3, 4]


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_views_follow_an_out_argument_that_grows():
    out = torch.zeros(1, device="npu:1")
    view = out[:]
    assert torch.neg(torch.ones(1000, device="npu:1"), out=out) is out
    assert view.tolist() == [-1]
    assert view.data_ptr() == out.data_ptr()
    assert out.untyped_storage().device == torch.device("npu:1")


def test_copy_on_write_is_honoured():
    original = npu(1, 2)
    clone = torch._lazy_clone(original)
    clone.atan2_(clone)
    assert original.tolist() == [1, 2]


def test_long_tensor_lists():
    pieces = list(torch.arange(300.0, device="npu").split(1))
    assert torch.cat(pieces + pieces).tolist() == list(range(300)) * 2


def test_in_place_change_is_noticed_by_backward():
    x = npu(1, 2).requires_grad_()
    y = x.exp()
    y.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_backward_crosses_devices():
    x = torch.ones(3, requires_grad=True)
    (x.to("npu:0").sin().to("npu:1") * 2).sum().backward()
    assert_close(x.grad, 2 * torch.ones(3).cos())


def test_moving_a_module_keeps_parameters_tied():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    weight = model[1].weight = model[0].weight
    model.npu()
    assert model[0].weight is model[1].weight is weight
    assert weight.is_npu
    assert model.cpu()[1].weight is weight


def test_cpu_only_custom_operator_runs():
    with torch.library._scoped_library("elsewhere", "DEF") as library:
        library.define("twice(Tensor x) -> Tensor")
        library.define("nowhere(Tensor x) -> Tensor")
        library.impl("twice", lambda x: torch.from_numpy(x.numpy() * 2), "CPU")
        result = torch.ops.elsewhere.twice(npu(1, 2))
        assert (result.device.type, result.tolist()) == ("npu", [2, 4])
        with pytest.raises(NotImplementedError, match="Foothill does not implement"):
            torch.ops.elsewhere.nowhere(result)


def test_a_cpu_tensor_takes_npu_indices():
    x = torch.zeros(3)
    x.index_put_((torch.tensor([2, 0, 2]).npu(),), torch.tensor([1.0, 2, 4]), accumulate=True)
    x[torch.tensor([False, True, False]).npu()] = 7
    assert x.tolist() == [2, 7, 5]


@pytest.mark.parametrize("zipped", [True, False])
def test_save_and_load_keep_devices_and_shared_storage(zipped):
    base = torch.arange(6.0, device="npu:1")
    file = io.BytesIO()
    torch.save([base, base[2:].view(2, 2).t()], file, _use_new_zipfile_serialization=zipped)
    for location, device in [(None, "npu:1"), ("cpu", "cpu"), ("npu:0", "npu:0")]:
        file.seek(0)
        whole, view = torch.load(file, map_location=location)
        assert whole.device == view.device == torch.device(device)
        whole.neg_()
        assert view.tolist() == [[-2, -4], [-3, -5]]


def test_pickle_deepcopy_and_printing():
    x = npu(1, 2).half()
    for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert repr(twin) == "tensor([1., 2.], device='npu:0', dtype=torch.float16)"
        assert twin.data_ptr() != x.data_ptr()
    with pytest.raises(TypeError, match=r"Tensor\.cpu\(\)"):
        x.numpy()


def test_function_transforms():
    def function(x):
        return (x.sin() * x).sum()

    x = torch.randn(3, 4)
    for transform in (torch.func.hessian, lambda f: torch.vmap(torch.func.grad(f))):
        assert_close(transform(function)(x.npu()).cpu(), transform(function)(x))
