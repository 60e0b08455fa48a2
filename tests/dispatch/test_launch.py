"""All work on device memory takes one path, which tells an observer."""

import copy
import ctypes
import faulthandler
import io
import mmap
import os
import resource
import warnings

import pytest
import torch
import torch.nn.functional as F
from robustness.valid_calls import CALLS
from samples import GROUP
from support import find_operator, findings, in_fork, launches, observed, on_npu, use_chip
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

LOCAL = [call for call in CALLS if GROUP not in call.args]
SEGMENT = 2 << 20  # Small tensors come from segments of this size and alignment.


class SealedDevice:
    """Outside launches, any access to the memory of small tensors ends the process."""

    def __init__(self):
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Takes up all cached blocks and a few new segments, which later tensors then come from.
        held = [torch.empty(SEGMENT // 4, dtype=torch.uint8, device="npu") for _ in range(16)]
        self.segments = {tensor.data_ptr() & -SEGMENT for tensor in held}
        self.protect = ctypes.CDLL(None).mprotect
        self.protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

    def set_access(self, access):
        for segment in self.segments:
            assert self.protect(segment, SEGMENT, access) == 0

    def run(self, name, body, *args):
        os.write(1, f"{name}\n".encode())  # The last one is to blame for a crash.
        tensors = [leaf for leaf in tree_leaves(args) if torch.is_tensor(leaf) and leaf.is_npu]
        self.segments |= {t.data_ptr() & -SEGMENT for t in tensors if 0 < t.nbytes < SEGMENT // 2}
        unseal = lambda *_: self.set_access(mmap.PROT_READ | mmap.PROT_WRITE)  # noqa: E731
        with observed(unseal, lambda: self.set_access(0)):
            self.set_access(0)
            try:
                body(*args)
            finally:
                unseal()


def test_the_seal_catches_an_access_outside_a_launch(capfd):
    def read_directly():
        x = torch.ones(4).npu()
        SealedDevice().run("direct", lambda x: ctypes.string_at(x.data_ptr(), 4), x)

    with pytest.raises(AssertionError):
        in_fork(read_directly)
    assert "direct" in capfd.readouterr().out


def test_no_own_kernel_goes_round_the_launch():
    def run_all():
        device = SealedDevice()
        for call in LOCAL:
            use_chip(call.chip, lenient=call.lenient)
            operator = find_operator(call.operator)
            device.run(
                call.operator,
                lambda a, k, op=operator: op(*a, **k),
                *on_npu((call.args, call.kwargs)),
            )

    in_fork(run_all)


def test_no_operator_of_pytorch_goes_round_the_launch():
    from opinfo_samples import op_db

    def forward_and_backward(op, x, args, kwargs):
        results = [t for t in tree_leaves(op(x, *args, **kwargs)) if torch.is_tensor(t)]
        if results := [t for t in results if t.requires_grad and t.layout == torch.strided]:
            torch.autograd.backward(results, [torch.ones_like(t) for t in results])

    def run_all():
        warnings.simplefilter("ignore")
        use_chip("A2", lenient=True)
        device, finished = SealedDevice(), 0
        for op in op_db:
            if torch.float32 not in op.dtypes or "sparse" in op.name or "jiterator" in op.name:
                continue
            sample = next(iter(op.sample_inputs("cpu", torch.float32, op.supports_autograd)))
            moved = tree_map_only(
                torch.Tensor,
                lambda t: t.detach().npu().requires_grad_(t.requires_grad),
                (sample.input, sample.args, sample.kwargs),
            )
            try:
                device.run(op.name, lambda *given, op=op: forward_and_backward(op, *given), *moved)
                finished += 1
            except RuntimeError:  # test_opinfo.py judges the results.
                pass
        assert finished > 600

    in_fork(run_all)


@pytest.mark.parametrize("chip", ["A2", "910A"])
def test_no_step_of_a_program_goes_round_the_launch(chip):
    def program():
        model = nn.ModuleList([nn.Conv2d(2, 4, 3), nn.LSTM(4, 4), nn.GRU(4, 4), nn.Dropout()]).npu()
        optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.npu.amp.GradScaler()
        x = model[0](torch.randn(3, 2, 4, 4).npu()).flatten(2)
        x = F.max_pool1d(model[3](model[2](model[1](x)[0])[0]), 2)[None]
        scaler.scale(F.scaled_dot_product_attention(x, x, x).sum()).backward()
        scaler.step(optimizer)
        x = x.detach()
        x.sum().item(), x.tolist(), str(x), x.half(), x.clone().resize_(100), x + x, x[x > 0]
        torch.save(copy.deepcopy(model).state_dict(), file := io.BytesIO())
        file.seek(0)
        model.load_state_dict(torch.load(file))

    def sealed():
        use_chip(chip)
        SealedDevice().run("program", program)

    in_fork(sealed)


def addresses(tensors):
    return [tensor.data_ptr() for tensor in tensors if tensor.is_npu]


def test_the_observer_learns_the_accesses_and_the_stream():
    x, y, out = torch.ones(3, 2, 4).npu().unbind()
    mean, variance = torch.ones(2, 4).npu().unbind()
    side = torch.npu.Stream()
    with launches() as seen:
        x.add_(y)
        torch.mul(x, y, out=out)
        out.copy_(x)
        with torch.npu.stream(side):
            torch.native_batch_norm(x, None, None, mean, variance, True, 0.1, 1e-5)
        x.t().view(4, 2, 1)
    assert [(it.name, addresses(it.reads), addresses(it.writes)) for it in seen] == [
        ("add", addresses([x, y]), addresses([x])),
        ("mul", addresses([x, y]), addresses([out])),
        ("copy", addresses([x]), addresses([out])),
        ("native_batch_norm", addresses([x, mean, variance]), addresses([mean, variance])),
    ]
    assert [it.stream for it in seen] == [0, 0, 0, side.stream_id]


def test_a_refused_call_is_not_observed():
    use_chip("310P")
    x = torch.ones(2, dtype=torch.bfloat16).npu()
    with launches() as seen, pytest.raises(RuntimeError, match="bfloat16"):
        x * 2
    assert not seen


def test_an_operator_that_is_registered_later_is_a_launch():
    with torch.library._scoped_library("later", "DEF") as library:
        library.define("twice_(Tensor(a!) x) -> ()")
        library.impl("twice_", lambda x: x.mul_(2) is None or None, "CPU")
        x = torch.ones(2).npu()
        with launches() as seen:
            torch.ops.later.twice_(x)
    assert [(it.name, addresses(it.writes)) for it in seen] == [("twice", addresses([x]))]
    assert x.tolist() == [2, 2]


def tensors_of(values):
    return [leaf for leaf in tree_leaves(values) if torch.is_tensor(leaf) and leaf.numel()]


@pytest.mark.parametrize("keep", [0, 1], ids=["freed", "shrunk"])
def test_a_storage_that_is_too_small_is_an_error(keep):
    def run_all():
        for call in LOCAL:
            use_chip(call.chip, lenient=call.lenient)
            if "_get_workspace" in call.operator or call.operator in (
                "aten::contiguous",
                "npu::npu_format_cast.Tensor",
                "npu::get_npu_format",
                "npu::get_storage_size",
                "npu::npu_prefetch",
                "npu::npu_stride_copy",
                "npu::_amp_foreach_non_finite_check",
            ):
                continue  # As sampled, these read no memory, or not all.
            for index in range(len(tensors_of((call.args, call.kwargs)))):
                args, kwargs = on_npu((call.args, call.kwargs))
                storage = tensors_of((args, kwargs))[index].untyped_storage()
                storage.resize_(keep * (storage.nbytes() - 1))
                if call.operator == "aten::native_batch_norm_backward" and index in (
                    (3, 4) if args[7] else (5, 6)
                ):
                    continue  # It reads only one pair of statistics.
                with pytest.raises(RuntimeError, match="storage"):
                    os.write(1, f"{call.operator} {index}\n".encode())
                    find_operator(call.operator)(*args, **kwargs)

    in_fork(run_all)


@pytest.mark.parametrize(
    "use",
    [
        *(torch.Tensor.cpu, torch.Tensor.half, torch.Tensor.exp, torch.Tensor.zero_, torch.clone),
        lambda x: x[0, 0].item(),
        lambda x: x.t().contiguous(),
        lambda x: torch.ones(4, 4).copy_(x),
        lambda x: torch.cat([torch.ones(4, 4).npu(), x]),
        lambda x: torch._foreach_mul_([x], 2),
        lambda x: torch.add(torch.ones(4, 4).npu(), 1, out=x),
    ],
)
def test_a_freed_storage_never_comes_back_as_other_memory(use):
    x = torch.ones(4, 4).npu()
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage"):
        use(x)
    x.untyped_storage().resize_(64)
    use(x.fill_(1))


@pytest.mark.parametrize("chip", ["A2", "310P"])
@pytest.mark.parametrize(
    "layer",
    [
        lambda x: nn.LSTM(4, 4, 2, bidirectional=True).npu()(x)[0],
        lambda x: nn.LSTM(4, 4, 2, dropout=0.5).npu()(x)[0],
        lambda x: nn.GRU(4, 4).npu()(x)[0],
        lambda x: nn.LSTMCell(4, 4).npu()(x[0])[0],
        lambda x: F.max_pool1d(x, 2),
        lambda x: torch.cdist(x, x + 1),
        lambda x: F.ctc_loss(x.log_softmax(2), torch.ones(2, 1).long().npu(), [3, 3], [1, 1]),
    ],
)
def test_the_steps_of_a_composite_stay_out_of_the_report_in_backward(chip, layer):
    use_chip(chip)
    loss = layer(torch.randn(3, 2, 4).npu().requires_grad_()).sum()
    with findings() as found:
        loss.backward()
    assert not found


def test_a_hook_on_a_composites_result_is_still_the_programs():
    y = F.max_pool1d(torch.randn(3, 2, 4).npu().requires_grad_(), 2)
    y.register_hook(lambda gradient: gradient * gradient.sum().item())
    with findings() as found:
        y.sum().backward()
    assert [finding.operator for finding in found] == ["item"]
