"""Prepacked weights are never stale, stay in use, and take a bounded amount of memory."""

import copy
import ctypes
import io
from typing import NamedTuple

import pytest
import torch
import torch.distributed as dist
import torch_npu
from support import in_fork, run_python, use_chip
from torch import nn
from torch.nn import functional as F

import foothill
from foothill import _C

NZ = torch_npu.Format.FRACTAL_NZ
MIB = 1 << 20

has_versions = pytest.mark.skipif(torch.__version__ < "2.11", reason="2.10 tells of no write")


class Stats(NamedTuple):
    bytes: int
    packs: int
    checksums: int


def stats():
    return Stats(*_C.prepack_stats())


def cost(action):
    """How many times it packs, and how many checksums it takes."""
    before = stats()
    action()
    return stats().packs - before.packs, stats().checksums - before.checksums


@pytest.fixture(autouse=True)
def empty_cache():
    torch.npu.empty_cache()


def codes(*shape):
    return torch.randint(-3, 4, shape, dtype=torch.int8)


def int8_matmul(weight):
    x = (torch.arange(8 * weight.shape[0]) % 3).to(torch.int8).view(8, -1)
    scale = torch.ones(1, device="npu")
    result = torch_npu.npu_quant_matmul(x.npu(), weight, scale, output_dtype=torch.int32)
    assert torch.equal(result.cpu(), x.int() @ weight.cpu().int())


def weight_only_matmul(weight):
    x = (torch.arange(8 * weight.shape[0]) % 3).float().view(8, -1)
    scale = torch.ones(weight.shape[1], device="npu").half()
    result = torch_npu.npu_weight_quant_batchmatmul(x.half().npu(), weight, scale)
    assert torch.equal(result.cpu().float(), x @ weight.cpu().float())


def int8_conv(weight):
    x, filters = (torch.arange(1200) % 3).to(torch.int8).view(1, 48, 5, 5), weight[..., None, None]
    scale = torch_npu.npu_trans_quant_param(torch.ones(32, device="npu"))
    result = torch_npu.npu_quant_conv2d(x.npu(), filters, scale, output_dtype=torch.float16)
    assert torch.equal(result.cpu().float(), F.conv2d(x.float(), filters.cpu().float()))


def float_matmul(weight):
    x = (torch.arange(8 * weight.shape[0]) % 3).float().view(8, -1)
    result = x.half().npu() @ weight
    assert torch.equal(result.cpu().float(), x @ weight.cpu().float())


def weight_for(product):
    if product is float_matmul:
        return torch_npu.npu_format_cast(codes(32, 48).half().npu(), NZ)
    return codes(32, 48).npu()


def poke(address):
    """A way to write to 64 bytes at this address."""
    return lambda value: ctypes.memset(address, value, 64)


def over(storage):
    return torch.empty(0, dtype=torch.uint8, device="npu").set_(storage)


def bytes_of(tensor):
    return over(tensor.untyped_storage())[:64]


kept = []
library = torch.library.Library("test_prepacked", "DEF")
library.define("keep(Tensor x) -> ()")
library.impl("keep", lambda x: kept.append(x.data_ptr()), "CPU")
library.define("keep_on_npu(Tensor x) -> ()")
library.impl("keep_on_npu", lambda x: kept.append(x.data_ptr()), "PrivateUse1")


def kept_by(operator, weight):
    operator(weight)
    return poke(kept.pop())


def after_a_write(weight):
    return poke(weight.copy_(weight.clone()).data_ptr())


def after_copy_on_write(weight):
    torch._lazy_clone(weight)
    return poke(weight.data_ptr())


WRITERS = {
    "data_ptr": lambda w: poke(w.data_ptr()),
    "view": lambda w: poke(w[3:].data_ptr()),
    "data": lambda w: poke(w.data.data_ptr()),
    "after a write": after_a_write,
    "after copy-on-write": after_copy_on_write,
    "untyped storage": lambda w: poke(w.untyped_storage().data_ptr()),
    "typed storage": lambda w: poke(w._typed_storage()._data_ptr()),
    "set_": lambda w: poke(bytes_of(w).data_ptr()),
    "storage slice": lambda w: w.untyped_storage()[64:128].fill_,
    "tensor over a slice": lambda w: over(w.untyped_storage()[64:128]).fill_,
    "dlpack": lambda w: torch.from_dlpack(bytes_of(w)).fill_,
    "dlpack capsule": lambda w: torch.from_dlpack(torch.to_dlpack(bytes_of(w))).fill_,
    "unversioned dlpack": lambda w: torch.from_dlpack(bytes_of(w).__dlpack__()).fill_,
    "shared memory": lambda w: w.share_memory_().untyped_storage()._shared_host[:64].fill_,
    "library's CPU kernel": lambda w: kept_by(torch.ops.test_prepacked.keep, w),
    "library's npu kernel": lambda w: kept_by(torch.ops.test_prepacked.keep_on_npu, w),
    "in place": lambda w: bytes_of(w).fill_,
}


@pytest.mark.parametrize("packed_first", [False, True])
@pytest.mark.parametrize("make_writer", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("product", [int8_matmul, weight_only_matmul, int8_conv, float_matmul])
def test_every_write_reaches_the_product(product, make_writer, packed_first):
    weight = weight_for(product)
    if packed_first:
        product(weight)
    write = make_writer(weight)
    for value in (0x40, 0) if product is float_matmul else (2, 0):
        product(weight)
        before = weight.cpu()
        write(value)
        assert not torch.equal(weight.cpu(), before)
        product(weight)
        assert cost(lambda: product(weight))[0] == 0


def test_a_weight_over_a_slice_follows_the_whole_storage():
    whole = codes(64, 48).npu()
    weight = over(whole.untyped_storage()[: 32 * 48]).view(torch.int8).view(32, 48)
    for _ in range(2):
        int8_matmul(weight)
        whole.neg_()


def test_the_checksum_sees_each_byte_and_each_move():
    weight = torch.zeros(3, 50_001, dtype=torch.int8, device="npu")[1:].t()
    memory = (ctypes.c_int8 * weight.numel()).from_address(weight.data_ptr())
    for at in [*range(130), 65_535, 65_536, 65_537, *range(len(memory) - 70, len(memory))]:
        memory[at] = 1
        assert cost(lambda: int8_matmul(weight)) == (1, 1)
        memory[at] = 0


def test_a_collective_that_ends_later_reaches_the_product():
    def alone():
        dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
        weight, source = codes(32, 48).npu(), codes(32, 48).npu()
        dist.all_gather_into_tensor(weight, source, async_op=True).wait()
        assert cost(lambda: int8_matmul(weight)) == (1, 1)

    in_fork(alone)


@pytest.mark.slow
def test_a_compiled_write_reaches_the_product():
    weight, negate = codes(32, 48).npu(), torch.compile(lambda w: w.mul_(-1).add_(1))
    for _ in range(3):
        int8_matmul(weight)
        negate(weight)


def loaded():
    layer = nn.Linear(48, 32).npu()
    layer.load_state_dict({"weight": codes(32, 48).float(), "bias": torch.zeros(32)})
    return torch_npu.npu_format_cast_(layer.half().weight.detach(), NZ)


def moved():
    torch.npu.config.allow_internal_format = True
    torch.npu.set_mm_bmm_format_nd(False)
    layer = nn.Linear(48, 32).half()
    layer.weight.data = codes(32, 48).half()
    return layer.to("npu").weight


def stepped(**options):
    weight = nn.Parameter(weight_for(float_matmul))
    weight.grad = torch.ones(32, 48, device="npu").half()
    float_matmul(weight)
    torch.optim.SGD([weight], lr=1, **options).step()
    return weight


ORDINARY = {
    "ones": lambda: torch.ones(32, 48, dtype=torch.int8, device="npu"),
    "randint": lambda: torch.randint(3, (32, 48), dtype=torch.int8, device="npu"),
    "tensor": lambda: torch.tensor(codes(32, 48).tolist(), dtype=torch.int8, device="npu"),
    "npu": lambda: codes(32, 48).npu(),
    "other device": lambda: codes(32, 48).npu(1).npu(0),
    "cast": lambda: (codes(32, 48).npu().float() * 2).to(torch.int8),
    "assigned": lambda: (w := codes(32, 48).npu(), w.__setitem__(0, 1))[0],
    "transposed": lambda: codes(48, 32).npu().t().contiguous(),
    "quantised": lambda: torch_npu.npu_dynamic_quant(torch.randn(32, 48).half().npu())[0],
    "format cast": lambda: weight_for(float_matmul),
    "from_physical": lambda: foothill.from_physical(codes(3, 2, 16, 16).half(), (32, 48), NZ),
    "clone": lambda: weight_for(float_matmul).clone(),
    "deepcopy": lambda: copy.deepcopy(weight_for(float_matmul)),
    "load_state_dict": loaded,
    "Module.to": moved,
    "step": stepped,
    "foreach step": lambda: stepped(foreach=True),
}


@has_versions
@pytest.mark.parametrize("make", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_weights_are_packed_once_and_need_no_checksum(make):
    weight = make()
    product = int8_matmul if weight.dtype == torch.int8 else float_matmul
    assert cost(lambda: [product(weight) for _ in range(3)]) == (1, 0)


@has_versions
def test_a_cast_that_saturates_needs_no_checksum():
    use_chip("310P")
    weight = codes(32, 48).float().npu().to(torch.int8)
    use_chip("A2")
    assert cost(lambda: int8_matmul(weight)) == (1, 0)


def test_a_saved_weight_stays_packed():
    weight = codes(32, 48).npu()
    torch.save(weight, io.BytesIO())
    assert cost(lambda: [int8_matmul(weight) for _ in range(3)]) == (1, 3)


def test_every_expert_of_a_stacked_weight_stays_packed():
    experts = codes(300, 32, 16).npu()
    views = [*experts, *experts.mT]
    assert cost(lambda: [int8_matmul(view) for view in 2 * views])[0] == len(views)


@pytest.mark.parametrize(
    "views, bound",
    [(lambda w: [w[:n] for n in range(480, 512)], 0.6), (lambda w: list(w[:, None]), 5)],
    ids=["overlapping", "thin"],
)
def test_the_views_of_a_weight_take_a_bounded_amount(views, bound):
    weight = codes(512, 512).npu()
    for view in views(weight):
        int8_matmul(view)
        assert 0 < stats().bytes <= bound * MIB


@pytest.mark.parametrize(
    "release",
    [
        lambda weights: torch.npu.empty_cache(),
        lambda weights: torch.accelerator.empty_cache(),
        lambda weights: weights[0].untyped_storage().resize_(0),
        list.clear,
    ],
)
@pytest.mark.parametrize("escaped", [False, True])
def test_copies_are_released(release, escaped):
    weights = [codes(32, 48).npu()]
    if escaped:
        weights[0].data_ptr()
    int8_matmul(weights[0])
    assert stats().bytes >= 32 * 48
    release(weights)
    assert stats().bytes == 0


def test_all_copies_together_take_no_more_than_a_device_holds():
    code = """
        import torch, torch_npu
        from foothill import _C
        x = torch.ones(8, 512).half().npu()
        weights = [torch_npu.npu_format_cast(x.new_full((512, 512), i), 29) for i in range(10)]
        for _ in range(2):
            assert [(x @ w)[0, 0].item() for w in weights] == list(range(0, 10 * 512, 512))
        print(*_C.prepack_stats()[:2])
    """
    result = run_python(code, env={"FOOTHILL_CHIP": "A2", "FOOTHILL_MEMORY": "8MiB"})
    size, packs = map(int, result.stdout.split())
    assert 6 * MIB < size <= 8 * MIB
    assert packs == 10 + (10 - size // MIB)
