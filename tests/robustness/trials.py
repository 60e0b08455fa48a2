"""Runs one call, valid or not, and judges how it ended."""

import ctypes
import functools
import math
import re
from dataclasses import dataclass

import torch
import torch_npu
from robustness.mutations import Spec, kind_of
from support import find_operator

from foothill import _C

MARGIN = 256  # Elements.
REFUSALS = (RuntimeError, IndexError, ValueError, TypeError)


def map_specs(function, arguments, kind=Spec):
    def visit(value):
        if isinstance(value, list):
            return [visit(item) for item in value]
        return function(value) if isinstance(value, kind) else value

    return {name: visit(value) for name, value in arguments.items()}


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def tensors_in(value):
    return [leaf for leaf in leaves(value) if torch.is_tensor(leaf)]


def rubbish(count, dtype, device="npu"):
    """NaN in the float types, and -1 in the signed integers."""
    filler = 1 if dtype == torch.bool else 255
    return torch.full([count * dtype.itemsize], filler, dtype=torch.uint8, device=device).view(
        dtype
    )


def amid_rubbish(values, device="npu", before=MARGIN, after=MARGIN, step=1):
    count = values.numel() * step
    memory = rubbish(before + count + after, values.dtype, device)
    return memory[before : before + count : step].view(values.shape).copy_(values)


def place(spec):
    """A dense tensor has a storage of the exact size, so that a sanitizer sees any overrun."""
    values, device = spec.values, spec.device or "npu"
    if spec.layout == "gaps":
        return amid_rubbish(values, step=2)
    if spec.layout == "unaligned":
        return amid_rubbish(values, before=1, after=0)
    if spec.layout == "reversed axes":
        axes = list(reversed(range(values.dim())))
        return values.permute(axes).contiguous().npu().permute(axes)
    if spec.layout == "negated" and values.dtype in (torch.float32, torch.float16):
        return torch._neg_view((-values).npu())
    tensor = values.to(device, copy=True)
    if spec.layout == "FRACTAL_NZ" and values.dim() >= 2:
        return torch_npu.npu_format_cast(tensor, 29)
    return tensor if spec.expanded is None else tensor.expand(spec.expanded)


def place_all(specs):
    placed = map_specs(place, specs)
    for name, spec in specs.items():
        if not isinstance(spec, Spec) or spec.overlaps is None:
            continue
        other, shift = spec.overlaps
        if torch.is_tensor(placed[other]) and placed[other].numel() < 2**20:
            first, second = placed[other], placed[name]
            memory = first.new_ones(max(first.numel(), shift + second.numel()))
            placed[name] = memory[shift:][: second.numel()].view(second.shape).copy_(second)
            placed[other] = memory[: first.numel()].view(first.shape).copy_(first)
    return placed


def dense_copy(tensor):
    return tensor.clone(memory_format=torch.contiguous_format)


def state_of(tensor):
    storage = tensor.untyped_storage()
    data = ctypes.string_at(storage.data_ptr(), storage.nbytes())
    return tensor.shape, tensor.stride(), tensor.storage_offset(), data


def outside_of(tensor, state):
    """The bytes of a storage that the view, as it was, did not cover."""
    sizes, strides, offset, data = state
    memory = torch.frombuffer(bytearray(data + bytes(16)), dtype=torch.uint8)
    width = tensor.itemsize
    memory.as_strided([*sizes, width], [*(s * width for s in strides), 1], offset * width).zero_()
    return memory


def assert_agree(actual, expected, precision, compare_values, what):
    actual, expected = leaves(actual), leaves(expected)
    for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
        if not (torch.is_tensor(a) and torch.is_tensor(b)):
            continue
        assert a.shape == b.shape, f"result {index} is {a.shape}, but {b.shape} {what}"
        if not compare_values or a.numel() == 0:
            continue
        if a.dtype == torch.float4_e2m1fn_x2:  # PyTorch cannot convert it.
            a, b = a.view(torch.uint8), b.view(torch.uint8)
        wide = torch.complex128 if a.is_complex() or b.is_complex() else torch.float64
        inexact = a.is_floating_point() or a.is_complex()
        a, b = a.detach().cpu().to(wide), b.detach().cpu().to(wide)
        if torch.equal(a, b):
            continue
        scale = max(b.abs().nan_to_num(0, 0, 0).max().item(), 1) if inexact else 0
        close = torch.isclose(a, b, rtol=0, atol=precision * scale, equal_nan=True)
        assert close.all(), f"result {index} has {a[~close][0]}, but {b[~close][0]} {what}"


@dataclass
class Trial:
    call: object  # A ValidCall.

    @functools.cached_property
    def operator(self):
        return find_operator(self.call.operator)

    @functools.cached_property
    def schema(self):
        return self.operator._schema

    @functools.cached_property
    def written(self):
        return set(self.call.writes) | {
            argument.name
            for argument in self.schema.arguments
            if argument.is_write or argument.name.startswith("running_")
        }

    @functools.cached_property
    def arguments(self):
        """Every argument by name, defaults included."""
        names = [argument.name for argument in self.schema.arguments]
        given = dict(zip(names, self.call.args, strict=False)) | self.call.kwargs
        assert set(given) <= set(names)
        found = {a.name: given.get(a.name, a.default_value) for a in self.schema.arguments}
        assert all(kind_of(a) != "Tensor" or a.name in given for a in self.schema.arguments)
        return map_specs(Spec, found, torch.Tensor)

    def invoke(self, arguments):
        """The results, and then the written arguments."""
        positional = [arguments[a.name] for a in self.schema.arguments if not a.kwarg_only]
        keywords = {a.name: arguments[a.name] for a in self.schema.arguments if a.kwarg_only}
        results = self.operator(*positional, **keywords)
        if torch.is_tensor(results) and results.is_sparse:
            results = results.to_dense()
        return [results, [arguments[name] for name in sorted(self.written)]]

    def on_cpu(self, values):
        """What stock PyTorch gives, or its error. None if it has no such kernel."""
        if self.operator.namespace != "aten" or not self.call.like_cpu:
            return None
        try:
            return self.invoke(map_specs(dense_copy, values, torch.Tensor))
        except NotImplementedError as error:
            return None if "backend" in str(error) else error
        except REFUSALS as error:
            return error

    def is_beyond_pytorch(self, changes):
        """It cannot write through several negated views, and lets ATen's outputs overlap."""
        for name in self.written & changes.keys():
            if isinstance(spec := changes[name], Spec):
                if spec.layout == "negated" and len(self.written) + len(self.call.writes) > 1:
                    return True
                if spec.overlaps and spec.overlaps[0] in self.written:
                    return self.operator.namespace == "aten"
        return False

    def run(self, changes, label=""):
        """Returns whether the call was accepted. Fails if it ended in any wrong way."""
        if self.is_beyond_pytorch(changes):
            return False
        try:
            placed = place_all(self.arguments | changes)
        except RuntimeError:  # PyTorch or the chip cannot make such a tensor.
            assert label != "valid"
            return False
        tensors = [(name, t) for name, value in placed.items() for t in tensors_in(value)]
        if self.operator.namespace == "aten" and all(tensor.is_cpu for _, tensor in tensors):
            return False  # Foothill has no part in this call.
        before = [state_of(tensor) for _, tensor in tensors]
        small = all(math.prod(filter(None, state[0])) < 2**24 for state in before)
        values = (
            map_specs(lambda t: t.to("cpu", copy=True), placed, torch.Tensor) if small else None
        )
        try:
            results = self.invoke(placed)
        except REFUSALS as error:
            assert label != "valid", f"the valid call is refused: {error}"
            for (name, tensor), state in zip(tensors, before, strict=True):
                assert state_of(tensor) == state, f"refused, but changed {name}: {error}"
            self.check_message(error, values if "huge" not in label else None)
            return False
        self.check_untouched(tensors, before)
        if small:
            self.check_results(results, values, label, placed)
        return True

    def check_message(self, error, values):
        text = str(error)
        assert "INTERNAL ASSERT" not in text and "std::" not in text, f"unclear: {text}"
        stem = self.schema.name.partition("::")[2].strip("_")
        # A variant, such as a backward, may go by the name of its main operator.
        named = re.findall(r"^\w+(?=: )|(?<=\(in )\w+", text)
        if stem in text or any(name in stem for name in named) or "out of memory" in text:
            return
        # An ATen operator may also keep PyTorch's wording, which programs match on.
        if self.operator.namespace == "aten":
            if re.match(r"[\w:]+: |unsupported operation: ", text) or values is None:
                return
            if not self.call.like_cpu or isinstance(self.on_cpu(values), Exception):
                return
        raise AssertionError(f"the error does not name the operator: {text}")

    def check_untouched(self, tensors, before):
        outputs = [tensor for name, tensor in tensors if name in self.written]
        for (name, tensor), state in zip(tensors, before, strict=True):
            shared = sum(torch._C._is_alias_of(tensor, output) for output in outputs)
            now = state_of(tensor)
            if not shared:
                assert now == state, f"changed the input {name}"
            elif self.schema.name == "npu::npu_change_data_ptr":
                continue  # It replaces the whole storage.
            elif name in self.written and shared == 1 and now[:3] == state[:3] and state[2]:
                untouched = torch.equal(outside_of(tensor, now), outside_of(tensor, state))
                assert untouched, f"wrote beyond the view {name}"

    def check_results(self, results, values, label, placed):
        """The answer must not depend on strides, overlap, or what lies around in memory."""
        dtypes = {tensor.dtype for tensor in tensors_in([results, list(values.values())])}
        precision = 3e-2 if torch.bfloat16 in dtypes else 4e-3 if torch.float16 in dtypes else 1e-4
        has_values = self.call.results == "values"

        twins = map_specs(amid_rubbish, values, torch.Tensor)
        if self.operator.namespace == "atb":  # Some of its lengths must stay on the host.
            twins |= {name: t for name, t in placed.items() if torch.is_tensor(t) and t.is_cpu}
        dirty = [rubbish(t.untyped_storage().nbytes(), torch.uint8) for t in tensors_in(results[0])]
        del dirty  # The next results get these blocks.
        assert_agree(results, self.invoke(twins), precision, has_values, "for dense arguments")

        if re.search("huge|extreme|element .* is", label) or _C.saturates():
            return  # Rounding and overflow decide these, or the CPU would run out of memory.
        expected = self.on_cpu(values)
        if isinstance(expected, Exception):
            # The device takes more mixtures of dtypes.
            assert "dtype" in label or "dtype" in self.call.operator, f"the CPU says: {expected}"
        elif expected is not None:
            assert_agree(results, expected, precision, has_values, "on the CPU")
