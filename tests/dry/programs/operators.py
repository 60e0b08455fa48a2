"""Calls each operator on values and without them, and prints those whose results differ in form."""

import contextlib
import functools
import itertools
import sys
import warnings

import torch
from samples import GROUP, SAMPLES
from support import find_operator, on_npu, use_chip
from torch.utils._pytree import tree_leaves

from foothill import _C


def tensors_in(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def form_of(function, make_arguments, known):
    args, kwargs = make_arguments()
    given = tensors_in((args, kwargs))
    for tensor in given:
        if not known and tensor.is_npu and tensor.is_floating_point():
            _C.make_unknown(tensor)
    results = tensors_in(function(*args, **kwargs))
    inputs = [x for x in given if x.requires_grad]
    if inputs and (ends := [y for y in results if y.requires_grad]):
        ones = [torch.ones_like(y) for y in ends]
        results += tensors_in(torch.autograd.grad(ends, inputs, ones, allow_unused=True))
    return [(tuple(y.shape), y.dtype, y.device.type) for y in results]


def compare(name, function, make_arguments):
    expected = None
    with contextlib.suppress(RuntimeError, TypeError):  # Other tests judge calls on values.
        expected = form_of(function, make_arguments, known=True)
    try:
        if expected and (actual := form_of(function, make_arguments, known=False)) != expected:
            print(name, expected, actual, flush=True)
    except Exception as error:
        print(name, repr(error)[:200], flush=True)


warnings.simplefilter("ignore")
if "ascend" in sys.argv:
    for call in SAMPLES:
        if GROUP not in str(call.args):
            use_chip(call.chip, lenient=True)
            torch.npu.set_compile_mode(jit_compile=False)
            make = functools.partial(on_npu, (call.args, call.kwargs))
            compare(call.operator, find_operator(call.operator), make)
if "aten" in sys.argv:
    from opinfo_samples import op_db
    from ops.aten.opinfo_exceptions import reason_to_skip
    from ops.aten.test_opinfo import copy_to

    use_chip("A2", lenient=True)
    dtype = torch.float32
    for op in op_db:
        skipped = reason_to_skip(op.full_name, dtype, deep=True)
        if dtype in op.supported_dtypes("cpu") and not skipped:
            samples = op.sample_inputs("cpu", dtype, requires_grad=op.supports_autograd)
            for sample in itertools.islice(samples, 1, 2):
                make = functools.partial(copy_to, "npu:0", op, sample, requires_grad=True)
                compare(op.full_name, op, make)
