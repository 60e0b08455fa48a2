"""PyTorch's own samples of the normalisations, against float64.

The sweep in test_opinfo.py cannot judge these: the saved statistics differ from the CPU's on
purpose, and in half precision the CPU's own results are the less accurate.
"""

import pytest
import torch
from opinfo_samples import op_db
from ops.norm_support import assert_close, exact, rand
from support import FLOATS, use_chip
from torch.utils._pytree import tree_leaves, tree_map_only

NAMES = {
    "native_batch_norm",
    "_native_batch_norm_legit",
    "native_group_norm",
    "nn.functional.batch_norm",
    "nn.functional.group_norm",
    "nn.functional.instance_norm",
}


def output_and_gradients(op, arguments, g):
    y = tree_leaves(op(*arguments[0], **arguments[1]))[0]
    inputs = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor) and x.requires_grad]
    return y, *torch.autograd.grad(y, inputs, g, materialize_grads=True)


@pytest.mark.parametrize(
    "op", [op for op in op_db if op.name in NAMES], ids=lambda op: op.full_name
)
@pytest.mark.parametrize("dtype", FLOATS)
def test_samples_match_float64(op, dtype):
    use_chip("A2", lenient=True)  # Some samples of group norm have a negative eps.
    for sample in op.sample_inputs("cpu", dtype, requires_grad=True):
        given = (sample.input, *sample.args), sample.kwargs
        g = rand(*sample.input.shape, dtype=dtype)
        actual = output_and_gradients(op, tree_map_only(torch.Tensor, torch.Tensor.npu, given), g)
        expected = output_and_gradients(op, tree_map_only(torch.Tensor, exact, given), exact(g))
        if "group_norm" in op.name:
            # Its backward pass starts from statistics rounded to `dtype`, as the CPU's does.
            expected = expected[0], *map(exact, output_and_gradients(op, given, g.cpu())[1:])
        for result, value in zip(actual, expected, strict=True):
            assert_close(result, value, dtype, roundings=3)
