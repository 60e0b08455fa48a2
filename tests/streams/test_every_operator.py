"""A replay of each operator gives what its eager call gives: values, dtypes and strides."""

import itertools
import re
import warnings

import pytest
import torch
from opinfo_samples import op_db
from ops.aten.opinfo_exceptions import UNINITIALISED, reason_to_skip
from ops.aten.test_opinfo import copy_to, tensors_in
from samples import GROUP, SAMPLES
from support import find_operator, on_npu, use_chip
from torch.testing import assert_close

SIDE = torch.npu.Stream()
NOT_ON_A_CARD = "107027|107030|dropout of npu_fusion_attention"


def replayed(work):
    graph = torch.npu.NPUGraph()
    with torch.npu.stream(SIDE):
        graph.capture_begin()
        try:
            result = work()
        finally:
            graph.capture_end()
    graph.replay()
    return result


def compare(run, values=True):
    """`run(how)` makes its own arguments, and gives all that there is to compare."""
    results = []
    for how in (lambda work: work(), replayed):
        torch.default_generator.manual_seed(0)
        torch.npu.manual_seed(0)
        try:
            results.append(tensors_in(run(how)))
        except RuntimeError as error:
            if how is replayed and re.search(NOT_ON_A_CARD, str(error)):
                return False
            raise
    expected, actual = results
    assert [(y.shape, y.dtype, y.is_contiguous()) for y in actual] == [
        (y.shape, y.dtype, y.is_contiguous()) for y in expected
    ]
    if values:
        assert_close(*([y.detach().cpu() for y in each] for each in results), equal_nan=True)
    return True


@pytest.mark.parametrize("op", op_db, ids=lambda op: op.full_name)
@pytest.mark.parametrize(
    ("dtype", "samples"),
    [(torch.float32, 2), pytest.param(torch.float16, 12, marks=pytest.mark.slow)],
)
def test_pytorchs_operators(op, dtype, samples):
    if op.name == "linalg.eig":
        pytest.skip("a gradient of ones depends on the eigenvectors' phase")
    if dtype not in op.supported_dtypes("cpu") or reason_to_skip(op.full_name, dtype, deep=True):
        pytest.skip("eager mode has no result to compare with")

    def run(how):
        args, kwargs = copy_to("npu:0", op, sample, requires_grad=True)
        inputs = [x for x in tensors_in((args, kwargs)) if x.requires_grad]

        def work():
            result = op(*args, **kwargs)
            ends = [y for y in tensors_in(result) if y.requires_grad]
            if not (ends and inputs):
                return result
            ones = [torch.ones_like(y) for y in ends]
            return result, torch.autograd.grad(ends, inputs, ones, allow_unused=True)

        return how(work), args

    use_chip("A2", lenient=True)
    warnings.simplefilter("ignore")
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    captured = []
    given = op.sample_inputs("cpu", dtype, requires_grad=differentiable)
    for sample in itertools.islice(given, samples):  # noqa: B007
        captured.append(compare(run, op.name not in UNINITIALISED))
    if not any(captured):
        pytest.skip("it makes the host wait")


@pytest.mark.parametrize(
    "call", [it for it in SAMPLES if GROUP not in str(it.args)], ids=lambda it: it.operator
)
def test_ascends_operators(call):
    def run(how):
        args, kwargs = on_npu((call.args, call.kwargs))
        return how(lambda: find_operator(call.operator)(*args, **kwargs)), args, kwargs

    use_chip(call.chip, lenient=True)
    torch.npu.set_compile_mode(jit_compile=False)
    if not compare(run, call.results == "values"):
        pytest.skip("it makes the host wait")
