"""What a program may do to a tensor while a collective on it is pending."""

import gc

import pytest
import torch
import torch.distributed as dist
import torch_npu
from ranks import on_ranks
from support import use_chip

COUNT = 1 << 16


def full(value, count=COUNT):
    return torch.full((count,), float(value), device="npu")


def values(tensor):
    return tensor.cpu().unique().tolist()


def halves(tensor):
    return list(tensor.chunk(2))


def point_to_point(output, input):
    peer = 1 - dist.get_rank()
    return [dist.isend(input, peer), dist.irecv(output, peer)]


def coalesced(output, input):
    return [dist.group.WORLD.allreduce_coalesced([output, input])]


def later(collective, *arguments):
    return [collective(*arguments, async_op=True)]


# Rank r starts with r + 1 in `input` and r + 11 in `output`. Beside each call is rank 1's output.
CALLS = [
    (lambda o, i: later(dist.all_reduce, o), [23]),
    (lambda o, i: later(dist.reduce, o, 1), [23]),
    (lambda o, i: later(dist.broadcast, o, 0), [11]),
    (lambda o, i: later(dist.all_gather_single, o, halves(i)[0]), [1, 2]),
    (lambda o, i: later(dist.all_gather, halves(o), halves(i)[1]), [1, 2]),
    (lambda o, i: later(dist.gather, halves(i)[0], halves(o) * dist.get_rank() or None, 1), [1, 2]),
    (lambda o, i: later(dist.scatter, o, None if dist.get_rank() else [i, i], 0), [1]),
    (lambda o, i: later(dist.reduce_scatter, o, [i, i]), [3]),
    (lambda o, i: later(dist.reduce_scatter_single, halves(o)[0], i), [3, 12]),
    (lambda o, i: later(dist.all_to_all, halves(o), halves(i)), [1, 2]),
    (lambda o, i: later(dist.all_to_all_single, o, i), [1, 2]),
    (point_to_point, [1]),
    (coalesced, [23]),
]


def while_pending(gate, start, meanwhile):
    """Rank 0 calls `meanwhile` before rank 1 has started. It returns what that gave."""
    result = None
    if dist.get_rank() == 0:
        works = [*later(dist.barrier), *start()]  # Queued, so that not even the inputs are read.
        result = meanwhile()
        dist.barrier(gate)
    else:
        dist.barrier(gate)
        works = [*later(dist.barrier), *start()]
    for work in works:
        work.wait()
    return result


@on_ranks(2)
def test_freed_memory_is_neither_read_nor_written(rank, size):
    def free(tensors):
        for tensor in tensors:
            tensor.untyped_storage().resize_(0)

    def free_and_unmap(tensors):
        free(tensors)
        torch.npu.empty_cache()

    def grow(tensors):
        for tensor in tensors:
            tensor.resize_(3 * COUNT)

    def repoint(tensors):
        for tensor in tensors:
            tensor.set_()

    def held():
        torch.npu.synchronize()
        torch.npu.empty_cache()
        return torch.npu.memory_reserved(), torch.npu.memory_stats()["active_bytes.all.current"]

    dist.barrier()  # PyTorch 2.10 keeps the last barrier's tensor.
    gc.collect()
    inherited = held()  # From the process that this rank was forked from.
    gate = dist.new_group()
    for call, expected in CALLS:
        for spoil in (free, free_and_unmap, grow, repoint, list.clear):
            tensors = [full(rank + 11), full(rank + 1)]

            def meanwhile(spoil=spoil, tensors=tensors):
                spoil(tensors)
                return [full(100) for _ in range(4)]

            others = while_pending(gate, lambda c=call, t=tensors: c(*t), meanwhile)
            if rank == 0:
                assert values(torch.cat(others)) == [100]
            else:
                assert values(tensors[0]) == expected

    del tensors, others, meanwhile
    assert held() == inherited


@on_ranks(2)
def test_a_result_follows_the_bytes_that_a_resize_keeps(rank, size):
    use_chip("A2", lenient=True)
    gate = dist.new_group()

    def after(*counts, step=1):
        x = full(rank + 1, 8)
        storage = x.untyped_storage()

        def resize():
            for count in counts:
                kept = min(count, storage.nbytes() // 4)
                storage.resize_(4 * count)
                x.new_empty(0).set_(storage)[kept:] = 7

        while_pending(gate, lambda: later(dist.all_reduce, x[2::step]), resize)
        return x.new_empty(0).set_(storage).tolist()

    found = [after(9, 10), after(10, step=2), after(4), after(3, 6), after(0, 4)]
    assert rank == 1 or found == [
        [1, 1, 3, 3, 3, 3, 3, 3, 7, 7],
        [1, 1, 3, 1, 3, 1, 3, 1, 7, 7],
        [1, 1, 3, 3],
        [1, 1, 3, 7, 7, 7],
        [7, 7, 7, 7],
    ]


@on_ranks(2)
def test_a_storage_that_is_too_small_raises(rank, size):
    for kept in (0, 4):
        for call, _ in CALLS:
            tensors = [full(0), full(0)]
            group = dist.group.WORLD
            for tensor in tensors:
                tensor.untyped_storage().resize_(kept)
            # PyTorch's own check stops the calls that first make views.
            with pytest.raises(RuntimeError, match=r"storage"):
                call(*tensors)
        whole, part, short = full(0, 4), full(0, 2), full(0, 6)[4:]
        short.untyped_storage().resize_(5 * kept)
        for call in [
            lambda: dist.all_gather_single(whole, short),  # noqa: B023
            lambda: dist.all_gather([part, short], part),  # noqa: B023
            lambda: dist.reduce_scatter_single(short, whole),  # noqa: B023
            lambda: dist.all_to_all_single(part, short),  # noqa: B023
            lambda: dist.gather(short, None if rank else [part, part], 0),  # noqa: B023
            lambda: dist.recv(short, 1 - rank),  # noqa: B023
        ]:
            with pytest.raises(RuntimeError, match="needs 24 bytes, but its storage has been"):
                call()
    dist.barrier(group)


@on_ranks(2)
def test_a_product_beside_a_pending_write_leaves_no_stale_weight(rank, size):
    gate = dist.new_group()
    x, scale = torch.ones(8, 32, dtype=torch.int8).npu(), torch.ones(48).npu()
    weight = torch.empty(32, 48, dtype=torch.int8, device="npu")

    def product():
        return values(torch_npu.npu_quant_matmul(x, weight, scale, output_dtype=torch.int32))

    for start, expected in [
        (lambda: later(dist.broadcast, weight, 1), 64),
        (lambda: later(dist.all_reduce, weight), 96),
        (lambda: [dist.isend(weight, 0) if rank else dist.irecv(weight, 1)], 64),
    ]:
        weight.fill_(rank + 1)
        assert product() == [32 * (rank + 1)]
        assert while_pending(gate, start, product) in (None, [32])
        assert product() == [expected]
