"""Every collective against arithmetic on the CPU, at sizes on both sides of each threshold."""

import functools
import time
from fractions import Fraction

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import on_ranks
from support import use_chip
from torch.distributed import ReduceOp

# Data travels with the opening message up to 64 KiB, and is reduced in chunks of 4 MiB.
SIZES = [0, 1, 5, 16384, 16385, 70001]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def data(seed, *shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, generator=generator, dtype=dtype)
    return torch.randint(0, 2 if dtype == torch.bool else 256, shape, generator=generator).to(dtype)


def blank(*shape, dtype=torch.float32):
    return torch.full(shape, 7, dtype=dtype, device="npu")


def assert_equal(actual, expected):
    assert actual.is_npu
    if actual.dtype != expected.dtype or not torch.equal(actual.cpu(), expected):
        torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0, equal_nan=True)


def folded(op, tensors):
    """In rank order, with halves widened to float32 and rounded once."""
    dtype = tensors[0].dtype
    if dtype in (torch.float16, torch.bfloat16):
        tensors = [tensor.float() for tensor in tensors]
    combine = {
        "SUM": torch.add,
        "AVG": torch.add,
        "PRODUCT": torch.mul,
        "MIN": torch.minimum,
        "MAX": torch.maximum,
        "BAND": torch.bitwise_and,
        "BOR": torch.bitwise_or,
        "BXOR": torch.bitwise_xor,
    }[op]
    total = functools.reduce(combine, tensors)
    if op == "AVG" and dtype in INTEGERS:
        sums = map(sum, zip(*(tensor.tolist() for tensor in tensors), strict=True))
        return torch.tensor([int(Fraction(each, len(tensors))) for each in sums], dtype=dtype)
    if op == "AVG":
        total = total / len(tensors)
    return total.to(dtype)


@on_ranks(1, 3)
def test_all_reduce_is_exact_for_every_reduction_and_dtype(rank, size):
    use_chip("A2", lenient=True)
    ordered = ["SUM", "PRODUCT", "MIN", "MAX"]
    bitwise = ["BAND", "BOR", "BXOR"]
    cases = [(op, dtype) for op in [*ordered, "AVG"] for dtype in INTEGERS + FLOATS]
    cases += [(op, dtype) for op in bitwise for dtype in INTEGERS]
    cases += [(op, torch.bool) for op in ordered + bitwise] + [("SUM", torch.complex64)]
    for op, dtype in cases:
        for count in (37, 80000 // dtype.itemsize + 1):
            inputs = [data(each, count, dtype=dtype) for each in range(size)]
            if dtype.is_floating_point:
                inputs[0][3] = inputs[-1][4] = float("nan")
            tensor = inputs[rank].npu()
            dist.all_reduce(tensor, getattr(ReduceOp, op))
            assert_equal(tensor, folded(op, inputs))


@on_ranks(3)
def test_integer_averages_do_not_wrap(rank, size):
    use_chip("A2", lenient=True)
    for dtype in INTEGERS:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        ends = torch.tensor([low, low + 1, high - 1, high], dtype=dtype)
        inputs = torch.cartesian_prod(*[ends] * size).t()
        expected = folded("AVG", list(inputs))
        for copies in (3, 1200):
            own, average = inputs[rank].repeat(copies), expected.repeat(copies)
            everywhere, at_root, part = own.npu(), own.npu(), blank(len(own) // 3, dtype=dtype)
            dist.all_reduce(everywhere, ReduceOp.AVG)
            dist.reduce(at_root, 2, ReduceOp.AVG)
            dist.reduce_scatter_single(part, own.npu(), ReduceOp.AVG)
            assert_equal(everywhere, average)
            assert_equal(at_root, average if rank == 2 else own)
            assert_equal(part, average.chunk(3)[rank])


@on_ranks(4)
def test_halves_accumulate_in_float32(rank, size):
    for count in (8, 50000):
        tensor = blank(count, dtype=torch.bfloat16).fill_([256, 1, 1, -256][rank])
        dist.all_reduce(tensor)
        assert tensor.unique().tolist() == [2]
        tensor = blank(count, dtype=torch.float16).fill_(60000)
        dist.all_reduce(tensor, ReduceOp.AVG)
        assert tensor.unique().tolist() == [60000]


@on_ranks(2, 3)
def test_reductions_at_every_size(rank, size):
    for count in [*SIZES, 2**21 + 3] if size == 2 else SIZES:
        inputs = [data(each, size, count) for each in range(size)]
        total = folded("SUM", inputs)

        tensor = inputs[rank].npu()
        dist.all_reduce(tensor)
        assert_equal(tensor, total)

        tensor = inputs[rank].npu()
        dist.reduce(tensor, 1)
        assert_equal(tensor, total if rank == 1 else inputs[rank])

        tensor, part = inputs[rank].npu(), blank(count)
        dist.reduce_scatter_single(part, tensor, ReduceOp.AVG)
        assert_equal(part, total[rank] / size)
        dist.reduce_scatter(part, list(tensor))
        assert_equal(part, total[rank])
        assert_equal(tensor, inputs[rank])

        for row in (rank, 0):  # In place, on this rank's part and on another's.
            tensor = inputs[rank].npu()
            dist.reduce_scatter_single(tensor[row], tensor)
            assert_equal(tensor[row], total[rank])


@on_ranks(1, 3)
def test_data_movement(rank, size):
    root = size - 1
    cases = [(count, torch.float32) for count in SIZES]
    cases += [(9, dtype) for dtype in (torch.bool, torch.bfloat16, torch.int64, torch.complex64)]
    for count, dtype in cases:
        use_chip("A2", lenient=dtype.is_complex)
        inputs = torch.stack([data(each, size, count, dtype=dtype) for each in range(size)])
        own = inputs[rank].npu()
        fresh = functools.partial(blank, size, count, dtype=dtype)

        tensor = own.clone()
        dist.broadcast(tensor, root)
        assert_equal(tensor, inputs[root])

        dist.all_gather(list(tensor := fresh()), own[0])
        assert_equal(tensor, inputs[:, 0])
        dist.all_gather_single(tensor := fresh(), own[0])
        assert_equal(tensor, inputs[:, 0])
        tensor = own.clone()
        dist.all_gather_single(tensor, tensor[0])
        assert_equal(tensor, inputs[:, 0])
        tensor = own.clone()
        dist.all_gather_single(tensor, tensor[rank])
        assert_equal(tensor, inputs.diagonal().t())

        tensor = fresh()
        dist.gather(own[0], list(tensor) if rank == root else None, root)
        assert_equal(tensor, inputs[:, 0] if rank == root else fresh().cpu())
        dist.scatter(tensor[0], list(own) if rank == root else None, root)
        assert_equal(tensor[0], inputs[root, rank])

        dist.all_to_all(list(tensor := fresh()), list(own))
        assert_equal(tensor, inputs[:, rank])
        dist.all_to_all_single(own, own)
        assert_equal(own, inputs[:, rank])


@on_ranks(3)
def test_uneven_parts(rank, size):
    rows = torch.tensor([[2, 0, 9000], [1, 3, 0], [20000, 4, 5]])
    for dtype in (torch.float16, torch.bfloat16, torch.int64):
        inputs = [data(each, int(rows[each].sum()), 3, dtype=dtype) for each in range(size)]
        parts = [inputs[each].split(rows[each].tolist()) for each in range(size)]
        output = blank(int(rows[:, rank].sum()), 3, dtype=dtype)
        dist.all_to_all_single(
            output, inputs[rank].npu(), rows[:, rank].tolist(), rows[rank].tolist()
        )
        assert_equal(output, torch.cat([each[rank] for each in parts]))

        gathered = [blank(*each.shape, dtype=dtype) for each in inputs]
        dist.all_gather(gathered, inputs[rank].npu())
        assert_equal(torch.cat(gathered), torch.cat(inputs))

        output = blank(int(rows[0, rank]) * 2, 3, dtype=dtype)
        doubled = [part.repeat(2, 1) for part in parts[0]]
        dist.reduce_scatter(output, [part.npu() for part in doubled])
        assert_equal(output, folded("SUM", [doubled[rank]] * size))


@on_ranks(2)
def test_views_parameters_and_modes(rank, size):
    use_chip("A2", lenient=True)
    inputs = [data(each, 300, 200) for each in range(size)]
    tensor, expected = inputs[rank].npu(), inputs[rank].clone()
    dist.all_reduce(tensor.t()[::2])
    expected[:, ::2] = sum(inputs)[:, ::2]
    assert_equal(tensor, expected)

    parameter = torch.nn.Parameter(inputs[rank].npu())
    dist.broadcast(parameter, 0)
    assert_equal(parameter.detach(), inputs[0])

    with torch.inference_mode(), torch.autocast("npu"):
        tensor = inputs[rank].npu().t()
        dist.all_reduce(tensor, async_op=True).wait()
    assert_equal(tensor, sum(inputs).t())

    tensor = inputs[rank].npu()
    dist.all_reduce(tensor, dist._make_nccl_premul_sum(0.5 + rank))
    assert_equal(tensor, inputs[0] * 0.5 + inputs[1] * 1.5)

    # The matmul may have cached the weight's packed form.
    weight, x = inputs[rank].npu(), torch.eye(300, device="npu")
    x @ weight
    dist.broadcast(weight, 0)
    assert_equal(x @ weight, inputs[0])


@on_ranks(3)
def test_objects(rank, size):
    gathered = [None] * size
    dist.all_gather_object(gathered, {"rank": "x" * rank})
    assert gathered == [{"rank": "x" * each} for each in range(size)]
    objects = [rank, torch.ones(2, device="npu") * rank]
    dist.broadcast_object_list(objects, 2)
    assert (objects[0], objects[1].tolist()) == (2, [2, 2])


@on_ranks(2)
def test_asynchronous_work_keeps_its_order(rank, size):
    use_chip("A2", lenient=True)
    tensor, gathered = blank(4, 30000).fill_(rank + 1).t(), blank(size, 30000, 4)
    time.sleep(0.05 * rank)
    for _ in range(5):
        dist.all_reduce(tensor, async_op=True)
    work = dist.all_gather_single(gathered, tensor, async_op=True)
    assert work.get_future().wait()[0] is gathered
    assert gathered.unique().tolist() == [3 * 2**4]

    time.sleep(0.05 * rank)
    dist.all_reduce(tensor, async_op=True)
    torch.npu.synchronize()
    assert tensor.unique().tolist() == [3 * 2**5]


@on_ranks(2)
def test_asynchronous_work_does_not_block_the_caller(rank, size):
    other = dist.new_group()
    a, b, note = blank(3).fill_(1), blank(3).fill_(2), blank(1)
    calls = [(a, None), (b, other)]
    if rank == 0:
        works = [dist.all_reduce(x, group=group, async_op=True) for x, group in calls]
        assert not any(work.is_completed() for work in works)
        dist.send(note, 1)
        for work in works:
            work.wait()
    else:
        dist.recv(note, 0)
        for x, group in reversed(calls):
            dist.all_reduce(x, group=group)
    assert (a.tolist(), b.tolist()) == ([2] * 3, [4] * 3)


@on_ranks(2)
def test_callbacks_may_run_collectives(rank, size):
    def again(future):
        torch.npu.synchronize()
        return dist.all_reduce(future.value()[0][:1], async_op=True).get_future().wait()[0]

    time.sleep(0.05 * rank)
    futures = []
    for count in range(2, 8):
        work = dist.all_reduce(blank(count).fill_(count), async_op=True)
        time.sleep(0.01 * rank)  # So this rank runs its callbacks itself, and the other does not.
        futures.append(work.get_future().then(again))
    assert [future.wait().item() for future in futures] == [4 * count for count in range(2, 8)]


@on_ranks(2)
def test_coalesced_calls(rank, size):
    use_chip("A2", lenient=True)
    inputs = [blank(4, dtype=dtype).fill_(rank + 1) for dtype in (torch.float16, torch.int32)]
    with dist._coalescing_manager(device=inputs[0].device):
        for tensor in inputs:
            dist.all_reduce(tensor)
    assert [tensor.tolist() for tensor in inputs] == [[3] * 4] * 2
    parts = functional.reduce_scatter_single_coalesced(inputs, "sum", [0, 0], dist.group.WORLD)
    wholes = functional.all_gather_single_coalesced([p + rank for p in parts], dist.group.WORLD)
    assert [whole.tolist() for whole in wholes] == [[6, 6, 7, 7]] * 2


@on_ranks(2)
def test_functional_forms(rank, size):
    world = dist.group.WORLD
    inputs = [data(each, 4, 6, dtype=torch.bfloat16) for each in range(size)]
    own = inputs[rank].npu()
    for result, expected in [
        (functional.all_reduce(own, "avg", world), folded("AVG", inputs)),
        (functional.broadcast(own, 1, world), inputs[1]),
        (functional.all_gather_single(own, 1, world), torch.cat(inputs, 1)),
        (functional.reduce_scatter_single(own, "sum", 1, world), sum(inputs).chunk(2, 1)[rank]),
        (
            functional.all_to_all_single(own, [1 + 2 * rank] * 2, [1, 3], world),
            torch.cat([each.split([1, 3])[rank] for each in inputs]),
        ),
    ]:
        assert_equal(result + 0, expected)

    x = blank(2).requires_grad_()
    (functional.all_gather_single_autograd(x, 0, world) * (rank + 1)).sum().backward()
    assert x.grad.tolist() == [3, 3]


@on_ranks(3)
def test_point_to_point(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    for count in SIZES:
        received = blank(count, 2, dtype=torch.float16)
        sent = data(rank, count, 2, dtype=torch.float16).npu()
        ring = [dist.P2POp(dist.isend, sent, after), dist.P2POp(dist.irecv, received, before)]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        assert_equal(received, data(before, count, 2, dtype=torch.float16))

    # Dropped handles still deliver: in order, whatever their tags.
    for value, tag in [(1, 0), (2, 0), (3, 2**31 - 1)]:
        dist.isend(blank(1).fill_(value), after, tag=tag)
    received = blank(3)
    for slot, tag in zip(received, [2**31 - 1, 0, 0], strict=True):
        work = dist.irecv(slot, before, tag=tag)
        while not work.is_completed():
            time.sleep(0.001)
    assert received.tolist() == [1, 2, 3]

    use_chip("A2", lenient=True)
    if rank == 0:
        senders = {dist.recv(received, tag=5): received.tolist() for _ in range(2)}
        assert senders == {1: [1] * 3, 2: [2] * 3}
    else:
        dist.send(received.fill_(rank), 0, tag=5)


@on_ranks(2)
def test_bad_arguments_fail_before_anything_is_sent(rank, size):
    use_chip("A2", lenient=True)
    x = blank(4)
    for call, message in [
        (lambda: dist.all_reduce(x, ReduceOp.BAND), "cannot apply BAND to float32.*ERR02002"),
        (lambda: dist.all_reduce(x.bool(), ReduceOp.AVG), "cannot apply AVG to bool"),
        (lambda: dist.all_reduce(x.cpu()), "No backend type associated with device type cpu"),
        (lambda: dist.all_reduce(blank(1).expand(3)), "more than one element"),
        (lambda: dist.broadcast(x, group_src=2), "src must be a rank .* 0 to 1, but got 2"),
        (lambda: dist.all_gather([x], x), "each of the 2 ranks, but has 1.*ERR02001"),
        (lambda: dist.all_gather_single(blank(8).half(), x), "share a dtype"),
        (lambda: dist.all_gather_single(blank(8), x.cpu()), "must be on an npu"),
        (lambda: dist.reduce_scatter_single(x, blank(7)), "7 elements of input do not divide"),
        (lambda: dist.all_to_all_single(x, x, [2, 2], [5, -1]), r"add up to 4, but got \[5, -1\]"),
        (lambda: dist.all_to_all_single(x[0], x[0]), "must have a dimension"),
        (lambda: dist.irecv(x, rank), "src must be another rank"),
    ]:
        with pytest.raises(RuntimeError, match="(?s)" + message):
            call()
    dist.all_reduce(x)
    assert x.tolist() == [14] * 4
