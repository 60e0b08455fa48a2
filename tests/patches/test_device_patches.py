"""One test for each entry of foothill.patches.device, under the entry's name."""

import copy
import io
import pickle
import sys
import threading
from datetime import timedelta
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
import torch_npu
import triton
import triton.language as tl
from ranks import run_ranks
from support import findings, in_fork, run_python, use_chip
from torch import nn
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.utils.dlpack import DLDeviceType

from foothill import _C

NZ = torch_npu.Format.FRACTAL_NZ


def padded():
    return torch_npu.npu_format_cast(torch.arange(6.0).view(2, 3).half().npu(), NZ)


def test_device_name():
    assert str(torch.empty(1, device="npu:1").device) == "npu:1"


def test_device_module():
    assert torch.get_device_module("npu") is torch.npu is torch_npu.npu


def test_npu_methods():
    x = torch.ones(2, 1)
    for value in (x, x.untyped_storage(), nn.utils.rnn.pack_sequence([x])):
        assert value.npu().is_npu and not value.is_npu


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda: nn.LazyLinear(2), (4, 3)),
        (lambda: nn.LazyConv1d(2, 1), (4, 3, 5)),
        (lambda: nn.LazyConv2d(2, 1), (4, 3, 5, 5)),
        (lambda: nn.LazyConvTranspose3d(2, 1), (4, 3, 2, 2, 2)),
        (nn.LazyBatchNorm2d, (4, 3, 5, 5)),
        (nn.LazyInstanceNorm1d, (4, 3, 5)),
    ],
)
def test_lazy_modules(make, shape):
    x, layer, reference = torch.randn(shape), make().npu(1), make()
    assert layer.weight.is_npu and nn.parameter.is_lazy(layer.weight)
    result = layer(x.npu(1))
    assert {str(value.device) for value in layer.state_dict().values()} == {"npu:1"}
    reference(x)
    reference.load_state_dict({name: value.cpu() for name, value in layer.state_dict().items()})
    torch.testing.assert_close(result.cpu(), reference(x))


def test_autograd_engine():
    x, threads = torch.ones(2, device="npu", requires_grad=True), []
    x.register_hook(lambda _: threads.append(threading.current_thread()))
    caller = threading.Thread(target=x.sum().backward)
    caller.start()
    caller.join()
    assert threads == [caller]


def test_exception_trailer(capsys):
    sys.excepthook(ValueError, ValueError("no code"), None)
    assert "ERR99999" in capsys.readouterr().out
    sys.excepthook(ValueError, ValueError("[ERROR] today ERR00001 PTA"), None)
    assert capsys.readouterr().out == ""


def test_printing():
    use_chip("310P")  # It refuses the formatter's arithmetic in bfloat16.
    x = torch.tensor([1.5, -2], dtype=torch.bfloat16).npu()
    assert str(x) == "tensor([ 1.5000, -2.0000], device='npu:0', dtype=torch.bfloat16)"


def test_operator_calls():
    x = torch.randn(2, 8)
    first, second = x.chunk(2, -1)
    assert torch.jit._builtins._find_builtin(torch.ops.npu.npu_swiglu._op) == "npu::npu_swiglu"
    torch.testing.assert_close(
        torch_npu.npu_swiglu(x.npu()).cpu(), nn.functional.silu(first) * second
    )
    with pytest.raises(TypeError, match="out must be"):
        torch_npu.npu_fused_infer_attention_score.out(x, x, x, out=x)


def test_moved_operators():
    with pytest.raises(RuntimeError, match=r"use torch_npu\.npu_swiglu"):
        torch.npu_swiglu(torch.ones(2))


def causal_attention(attend, tensors):
    return attend(*tensors, lambda score, b, h, q, k: torch.where(q >= k, score, -torch.inf))


def test_byte_mask_dropout():
    x = torch.ones(200, device="npu")
    with pytest.warns(UserWarning, match="deprecated. Use torch_npu.contrib"):
        results = nn.DropoutWithByteMask(0.5)(x), nn.functional.dropout_with_byte_mask(x, p=0.5)
    assert [set(each.tolist()) for each in results] == [{0, 2}] * 2


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention():
    from torch.nn.attention.flex_attention import flex_attention

    on_cpu = [torch.randn(1, 2, 8, 16, requires_grad=True) for _ in range(3)]
    tensors = [x.detach().npu().requires_grad_() for x in on_cpu]
    expected = nn.functional.scaled_dot_product_attention(*on_cpu, is_causal=True)
    result = causal_attention(flex_attention, tensors)
    torch.testing.assert_close(result.cpu(), expected)
    for output in (result, expected):
        output.square().sum().backward()
    torch.testing.assert_close([x.grad.cpu() for x in tensors], [x.grad for x in on_cpu])
    with torch.autocast("npu", torch.bfloat16):
        assert flex_attention(*tensors).dtype == torch.bfloat16
    with pytest.raises(ValueError, match="only supported on"):  # PyTorch still judges the others.
        flex_attention(*(x.to("meta") for x in on_cpu))


def test_loader_workers():
    code = """
        import torch
        from torch.utils.data import DataLoader
        options = {"num_workers": 1, "multiprocessing_context": "fork"}
        try:
            list(DataLoader([1], collate_fn=lambda _: torch.ones(1).npu(), **options))
        except RuntimeError as error:
            print("in forked subprocess" in str(error))
    """
    assert run_python(code, env={"FOOTHILL_CHIP": "A2"}).stdout == "True\n"


def test_module_formats():
    torch.npu.config.allow_internal_format = True
    torch.npu.set_mm_bmm_format_nd(False)
    for layer in (nn.Linear(2, 3).npu(), nn.Linear(2, 3).to("npu")):
        assert torch_npu.get_npu_format(layer.weight) == NZ


def test_storage_without_padding():
    storage = padded().untyped_storage()
    assert (storage.nbytes(), storage.cpu().nbytes()) == (512, 12)


def test_pickle_without_padding():
    file = io.BytesIO()
    torch.save(padded(), file)
    file.seek(0)
    loaded = torch.load(file, map_location="cpu")
    assert loaded.untyped_storage().nbytes() == 12 and loaded.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_storage_clone():
    assert torch_npu.get_npu_format(copy.deepcopy(padded())) == NZ


@pytest.mark.parametrize("kind", [torch.Tensor.detach, nn.Parameter], ids=["tensor", "parameter"])
@pytest.mark.parametrize("make", [padded, lambda: padded().cpu().npu()], ids=["NZ", "ND"])
@pytest.mark.parametrize("kept", [0, 6])
def test_freed_deep_copy(kind, make, kept):
    use_chip("A2", lenient=True)  # The card cannot resize a private storage.
    source = kind(make())
    source.untyped_storage().resize_(kept)
    twin, again = copy.deepcopy([source, source])
    assert twin is again and twin is not source
    for trait in (type, torch.Tensor.size, torch.Tensor.stride, lambda x: x.requires_grad):
        assert trait(twin) == trait(source)
    assert twin.untyped_storage().tolist() == source.untyped_storage().tolist()
    with pytest.raises(RuntimeError, match=f"needs 12 bytes of storage, but has {kept}"):
        twin.cpu()
    twin.untyped_storage().resize_(12)
    assert twin.detach().fill_(2).tolist() == [[2] * 3] * 2
    assert source.untyped_storage().nbytes() == kept


def test_old_checkpoints():
    assert torch_npu.utils.storage._rebuild_npu_tensor in torch.serialization.get_safe_globals()


def test_sending_storages():
    sent = torch.arange(3, device="npu:1")
    received = pickle.loads(ForkingPickler.dumps(sent))
    sent.zero_()
    assert (str(received.device), received.tolist()) == ("npu:1", [0, 1, 2])


def test_shared_memory():
    x = torch.zeros(2, device="npu").share_memory_()
    in_fork(lambda: x.add_(3))
    assert x.tolist() == [3, 3]


def test_dlpack_device():
    assert torch.ones(1, device="npu:1").__dlpack_device__() == (DLDeviceType.kDLExtDev, 1)
    assert torch.ones(1).__dlpack_device__() == (DLDeviceType.kDLCPU, 0)


@pytest.mark.parametrize(
    "export",
    [
        torch.from_dlpack,
        torch.to_dlpack,
        torch.utils.dlpack.to_dlpack,
        torch.Tensor.__dlpack__,
        lambda tensor: torch.from_dlpack(tensor, copy=True),
    ],
)
@pytest.mark.parametrize("kept", [0, 23])
def test_dlpack_export(export, kept):
    view = torch.ones(2, 3, device="npu")[:, 1:]
    export(view)
    view.untyped_storage().resize_(kept)
    with pytest.raises(RuntimeError, match=f"needs 24 bytes of storage, but has {kept}"):
        export(view)


def in_a_group(backend, body):
    def alone():
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        body()
        dist.destroy_process_group()

    in_fork(alone)


def test_hccl_backend():
    def check():
        backend = dist.group.WORLD._get_backend(torch.device("npu"))
        assert dist.is_hccl_available() and isinstance(backend, dist.ProcessGroupHCCL)

    in_a_group("hccl", check)


def test_default_backend():
    def check():
        assert dist.group.WORLD._get_backend_name() == "custom"
        assert dist.group.WORLD.rank() == 0

    in_a_group("npu:hccl", check)


def test_fresh_store(monkeypatch):
    def twice():
        for _ in range(2):
            dist.init_process_group("hccl", store=store, rank=0, world_size=1)
            assert dist.distributed_c10d._get_default_store().add("attempts", 1) == 1
            dist.destroy_process_group()

    store = dist.HashStore()
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    in_fork(twice)


def test_interruptible_store():
    def check():
        stores = dist.distributed_c10d.rendezvous("tcp://127.0.0.1:0", 0, 1, timeout=timedelta.max)
        assert next(stores)[0].timeout == timedelta(days=24)

    in_fork(check)


def test_sharded_scaler():
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    for scaler in (ShardedGradScaler(), ShardedGradScaler("npu"), ShardedGradScaler(device="cpu")):
        assert scaler.scale(torch.ones(1).npu()).item() == 2**16
    assert not ShardedGradScaler(enabled=False).is_enabled()


def test_sharded_scaler_overflow():
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    def check():
        use_chip("910A")
        scaler, without_gradients = ShardedGradScaler(), torch.optim.SGD([torch.ones(1)])
        for loss in (2.0, 0.5):
            scaler.scale(torch.tensor(loss).npu()).half()
            scaler.step(without_gradients)
            scaler.update()
            assert scaler.get_scale() == 2**15

    in_a_group("hccl", check)


def test_gather_arguments():
    def check():
        gathered = [None]
        with pytest.raises(TypeError, match="no argument group_dst"):
            dist.gather_object("own", gathered, group_dst=0)
        dist.gather_object("own", gathered, dst=0)
        assert gathered == ["own"]

    in_a_group("hccl", check)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_all_gather_gradient():
    from torch.distributed.nn.functional import _all_gather_base

    def check(rank, size):
        x, weights = torch.ones(2).npu().requires_grad_(), torch.arange(4.0).npu()
        (_all_gather_base(torch.empty(4).npu(), x) * weights).sum().backward()
        return x.grad.tolist()

    assert run_ranks(2, check) == [[0, 2], [4, 6]]


def test_synchronize(monkeypatch):
    calls = []
    monkeypatch.setattr(_C, "synchronize_groups", lambda: calls.append("groups"))
    torch.accelerator.synchronize()
    assert calls == ["groups"]


def test_dtensor_random():
    from torch.distributed.tensor._random import OffsetBasedRNGTracker

    tracker = SimpleNamespace(distribute_region_enabled=True)
    replicated = SimpleNamespace(mesh=SimpleNamespace(device_type="npu"), num_shards=1)
    with OffsetBasedRNGTracker._distribute_region(tracker, replicated):
        drawn = torch.rand(4, device="npu")
    torch.manual_seed(0)
    assert torch.equal(drawn, torch.rand(4, device="npu"))


def test_dtensor_operators():
    def body(rank, size):
        mesh = init_device_mesh("npu", (size,))
        torch.manual_seed(0)
        whole = [torch.randn(s).npu() for s in [(2, 4, 2, 8), (8,), (1, 4, 1, 8), (1, 4, 1, 8)]]

        def run(x, gamma, cos, sin):
            leaves = [each.requires_grad_() for each in (x, gamma, cos)]
            y = torch_npu.npu_rotary_mul(torch_npu.npu_rms_norm(x, gamma)[0], cos, sin)
            y = torch_npu.npu_fast_gelu(torch_npu.npu_swiglu(y))
            with torch.no_grad():
                added = torch_npu.npu_add_rms_norm(x, x * x, gamma)
            return [y, *added, *torch.autograd.grad(y.square().sum(), leaves)]

        expected = run(*(each.clone() for each in whole))
        for dim in range(4):
            placements = [Shard(dim), Replicate(), Replicate(), Replicate()]
            tensors = [
                distribute_tensor(each, mesh, [place])
                for each, place in zip(whole, placements, strict=True)
            ]
            found = run(*tensors)
            assert dim == 3 or found[0].placements == (Shard(dim),)
            torch.testing.assert_close([it.full_tensor() for it in found], expected)
        with pytest.raises(NotImplementedError, match="implement npu_dtype_cast on DTensors"):
            torch_npu.npu_dtype_cast(tensors[0], torch.half)

    run_ranks(2, body)


def test_dynamo_interface():
    from torch._dynamo.device_interface import get_interface_for_device

    with get_interface_for_device("npu").device(1):
        assert torch.npu.current_device() == 1


@pytest.mark.parametrize("name", ["npu", "npugraph_ex", "npugraphs"])
def test_compile_backends(name):
    assert callable(torch._dynamo.lookup_backend(name))


def test_random_operators():
    def twice(x):
        return torch.ops.npu._npu_dropout(x, 0.5)[0] - torch.ops.npu._npu_dropout(x, 0.5)[0]

    x = torch.ones(200, device="npu", requires_grad=True)
    y = torch.compile(twice, backend="aot_eager", fullgraph=True)(x)
    y.sum().backward()
    assert set(y.tolist()) == {-2, 0, 2}
    assert torch.equal(x.grad, y)


def test_graph_steps():
    assert torch.compiler.npugraph_mark_step_begin() is None
    torch.compiler.reset()


def pending_copy():
    return torch.ones(3, device="npu").to("cpu", non_blocking=True)


def test_graph_output(capsys):
    @torch.compile(backend="aot_eager", fullgraph=True)
    def step(x):
        torch_npu.print_npugraph_tensor(x + 1, "next")
        return x * 2

    step(torch.ones(1, device="npu"))
    assert capsys.readouterr().out == "next=tensor([2.]), shape=(1,), dtype=torch.float32\n"


@pytest.mark.filterwarnings("ignore:PyTorch is not compiled with NCCL", "ignore:Using -1 to")
@pytest.mark.parametrize("source", ["cpu", "npu:0"])
def test_data_parallel(source):
    reference = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    model, seen = nn.DataParallel(copy.deepcopy(reference).npu(), output_device=1), {}
    model.module.register_forward_pre_hook(lambda _, x: seen.update({x[0].device.index: len(x[0])}))
    x = torch.randn(5, 3, requires_grad=True)
    moved = x.detach().to(source).requires_grad_()
    with findings() as found:
        result, expected = model(moved), reference(x)
        for output in result, expected:
            output.square().sum().backward()
    assert seen == {0: 3, 1: 2} and result.device.index == 1
    assert not [it for it in found if it.kind.value == "race"]
    torch.testing.assert_close(
        [result, moved.grad, *(p.grad for p in model.parameters())],
        [expected, x.grad, *(p.grad for p in reference.parameters())],
        check_device=False,
    )

    comm, values = nn.parallel.comm, torch.arange(4.0).npu()
    parts = comm.scatter(values, out=[torch.empty(n, device=f"npu:{n // 2}") for n in (1, 3)])
    assert comm.gather(parts, out=torch.empty(4)).tolist() == [0, 1, 2, 3]
    copies = [*comm.broadcast(values, [1]), *comm.broadcast(values, out=[torch.empty(4).npu(1)])]
    assert [(it.device.index, it.tolist()) for it in copies] == [(1, [0, 1, 2, 3])] * 2


def test_pinned_tolist(so_far):
    assert pending_copy().tolist() == [1, 1, 1]
    assert [it.operator for it in so_far().findings] == ["tolist"]


def test_pinned_numpy(so_far):
    assert pending_copy().numpy().sum() == 3
    assert [it.operator for it in so_far().findings] == ["numpy's add"]


def test_pinned_conversion(so_far):
    assert pending_copy().__array__().shape == (3,)
    assert [it.operator for it in so_far().findings] == ["numpy"]


def test_inductor_options():
    assert callable(torch.compile(torch.sin, options={"npu_backend": "mlir"}))
    with pytest.raises(ValueError, match="npu_backend must be one of"):
        torch.compile(torch.sin, options={"npu_backend": "mir"})


def test_inductor():
    from torch._inductor.graph import GraphLowering  # noqa: F401, I001
    from torch._inductor.codegen import common, cpp

    assert common.get_scheduling_for_device("npu") is cpp.CppScheduling


def test_fake_tensors():
    with torch._subclasses.FakeTensorMode():
        assert torch.ones(2, device="npu").double().dtype == torch.float32


def test_traced_calls():
    from torch.fx.experimental.proxy_tensor import make_fx

    assert "tanh" in make_fx(nn.GELU(), tracing_mode="fake")(torch.ones(2).npu()).code


def test_traced_writes():
    def function(x):
        y = x + 1
        y.t().mul_(2)
        return y.view(-1)

    compiled = torch.compile(function, backend="aot_eager")
    assert compiled(torch.arange(6.0).view(2, 3).npu()).tolist() == [2, 4, 6, 8, 10, 12]


def test_traced_index_fill():
    def fill(x, rows):
        return x.index_fill(0, rows, 9).view(-1)

    compiled = torch.compile(fill, backend="aot_eager_decomp_partition")
    x = torch.arange(6.0).view(2, 3).npu().t()
    assert compiled(x, torch.tensor([1]).npu()).tolist() == [0, 3, 9, 9, 2, 5]


def test_quiet_compilers():
    def never_running_it(gm, inputs):
        return lambda x: (x,)

    with findings() as found:
        torch.compile(lambda x: x.double(), backend=never_running_it)(torch.ones(2).npu())
    assert [finding.count for finding in found] == [1]


def test_checked_graphs():
    use_chip("310P")
    compiled = torch.compile(lambda x: x + 1, backend=lambda gm, inputs: lambda x: (x,))
    with pytest.raises(RuntimeError, match="does not support bfloat16"):
        compiled(torch.ones(2, dtype=torch.bfloat16).npu())


def traced_on(device):
    from torch.fx.experimental.proxy_tensor import make_fx

    inputs = [torch.full((2,), 3e38).to(device)]
    return make_fx(lambda x: (x * 2,))(*inputs), inputs


def check_that_a_compiled_graph_saturates():
    from torch._inductor.compile_fx import compile_fx

    use_chip("910A")
    gm, inputs = traced_on("npu")
    assert compile_fx(gm, inputs)(*inputs)[0].tolist() == [torch.finfo().max] * 2


def check_that_flex_attention_compiles():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    tensors = torch.randn(3, 1, 2, 8, 16)
    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 8, 8, device="npu")
    result = torch.compile(flex_attention)(*tensors.npu(), block_mask=mask)
    expected = nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)
    torch.testing.assert_close(result.cpu(), expected)


@pytest.mark.parametrize(
    "check", [check_that_a_compiled_graph_saturates, check_that_flex_attention_compiles]
)
def test_inductor_eager_graphs(check):
    check()


def doubled_by_triton(x):
    out = torch.empty_like(x)
    double[(1,)](x + 1, out)
    return out + 1


@triton.jit
def double(x_ptr, out_ptr):
    tl.store(out_ptr, 2 * tl.load(x_ptr))


def test_traced_triton():
    assert torch.compile(doubled_by_triton, fullgraph=True)(torch.ones(1).npu()).item() == 5


def test_triton_writes():
    from torch._dynamo.backends.common import aot_autograd

    cloned = []

    def note_clones(gm, inputs):
        cloned.extend(n.kwargs["tensors_to_clone"] for n in gm.graph.nodes if "triton" in n.name)
        return gm

    compiled = torch.compile(doubled_by_triton, backend=aot_autograd(fw_compiler=note_clones))
    assert compiled(torch.ones(1).npu()).item() == 5
    assert cloned == [["out_ptr"]]


def test_compiler_caches():
    from torch._inductor.codecache import compiled_fx_graph_hash

    def count_keys(gm, inputs):
        keys = set()
        for chip in ("A2", "950", "A2"):
            use_chip(chip)
            keys.add(compiled_fx_graph_hash(gm, inputs, {}, [])[0])
        return len(keys)

    assert count_keys(*traced_on("npu")) == 2
    assert count_keys(*traced_on("cpu")) == 1
