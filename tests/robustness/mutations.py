"""Ways to spoil one valid call. Each gives a label and the arguments that it replaces."""

import math
from dataclasses import dataclass, replace

import torch

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
DTYPES = [
    *FLOATS,
    *(torch.float64, torch.complex64, torch.float8_e4m3fn, torch.bool),
    *(torch.int8, torch.uint8, torch.int32, torch.int64),
]
HUGE_INTEGERS = [2**31, 2**32 + 1, 2**62, 2**63 - 1, -(2**62)]  # A SymInt holds no less.


@dataclass(frozen=True)
class Spec:
    """A tensor argument: its values, and how they are to lie in memory."""

    values: torch.Tensor
    layout: str = "dense"
    device: str | None = None
    expanded: tuple[int, ...] | None = None  # The sizes of a broadcast view of the values.
    overlaps: tuple[str, int] | None = None  # Starts this many elements into another argument.


def resized(values, changes):
    """With new sizes on some axes, filled by repeating the values."""
    sizes = [changes.get(axis, size) for axis, size in enumerate(values.shape)]
    flat = values.flatten() if values.numel() else values.new_ones(1)
    return Spec(flat[torch.arange(math.prod(sizes)) % len(flat)].view(sizes))


def broadcast(values, changes):
    sizes = tuple(changes.get(axis, size) for axis, size in enumerate(values.shape))
    return Spec(resized(values, dict.fromkeys(changes, 1)).values, expanded=sizes)


def of_tensor(values):
    yield "a leading axis", Spec(values[None])
    yield "a trailing axis", Spec(values[..., None])
    yield "nine more axes", Spec(values[(None,) * 9])
    yield "flat", Spec(values.flatten())
    if values.dim() and values.numel():
        yield "no first axis", Spec(values[0])
        yield "no axes", Spec(values.flatten()[0])
    for axis, size in enumerate(values.shape):
        for new in sorted({0, 1, size - 1, size + 1, 2 * size} - {size, -1}):
            yield f"size {new} on axis {axis}", resized(values, {axis: new})
        yield f"stride 0 on axis {axis}", broadcast(values, {axis: size})
        yield f"huge broadcast on axis {axis}", broadcast(values, {axis: 2**32 + size})
    for dtype in DTYPES:
        if dtype != values.dtype:
            yield f"dtype {dtype}", Spec(values.to(dtype))
    for device in ("cpu", "npu:1"):
        yield f"device {device}", Spec(values, device=device)
    for layout in ("gaps", "reversed axes", "unaligned", "FRACTAL_NZ", "negated"):
        yield f"layout {layout}", Spec(values, layout)
    if values.numel() and values.dtype != torch.bool:
        if values.is_floating_point() or values.is_complex():
            extremes = [math.nan, math.inf]
        else:
            limits = torch.iinfo(values.dtype)
            extremes = [max(-1, limits.min), 100, limits.min, limits.max]
        for extreme in extremes:
            for position in (0, -1):
                spoiled = values.clone(memory_format=torch.contiguous_format)
                spoiled.view(-1)[position] = extreme
                yield f"element {position} is {extreme}", Spec(spoiled)


def of_integer(value):
    for new in sorted({-2, -1, 0, 1, 2, 3, value - 1, value + 1, 2 * value, 259, 285, 290, 296}):
        if new != value and new < 2**63:
            yield str(new), new
    for new in HUGE_INTEGERS:
        yield f"huge {new}", new


def of_list(values, of_item):
    yield "empty", []
    yield "shorter", values[:-1]
    yield "longer", values + values[-1:]
    yield "reversed", values[::-1]
    for index in sorted({0, len(values) - 1}) if values else ():
        for label, item in of_item(values[index]):
            yield f"item {index}: {label}", [*values[:index], item, *values[index + 1 :]]


def of_value(kind, value, some_tensor):
    if kind.startswith("Optional["):
        kind = kind.removeprefix("Optional[")[:-1]
        if value is not None:
            yield "None", None
        elif kind in ("Tensor", "List[Tensor]"):
            for label, given in [("small", torch.ones(1)), ("large", some_tensor)]:
                yield f"given, {label}", Spec(given) if kind == "Tensor" else [Spec(given)]
            return
        else:
            value = {"int": 0, "List[int]": [1]}.get(kind)
            if value is not None:
                yield f"given, {value}", value
    if kind == "Tensor":
        yield from of_tensor(value.values)
    elif kind == "List[Tensor]":
        yield from of_list(value, lambda spec: of_tensor(spec.values))
    elif kind == "ScalarType":
        yield from ((f"dtype {dtype}", dtype) for dtype in DTYPES)
    elif kind == "int":
        yield from of_integer(value if isinstance(value, int) else 0)
    elif kind == "List[int]":
        yield from of_list(list(value), of_integer)
    elif kind in ("float", "number"):
        yield from ((f"extreme {new}", new) for new in (math.nan, math.inf, 1e300, -1.0, 0.0))
    elif kind == "bool":
        yield str(not value), not value
    elif kind == "List[bool]":
        yield from of_list(list(value), lambda item: [("flipped", not item)])
    elif kind == "str":
        yield from (("''", ""), ("'nonsense'", "nonsense"))


def of_all_tensors(tensors):
    """Changes that keep the arguments consistent, and so get past the checks to the kernels."""
    for size in sorted({size for values in tensors.values() for size in values.shape}):
        for new in (0, 1, size + 1, 8 * size + 8, 2**31, 2**61):
            change, label = (broadcast, "a huge broadcast of ") if new >= 2**31 else (resized, "")
            yield (
                f"every size {size} is {label}{new}",
                {
                    name: change(values, {i: new for i, n in enumerate(values.shape) if n == size})
                    for name, values in tensors.items()
                    if size in values.shape
                },
            )
    for dtype in DTYPES:
        floats = {name: values for name, values in tensors.items() if values.dtype in FLOATS}
        yield f"every float has dtype {dtype}", {n: Spec(v.to(dtype)) for n, v in floats.items()}
    for layout in ("gaps", "reversed axes"):
        yield f"every layout is {layout}", {n: Spec(v, layout) for n, v in tensors.items()}
    yield "every device is npu:1", {n: Spec(v, device="npu:1") for n, v in tensors.items()}


def kind_of(argument):
    """The type, with dtypes told from other integers."""
    return str(argument.real_type).replace("SymInt", "int")


def mutations(schema, arguments, written):
    tensors = {name: spec.values for name, spec in arguments.items() if isinstance(spec, Spec)}
    some_tensor = next(iter(tensors.values()), torch.ones(2, 2))
    for argument in schema.arguments:
        name = argument.name
        for label, new in of_value(kind_of(argument), arguments[name], some_tensor):
            yield f"{name}: {label}", {name: new}
    yield from of_all_tensors(tensors)
    for name in sorted(written & tensors.keys()):
        for other, values in tensors.items():
            if other == name or values.dtype != tensors[name].dtype:
                continue
            for shift in (0, 1):
                spec = replace(arguments[name], overlaps=(other, shift))
                yield f"{name}: overlaps {other} from element {shift}", {name: spec}
