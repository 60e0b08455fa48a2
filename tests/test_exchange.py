"""npu tensors that leave the process, or PyTorch."""

import copy
import io
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.multiprocessing as mp
import torch_npu
from support import in_fork, use_chip
from torch.utils.data import DataLoader
from torch.utils.dlpack import DLDeviceType


def test_a_queue_carries_copies_that_outlive_the_sender():
    def send(queue):
        base = torch.arange(12, device="npu:1").half().view(3, 4)
        parameter = torch.nn.Parameter(torch.ones(2, device="npu"))
        queue.put((base, base.t()[1:], parameter, torch.empty(0, 2, device="npu")))

    queue = mp.get_context("fork").Queue()
    in_fork(lambda: send(queue))
    base, view, parameter, empty = queue.get(timeout=10)
    assert (base.device, base.dtype) == (torch.device("npu:1"), torch.float16)
    assert base.flatten().tolist() == list(range(12))
    assert torch.equal(view, base.neg_().t()[1:])
    assert isinstance(parameter, torch.nn.Parameter) and parameter.requires_grad
    assert empty.is_npu and empty.shape == (0, 2)


def test_cpu_tensors_still_share_memory():
    queue = mp.get_context("fork").SimpleQueue()
    queue.put(sent := torch.zeros(3))
    queue.get().add_(1)
    assert sent.tolist() == [1, 1, 1]


@pytest.mark.parametrize("batch_size", [None, 4])
def test_data_loader_workers_return_npu_tensors(batch_size):
    use_chip("A2", lenient=True)  # A card refuses forked workers.
    rows = torch.randn(8, 5)
    loader = DataLoader(
        list(rows.npu()), batch_size, num_workers=2, timeout=60, multiprocessing_context="fork"
    )
    result = torch.stack(list(loader))
    assert result.is_npu
    assert torch.equal(result.cpu().view(8, 5), rows)


def test_dlpack_shares_memory_and_keeps_the_device():
    source = torch.arange(12.0, device="npu:1").view(3, 4).t()[1:]
    assert source.__dlpack_device__() == (DLDeviceType.kDLExtDev, 1)
    for shared in (torch.from_dlpack(source), torch.from_dlpack(torch.to_dlpack(source))):
        assert (shared.device, shared.stride()) == (source.device, source.stride())
        assert torch.equal(shared.add_(1), source)
    assert torch.from_dlpack(source, copy=True).data_ptr() != source.data_ptr()
    assert torch.equal(torch.from_dlpack(source, device="cpu"), source.cpu())
    assert torch.ones(1).__dlpack_device__() == (DLDeviceType.kDLCPU, 0)


@pytest.mark.parametrize("format", [torch_npu.Format.ND, torch_npu.Format.FRACTAL_NZ])
def test_a_freed_tensor_is_not_saved_and_its_storage_is_empty(format):
    use_chip("A2", lenient=True)  # The card cannot resize a private format's storage.
    tensor = torch_npu.npu_format_cast(torch.ones(3, 4, device="npu").half(), format)
    storage = tensor.untyped_storage().resize_(0)
    for save in (pickle.dumps, lambda value: torch.save({"weight": value}, io.BytesIO())):
        for value in (tensor, torch.nn.Parameter(tensor)):
            with pytest.raises(RuntimeError, match="its storage was freed"):
                save(value)
    for same in (storage.cpu(), storage.clone(), storage[:4], storage.share_memory_()):
        assert same.tolist() == []
    storage.resize_(24)
    assert pickle.loads(pickle.dumps(tensor.fill_(2))).tolist() == [[2] * 4] * 3


@pytest.mark.parametrize("kept", [0, 8])
def test_a_freed_tensor_is_not_sent(kept):
    tensor = torch.ones(3, 4, device="npu")
    tensor.untyped_storage().resize_(kept)
    for value in (tensor, torch.nn.Parameter(tensor)):
        with pytest.raises(RuntimeError, match=f"send: .* needs 48 bytes .* but has {kept}"):
            ForkingPickler.dumps({"weight": value})


def test_deep_copies_of_a_shrunk_storage_still_share_it():
    whole = torch.arange(6.0, device="npu")
    views = [whole, whole[:2], whole[4:]]
    whole.untyped_storage().resize_(8)
    whole, head, tail = copy.deepcopy(views)
    assert head.tolist() == [0, 1]
    for freed in (whole, tail):
        with pytest.raises(RuntimeError, match="its storage was freed"):
            freed.cpu()
    whole.untyped_storage().resize_(24)
    whole.fill_(7)
    assert head.tolist() == tail.tolist() == [7, 7]


def test_a_freed_tensor_with_a_pending_conjugation_is_not_copied():
    tensor = torch.ones(3, dtype=torch.complex64, device="npu").conj()
    tensor.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=r"deepcopy: .* its storage was freed"):
        copy.deepcopy(tensor)
