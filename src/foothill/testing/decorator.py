"""`torch_npu.testing.decorator`: one test for each dtype and format."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch

from foothill.testing.skipping import Decorator

__all__ = ["Dtypes", "Formats", "instantiate_tests"]


def _mark(attribute: str, values: tuple[object, ...]) -> Decorator:
    if not values:
        raise RuntimeError(f"No {attribute} given")

    def decorate(method: Any) -> Any:
        setattr(method, attribute, values)
        return method

    return decorate


def Dtypes(*dtypes: torch.dtype) -> Decorator:
    for dtype in dtypes:
        if not isinstance(dtype, torch.dtype):
            raise RuntimeError(f"Dtypes takes torch dtypes, but got {dtype!r}")
    return _mark("dtypes", dtypes)


def Formats(*formats: int) -> Decorator:
    return _mark("formats", formats)


def instantiate_tests(cls: type) -> type:
    """Replaces each marked method with one for each combination, such as test_x_float32_0."""
    for name, method in list(vars(cls).items()):
        marks = {word: getattr(method, f"{word}s", ()) for word in ("dtype", "format")}
        if not callable(method) or not any(marks.values()):
            continue
        axes = {_parameter(method, word): values for word, values in marks.items() if values}
        fixed = {"device": "npu"} if "device" in inspect.signature(method).parameters else {}
        delattr(cls, name)
        for values in itertools.product(*axes.values()):
            full_name = "_".join([name, *(str(value).removeprefix("torch.") for value in values)])
            arguments = dict(zip(axes, values, strict=True)) | fixed
            setattr(cls, full_name, _instance(method, full_name, arguments))
    return cls


def _parameter(method: Callable[..., object], word: str) -> str:
    found = [name for name in inspect.signature(method).parameters if word in name]
    if len(found) != 1:
        raise RuntimeError(
            f"{method.__name__} needs one parameter whose name contains '{word}', but has {found}"
        )
    return found[0]


def _instance(method: Callable[..., object], name: str, arguments: dict[str, Any]) -> object:
    @functools.wraps(method)
    def test(self: object) -> object:
        return method(self, **arguments)

    test.__name__ = name
    # pytest would follow it, and take the parameters for fixtures.
    del test.__wrapped__
    return test
