"""Prints and saves tensors from inside captured or compiled graphs, each time that they run."""

import collections
import datetime
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from foothill import _C

_library = torch.library.Library("foothill_runtime", "FRAGMENT")
_next_number: dict[Path, Iterator[int]] = collections.defaultdict(itertools.count)


def define_operators() -> None:
    """As operators they stay in a compiler's graph, and as launches in a captured one."""
    preparers: dict[str, Callable[..., Callable[..., None]]] = {
        "print(Tensor[] tensors, str[] texts, int? edge)": _printer,
        "save(Tensor[] tensors, str? path, bool overwrite, bool as_list)": _saver,
    }
    for schema, prepare in preparers.items():
        name = _library.define(f"{schema} -> ()")
        _library.impl(name, functools.partial(_launch, name, prepare), "CompositeExplicitAutograd")
        _library.impl(name, lambda *arguments: None, "Meta")
        torch.fx.node.has_side_effect(getattr(torch.ops.foothill_runtime, name).default)


def _launch(
    name: str, prepare: Callable[..., Callable[..., None]], tensors: list[torch.Tensor], *rest: Any
) -> None:
    act = prepare(tensors[0].device if tensors else None, *rest)

    def on_host(*given: torch.Tensor) -> None:
        act(*(each.detach().to("cpu", copy=True) for each in given))

    _C.launch_generated(on_host, name, "r" * len(tensors), *tensors)


def _printer(device: object, texts: list[str], edge: int | None) -> Callable[..., None]:
    """The texts surround the tensors. `edge` values are shown at each end of a long dimension."""

    def show(*tensors: torch.Tensor) -> None:
        options = {} if edge is None else {"edgeitems": edge, "threshold": 0}
        with torch._tensor_str.printoptions(**({"profile": "full"} if edge == -1 else options)):
            shown = [
                f"{each}, shape={tuple(each.shape)}, dtype={each.dtype}"
                if edge is None
                else str(each)
                for each in tensors
            ]
        print(*map(str.__add__, texts, [*shown, ""]), sep="", flush=True)

    return show


def _saver(
    device: torch.device, path: str | None, overwrite: bool, as_list: bool
) -> Callable[..., None]:
    """The name is settled now, so each replay writes the same file."""
    given = Path(path or f"tensor_{datetime.datetime.now():%Y%m%d_%H%M%S_%f}").absolute()
    place = f"_device_{device.index}" if device.type == "npu" else ""
    file = given.with_name(given.stem + place + (given.suffix or ".pt"))
    if not overwrite:
        file = file.with_stem(f"{file.stem}_{next(_next_number[file])}")
    return lambda *tensors: torch.save(list(tensors) if as_list else tensors[0], file)


def print_npugraph_tensor(input: torch.Tensor, tensor_name: str | None = None) -> None:
    before = "" if tensor_name is None else f"{tensor_name}="
    torch.ops.foothill_runtime.print([input], [before, ""], None)


def save_npugraph_tensor(
    input: torch.Tensor | Sequence[torch.Tensor],
    save_path: str | None = None,
    overwrite: bool = False,
) -> None:
    """The file's name gains the device's index and, unless `overwrite`, a count."""
    tensors = [input] if isinstance(input, torch.Tensor) else list(input)
    if not tensors:
        raise ValueError("save_npugraph_tensor: input must hold a tensor, but is empty")
    as_list = not isinstance(input, torch.Tensor)
    torch.ops.foothill_runtime.save(tensors, save_path, overwrite, as_list)


def npu_print(*args: object, summarize_size: int = 3) -> None:
    """torchair's `print`. A `summarize_size` of -1 shows every value."""
    if summarize_size < 1 and summarize_size != -1:
        raise ValueError(f"summarize_size must be positive or -1, but got {summarize_size}")
    tensors, texts = [], [""]
    for index, each in enumerate(args):
        texts[-1] += " " if index else ""
        if isinstance(each, torch.Tensor):
            tensors.append(each)
            texts.append("")
        else:
            texts[-1] += str(each)
    if not tensors:
        raise ValueError("npu_print: at least one argument must be a tensor")
    torch.ops.foothill_runtime.print(tensors, texts, summarize_size)
