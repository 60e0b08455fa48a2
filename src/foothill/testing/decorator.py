"""`torch_npu.testing.decorator`: one test for each dtype and format."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from foothill.testing.skipping import Decorator

__all__ = [
    "Dtypes",
    "Formats",
    "feed_data",
    "gen_op_input",
    "gen_ops_testcase",
    "instantiate_ops_tests",
    "instantiate_tests",
]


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
            setattr(cls, full_name, feed_data(method, full_name, **arguments))
    return cls


def _parameter(method: Callable[..., object], word: str) -> str:
    found = [name for name in inspect.signature(method).parameters if word in name]
    if len(found) != 1:
        raise RuntimeError(
            f"{method.__name__} needs one parameter whose name contains '{word}', but has {found}"
        )
    return found[0]


def feed_data(func: Callable[..., object], new_name: str, *args: Any, **kwargs: Any) -> Any:
    @functools.wraps(func)
    def test(self: object) -> object:
        return func(self, *args, **kwargs)

    test.__name__ = new_name
    # pytest would follow it, and take the parameters for fixtures.
    del test.__wrapped__
    return test


def instantiate_ops_tests(op_db: Iterable[Any]) -> Callable[[type], type]:
    """Replaces each test with one for each OpInfo, dtype and format."""

    def instantiate(cls: type) -> type:
        for name, method in list(vars(cls).items()):
            if not name.startswith("test_"):
                continue
            delattr(cls, name)
            for op in op_db:
                axes = gen_op_input(name, method, op)
                for values in itertools.product(*axes.values()):
                    gen_ops_testcase(cls, method, op.name, axes, values, op)
        return cls

    return instantiate


def gen_op_input(testcase: str, func: object, op_info: Any) -> dict[str, Any]:
    """The method's marks come before the OpInfo's lists."""
    dtypes = getattr(func, "dtypes", None) or op_info.dtypesIfNPU
    if "test_variant_consistency_eager" in testcase:
        listed = list(op_info.dtypesIfNPU)
        dtypes = {torch.float32 if torch.float32 in listed else listed[-1]}
    return {"dtype": dtypes, "npu_format": getattr(func, "formats", None) or op_info.formats}


def gen_ops_testcase(
    cls: type, func: Any, name: str, keys: Iterable[str], value: Iterable[Any], op_info: Any
) -> None:
    arguments = dict(zip(keys, value, strict=True))
    words = [str(arguments[key]) for key in ("dtype", "npu_format") if key in arguments]
    full_name = "_".join([func.__name__, name, *(word.removeprefix("torch.") for word in words)])
    test = feed_data(func, full_name, op=op_info, **arguments)
    dtype = arguments.get("dtype")
    for decorate in op_info.get_decorators(cls.__name__, func.__name__, "cpu", dtype, {}):
        test = decorate(test)
    setattr(cls, full_name, test)
