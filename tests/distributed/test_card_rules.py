"""Which form of a collective meets which of hccl's rules. The table's examples show one each."""

import pytest
import torch
import torch.distributed as dist
import torch_npu
from ranks import on_ranks
from support import findings, use_chip


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype).npu()


@on_ranks(2)
def test_every_checked_tensor_must_be_contiguous(rank, size):
    plain, strided, peer = ones(2, 2), ones(2, 2).t(), 1 - rank
    for call in [
        lambda: dist.all_reduce(strided),
        lambda: dist.all_reduce(ones(1).expand(3)),
        lambda: dist.reduce(strided, 0),
        lambda: dist.broadcast(strided, 0),
        lambda: dist.all_gather([plain, plain], strided),
        lambda: dist.all_gather_single(ones(4, 2), strided),
        lambda: dist.all_gather_single(ones(2, 4).t(), plain),
        lambda: dist.gather(strided, None if rank else [plain, plain], 0),
        lambda: dist.scatter(strided, None if rank else [plain, plain], 0),
        lambda: dist.reduce_scatter(strided, [plain, plain]),
        lambda: dist.reduce_scatter_single(ones(1, 2), strided),
        lambda: dist.all_to_all([plain, strided], [plain, plain]),
        lambda: dist.all_to_all([plain, plain], [strided, plain]),
        lambda: dist.all_to_all_single(plain, strided),
        lambda: dist.all_to_all_single(strided, plain),
        lambda: torch_npu.distributed.all_gather_into_tensor_uneven(strided, ones(1, 2)),
        lambda: dist.send(strided, peer),
        lambda: dist.recv(strided, peer),
    ]:
        with pytest.raises(RuntimeError, match=r"(?s)Tensors must be contiguous.*ERR02002"):
            call()
    dist.all_reduce(plain)
    assert plain.unique().tolist() == [2]


@on_ranks(2)
def test_lists_may_hold_transposed_tensors(rank, size):
    own = torch.arange(6.0).view(2, 3)
    parts, total = [ones(3, 2).t() for _ in range(size)], ones(2, 3)
    with findings() as found:
        dist.all_gather(parts, (own + rank).npu())
        dist.reduce_scatter(total, parts)
        dist.all_reduce(ones(2, dtype=torch.int16))
    assert not found
    assert torch.equal(total.cpu(), 2 * (own + rank))


@on_ranks(2)
def test_a_batch_is_checked_only_where_it_is_made_of_single_messages(rank, size):
    def exchange(received):
        sent = torch.arange(4.0).view(2, 2).npu()
        ops = [dist.P2POp(dist.irecv, received, 1 - rank), dist.P2POp(dist.isend, sent, 1 - rank)]
        (work,) = dist.batch_isend_irecv(ops)
        work.wait()
        return received

    use_chip("950")
    with findings() as found:
        received = exchange(ones(2, 2).t())
    assert [it.kind.value for it in found] == ["defect"]
    assert received.tolist() == [[0, 1], [2, 3]]
    use_chip("A3")
    with pytest.raises(RuntimeError, match="Tensors must be contiguous"):
        exchange(ones(2, 2).t())


@on_ranks(2)
def test_the_950_reduces_uint64_and_float64(rank, size):
    use_chip("950")
    large = torch.tensor([2**63 + rank, 5], dtype=torch.uint64).npu()
    dist.all_reduce(large, dist.ReduceOp.MAX)
    assert large.cpu().tolist() == [2**63 + 1, 5]
    fine = torch.tensor([1 + 2**-40], dtype=torch.float64).view(torch.int64).npu()
    dist.all_reduce(fine.view(torch.float64))
    assert fine.cpu().view(torch.float64).item() == 2 + 2**-39


@on_ranks(2)
def test_uneven_single_tensor_forms(rank, size):
    rows, whole = [1, 3], ones(4, 2)
    own = ones(rows[rank], 2) * (rank + 5)
    torch_npu.distributed.all_gather_into_tensor_uneven(whole, own, rows)
    assert whole[:, 0].tolist() == [5, 6, 6, 6]
    torch_npu.distributed.reduce_scatter_tensor_uneven(own, whole, rows, async_op=True).wait()
    assert own.tolist() == [[10 + 2 * rank] * 2] * rows[rank]
    with pytest.raises(RuntimeError, match=r"add up to 4, but got \[1, 2\]"):
        torch_npu.distributed.all_gather_into_tensor_uneven(whole, own, [1, 2])
