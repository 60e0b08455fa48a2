"""What every entry of the tables promises, tried on its samples."""

import contextlib
import json

import pytest
import torch
import torch_npu
from operator_table.entry import CHIPS
from samples import GROUP, ONLY_WITH_OUT, SAMPLES, TABLE
from support import ROOT, find_operator, findings, launches, opcheck, use_chip
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from foothill.conformance.script import beyond

LOCAL = [call for call in SAMPLES if GROUP not in call.args]
OPAQUE = [call for call in LOCAL if not TABLE.find(call.operator).composite]
DIFFERENTIABLE = [
    call for call in OPAQUE if TABLE.find(call.operator).formula and call.differentiable
]


def over(calls):
    return pytest.mark.parametrize("call", calls, ids=lambda call: call.operator)


def prepared(call, device="npu", change=lambda tensor: tensor):
    """The operator, and all of its arguments by name, on the sample's chip."""
    use_chip(call.chip, lenient=call.lenient)
    operator = find_operator(call.operator)
    names = [argument.name for argument in operator._schema.arguments]
    arguments = dict(zip(names, call.args, strict=False)) | call.kwargs
    moved = tree_map_only(torch.Tensor, lambda t: change(t).to(device, copy=True), arguments)
    return operator, moved


def invoke(operator, arguments):
    return operator._op(**arguments)


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if torch.is_tensor(leaf)]


class Seen(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.name())
        return func(*args, **kwargs or {})


def test_the_table_is_all_there_is():
    registered = {
        name
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith(("npu::", "atb::", "foothill::"))
    }
    assert registered == {entry.name for entry in TABLE}
    for entry in TABLE:
        name = entry.schema.name
        if entry.is_public and name != "get_npu_format":  # Python's gives a Format.
            module = torch_npu.atb if hasattr(torch_npu.atb, name) else torch_npu
            assert getattr(module, name) is find_operator(entry.name).overloadpacket


def test_a_missing_operator_says_why():
    missing = json.loads((ROOT / "src" / "foothill" / "missing_operators.json").read_bytes())
    for reason, names in missing.items():
        assert not {entry.schema.name for entry in TABLE}.intersection(names)
        for name in names:
            with pytest.raises(NotImplementedError, match=rf"torch_npu\.{name}, since {reason}"):
                getattr(torch_npu, name)()


def test_every_public_entry_has_a_sample():
    missing = {entry.name for entry in TABLE if entry.is_public and not entry.sample}
    assert missing == ONLY_WITH_OUT


@over(OPAQUE)
def test_it_is_one_operator_and_one_launch(call):
    operator, arguments = prepared(call)
    with Seen() as seen, launches() as launched:
        invoke(operator, arguments)
    assert seen.names == [call.operator]
    [launch] = launched
    written = [arguments.get(a.name) for a in TABLE.find(call.operator).written]
    assert [t.data_ptr() for t in launch.writes] == [t.data_ptr() for t in tensors_in(written)]


@over(OPAQUE)
def test_meta_tensors_give_the_same_layouts(call):
    def layouts(device):
        results = tensors_in(invoke(*prepared(call, device)))
        return [(t.shape, t.dtype, t.is_contiguous()) for t in results]

    assert layouts("meta") == layouts("npu")


@over([c for c in LOCAL if c.results == "values" and not TABLE.find(c.operator).stateful])
def test_opcheck(call):
    entry = TABLE.find(call.operator)
    operator, arguments = prepared(call)
    for name in differentiable(entry, arguments):
        # PyTorch adds all results to the first in place, which an integer cannot take.
        first = tensors_in(invoke(*prepared(call)))[0]
        arguments[name].requires_grad_(first.is_floating_point())
    positional = [arguments.pop(a.name) for a in entry.schema.arguments[: len(call.args)]]
    # A write that the schema hides is upstream's, and only that check objects to it.
    opcheck(operator, positional, arguments, schema=not entry.writes and not entry.composite)


@over([call for call in OPAQUE if not TABLE.main_form(TABLE.find(call.operator)).on_cpu])
def test_cpu_tensors_are_explained(call):
    with pytest.raises(NotImplementedError, match=r"on cpu, not npu.*'CPU' backend"):
        invoke(*prepared(call, "cpu"))


@over(LOCAL)
def test_other_chips_refuse_it(call):
    entry = TABLE.main_form(TABLE.find(call.operator))
    operator, arguments = prepared(call)
    lacking = [chip for chip in CHIPS if chip not in entry.chips]
    for chip in lacking + ["950"] * (entry.generations == ["aclop"] and "950" in entry.chips):
        use_chip(chip)
        if entry.evidence == "inferred" and chip in lacking:
            with findings() as found, contextlib.suppress(RuntimeError):  # Another rule may refuse.
                invoke(operator, arguments)
            assert any(it.kind.value == "doubt" and "chips that do" in it.detail for it in found)
            continue
        with pytest.raises(RuntimeError, match=r"does not support .*; chips that do: "):
            invoke(operator, arguments)
    use_chip(call.chip, lenient=call.lenient)
    invoke(operator, arguments)


@over([call for call in LOCAL if TABLE.find(call.operator).limits])
def test_each_limit_is_a_refusal(call):
    entry = TABLE.find(call.operator)
    defaults = {a.name: a.default_value for a in find_operator(call.operator)._schema.arguments}
    for limit in entry.limits:
        operator, arguments = prepared(call)
        spoiled = beyond(vars(limit), (defaults | arguments)[limit.argument])
        allowed = entry.dtypes.get(limit.argument, [])
        if spoiled is None or (limit.on == "dtype" and str(spoiled.dtype)[6:] not in allowed):
            continue
        use_chip(call.chip if call.chip in limit.chips else limit.chips[0], lenient=True)
        # The function may then find that the argument no longer suits the others.
        with findings() as found, contextlib.suppress(RuntimeError):
            invoke(operator, arguments | {limit.argument: spoiled})
        refusals = [finding.detail for finding in found if finding.kind.value == "refusal"]
        assert any(f"{limit.argument} must" in detail for detail in refusals), (limit, refusals)


def differentiable(entry, arguments):
    targets = entry.formula.targets if entry.formula else []
    names = [entry.schema.arguments[index].name for index, _ in targets]
    return [
        n for n in names if torch.is_tensor(arguments.get(n)) and arguments[n].is_floating_point()
    ]


def in_float32(tensor):
    return tensor.float() if tensor.is_floating_point() else tensor


@over(DIFFERENTIABLE)
def test_gradients_match_finite_differences(call):
    operator, arguments = prepared(call, change=in_float32)
    use_chip(call.chip, lenient=True)  # The card may take only half precision.
    names = differentiable(TABLE.find(call.operator), arguments)
    leaves = {name: arguments[name].clone().requires_grad_() for name in names}
    results = tensors_in(invoke(operator, arguments | leaves))
    weights = {i: torch.randn(t.shape).double() for i, t in enumerate(results) if t.requires_grad}

    def loss(results):
        return sum((results[i].cpu().double() * weight).sum() for i, weight in weights.items())

    gradients = torch.autograd.grad(loss(results), list(leaves.values()))
    for name, gradient in zip(names, gradients, strict=True):
        # Along the gradient and across it, so that neither its length nor its direction can be off.
        gradient = gradient.cpu().double()
        direction = gradient / (gradient.square().mean().sqrt() or 1) + torch.randn(gradient.shape)
        step = (1e-3 * direction).float().npu()
        ends = [
            loss(tensors_in(invoke(operator, arguments | {name: arguments[name] + sign * step})))
            for sign in (1, -1)
        ]
        slope = (ends[0] - ends[1]) / 2e-3
        torch.testing.assert_close((gradient * direction).sum(), slope, rtol=1e-2, atol=1e-3)


@over(DIFFERENTIABLE)
def test_backward_is_one_operator_whose_steps_reach_no_report(call):
    entry = TABLE.find(call.operator)
    operator, arguments = prepared(call)
    leaves = [arguments[name].requires_grad_() for name in differentiable(entry, arguments)]
    results = [t for t in tensors_in(invoke(operator, arguments)) if t.requires_grad]
    incoming = [torch.ones_like(result) for result in results]
    with launches() as launched, findings() as found:
        torch.autograd.grad(results, leaves, incoming)
    # Autograd itself casts a float32 gradient to its input's dtype.
    own = [launch for launch in launched if launch.name != "_to_copy"]
    assert len(own) == (0 if TABLE.find(entry.formula.operator).composite else 1)
    assert not found
