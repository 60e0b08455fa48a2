"""The `torch.ops.npu` operators under the other names that Ascend programs call them by."""

import functools
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import torch

from foothill import _C
from foothill.errors import ErrCode, not_implemented, pta_error

_OVERLOADS = ("default", "out")
# The real package has these of ATB's operators in `torch_npu.atb`, and the others in `torch_npu`.
_IN_ATB_MODULE = re.compile(
    r"npu_.*|_npu_(flash_attention(_prefix)?_v2|paged_attention_v2.*|multi_head_latent.*)"
)


@functools.cache
def collect() -> dict[str, Callable[..., Any]]:
    """Every operator of the real package, since libraries import some that they may never call."""
    operators = _implemented("npu")
    missing = json.loads(Path(__file__).with_name("missing_operators.json").read_bytes())
    for reason, names in missing.items():
        for name in names:
            operators[name] = _Missing(name, reason)
            setattr(torch.ops.npu, name, operators[name])
    return operators


@functools.cache
def collect_atb() -> dict[str, object]:
    package = sys.modules["torch_npu.atb"] = ModuleType("torch_npu.atb")
    names: dict[str, object] = {"atb": package}
    for name, operator in _implemented("atb").items():
        (vars(package) if _IN_ATB_MODULE.fullmatch(name) else names)[name] = operator
    return names


def _implemented(namespace: str) -> dict[str, Callable[..., Any]]:
    names = {
        name.removeprefix(f"{namespace}::").partition(".")[0]
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith(f"{namespace}::")
    }
    operators = {name: getattr(getattr(torch.ops, namespace), name) for name in sorted(names)}
    for operator in operators.values():
        _accept_a_list_as_out(operator)
        _shorten_plain_calls(operator)
    return operators


def _shorten_plain_calls(operator: Any) -> None:
    """Only where the arguments cannot select another overload."""
    if set(operator.overloads()) - {"out"} != {"default"}:
        return
    name = operator._qualified_op_name
    operator._op = _C.plain_call(name, operator._op)
    torch.jit._builtins._register_builtin(operator._op, name)


def _accept_a_list_as_out(operator: Any) -> None:
    """Where a schema names several outputs, Ascend programs pass them together, as `out=`."""
    if "out" not in operator.overloads():
        return
    outputs = [argument.name for argument in operator.out._schema.arguments if argument.is_out]
    if len(outputs) > 1:
        for form in (operator, operator.out):
            form._op = functools.partial(_call_with_outputs, form._op, operator.__name__, outputs)


def _call_with_outputs(
    call: Callable[..., Any], name: str, outputs: list[str], /, *args: Any, **kwargs: Any
) -> Any:
    given = kwargs.pop("out", None)
    if given is None:
        return call(*args, **kwargs)
    if not isinstance(given, list | tuple) or len(given) != len(outputs):
        found = f"{len(given)} tensors" if isinstance(given, list | tuple) else type(given).__name__
        raise TypeError(
            f"{name}: out must be ({', '.join(outputs)}), but got {found}" + pta_error(ErrCode.TYPE)
        )
    return call(*args, **kwargs, **dict(zip(outputs, given, strict=True)))


class _Missing:
    def __init__(self, name: str, reason: str) -> None:
        self.__name__, self._reason = name, reason

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        not_implemented(f"torch_npu.{self.__name__}, since {self._reason}")

    def __getattr__(self, overload: str) -> "_Missing":
        if overload not in _OVERLOADS:
            raise AttributeError(f"torch_npu.{self.__name__} has no attribute '{overload}'")
        return self


def add_to_torch() -> None:
    for name in collect():
        if name.startswith("npu_") and name not in vars(torch):
            setattr(torch, name, _moved(name))


def _moved(name: str) -> Callable[..., NoReturn]:
    def call(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            f"torch.{name} is not supported: use torch_npu.{name}" + pta_error(ErrCode.NOT_SUPPORT)
        )

    return call
