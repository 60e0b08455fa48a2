"""PyTorch's own operator samples, run on the npu and on the CPU.

Each sample is checked forward, backward, in place and with `out=`: values, dtypes and devices.
The chip is lenient here, so that what it refuses is compared too.
"""

import functools
import itertools
import warnings

import pytest
import torch
from opinfo_samples import op_db
from ops.aten.opinfo_exceptions import INT32_INDICES, STAYS_ON_CPU, UNINITIALISED, reason_to_skip
from support import use_chip
from torch.utils._pytree import tree_leaves, tree_map

# CI takes a few samples of each operator. The slow run takes more, in more dtypes.
DEEP = 40
SWEEPS = [
    pytest.param(torch.float32, 6, id="float32"),
    pytest.param(torch.bfloat16, 2, id="bfloat16"),
    pytest.param(torch.int64, 2, id="int64"),
    *(
        pytest.param(getattr(torch, name), DEEP, id=f"{name}-deep", marks=pytest.mark.slow)
        for name in ("float32", "float16", "bfloat16", "complex64", "int64", "bool")
    ),
]

# Over a whole tensor: assert_close's figure for float32, and one rounding for half precision.
RELATIVE_ERROR = {torch.float32: 1.3e-6, torch.float16: 2**-11, torch.bfloat16: 2**-8}
RELATIVE_ERROR[torch.complex64] = RELATIVE_ERROR[torch.float32]


def copy_to(device, op, sample, *, requires_grad=False):
    """The sample's arguments over copies of their storages, which keeps strides and overlaps."""
    storages = {}

    def move(value):
        if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
            return device
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return value
        storage = value.untyped_storage()
        if storage._cdata not in storages:
            storages[storage._cdata] = storage.clone().to(device=torch.device(device))
        moved = torch.empty(0, dtype=value.dtype, device=device).set_(
            storages[storage._cdata], value.storage_offset(), value.shape, value.stride()
        )
        moved = moved.conj() if value.is_conj() else moved
        return moved.requires_grad_(requires_grad and value.requires_grad)

    given = [sample.input, *sample.args]
    args, kwargs = tree_map(
        move, (given, sample.kwargs), is_leaf=lambda x: isinstance(x, torch.Size)
    )
    if op.name in STAYS_ON_CPU:
        args[STAYS_ON_CPU[op.name]] = given[STAYS_ON_CPU[op.name]]
    return args, kwargs


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def seeded(function, args, kwargs):
    torch.default_generator.manual_seed(0)  # torch.manual_seed takes a traceback for each GPU API.
    torch.npu.manual_seed_all(0)
    return function(*args, **kwargs)


def forward_and_backward(dtype, op, sample, device):
    args, kwargs = copy_to(device, op, sample, requires_grad=True)
    result = seeded(op, args, kwargs)
    outputs = [y for y in tensors_in(sample.output_process_fn_grad(result)) if y.requires_grad]
    inputs = [x for x in tensors_in((args, kwargs)) if x.requires_grad]
    if not (outputs and inputs):
        return result
    # Rounded to `dtype` first, or the float64 run would differentiate another function.
    weights = [torch.linspace(-1, 2, y.numel()).to(dtype).view(y.shape).to(y) for y in outputs]
    return result, torch.autograd.grad(outputs, inputs, weights, allow_unused=True)


def in_place(op, sample, device):
    args, kwargs = copy_to(device, op, sample)
    seeded(op.inplace_variant, args, kwargs)
    return args[0]


def with_out(op, sample, device):
    args, kwargs = copy_to(device, op, sample)
    result = seeded(op, args, kwargs)
    out = [tensor.new_empty(0) for tensor in tensors_in(result)]
    args, kwargs = copy_to(device, op, sample)
    seeded(op, args, kwargs | {"out": out[0] if isinstance(result, torch.Tensor) else out})
    return out


def describe(tensor):
    return tensor.shape, tensor.stride(), tensor.dtype


def in_float64(sample):
    def widen(value):
        if isinstance(value, torch.Tensor) and value.dtype in RELATIVE_ERROR:
            wide = torch.promote_types(value.dtype, torch.float64)
            return value.detach().to(wide).requires_grad_(value.requires_grad)
        return value

    return sample.transform(widen)


def assert_as_accurate(ours, theirs, exact):
    """Kernels that add in another order, or round less often, answer to float64 instead."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    our_error, their_error = ((each.to(exact.dtype) - exact).norm() for each in (ours, theirs))
    assert our_error <= max(their_error.nan_to_num(0), RELATIVE_ERROR[ours.dtype] * exact.norm())


def assert_same(op, form, sample, expected):
    actual, expected = tree_leaves(form(op, sample, "npu:0")), tree_leaves(expected)
    assert len(actual) == len(expected)
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs or (ours != ours and theirs != theirs)
            continue
        assert ours.device.type == "npu"
        if op.name in INT32_INDICES and index == 1 and theirs.dtype == torch.int64:
            theirs = theirs.int()
        if op.name in UNINITIALISED:
            assert describe(ours) == describe(theirs)
            continue
        try:
            torch.testing.assert_close(ours.cpu(), theirs, equal_nan=True)
        except AssertionError:
            if theirs.dtype not in RELATIVE_ERROR:
                raise
            exact = tree_leaves(form(op, in_float64(sample), "cpu"))[index]
            assert_as_accurate(ours.cpu(), theirs, exact)


@pytest.mark.parametrize("op", op_db, ids=lambda op: op.full_name)
@pytest.mark.parametrize(("dtype", "samples"), SWEEPS)
def test_matches_cpu(op, dtype, samples):
    if dtype not in op.supported_dtypes("cpu"):
        pytest.skip("no CPU kernel to compare with")
    if reason := reason_to_skip(op.full_name, dtype, deep=samples == DEEP):
        pytest.skip(reason)
    forms = [functools.partial(forward_and_backward, dtype)]
    forms += [in_place] if op.inplace_variant else []
    forms += [with_out] if op.supports_out else []
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")

    use_chip("A2", lenient=True)
    warnings.simplefilter("ignore")
    for sample in itertools.islice(
        op.sample_inputs("cpu", dtype, requires_grad=differentiable), samples
    ):
        for form in forms:
            try:
                expected = form(op, sample, "cpu")
            except (RuntimeError, TypeError):
                if form is forms[0]:
                    raise
                continue  # Not every sample suits the in-place and out= forms.
            assert_same(op, form, sample, expected)
