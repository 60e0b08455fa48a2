"""`foothill.compare`: where a model on the npu parts from its reference."""

import collections
import contextlib
import dataclasses
import io
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from rich.console import Console
from rich.table import Table
from rich.text import Text
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only


@dataclasses.dataclass(frozen=True)
class LayerError:
    """One call of a layer. A value that is finite in only one model is an infinite error."""

    name: str  # With "#2", "#3" and so on for the later calls of one module.
    kind: str  # The class of the reference's module.
    max_abs_error: float
    relative_error: float  # |actual - expected| / |expected|, in the Euclidean norm.
    added_error: float  # The part of relative_error that the layer's input did not have already.
    cosine_similarity: float


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """The layers in the order that they ran. Printing it shows the table."""

    layers: tuple[LayerError, ...]
    output: LayerError | None  # The whole model's, unless the two are not comparable.
    skipped: tuple[str, ...]  # Ran in the reference, but gave nothing comparable on the npu.

    @property
    def worst(self) -> LayerError:
        """The layer that adds the most error. The largest error is often only inherited."""
        return max(self.layers, key=lambda layer: layer.added_error)

    def __rich__(self) -> Table:
        skipped = f"Not comparable: {', '.join(self.skipped)}" if self.skipped else None
        table = Table("Layer", "Kind", box=None, pad_edge=False)
        table.caption, table.caption_justify = skipped and Text(skipped), "left"
        table.columns[0].overflow = "fold"
        for title in ("Max abs", "Relative", "Added", "Cosine", ""):
            table.add_column(title, justify="right", no_wrap=True)
        worst = self.worst
        for layer in (*self.layers, *filter(None, [self.output])):
            table.add_row(
                Text(layer.name),
                layer.kind,
                f"{layer.max_abs_error:.3g}",
                f"{layer.relative_error:.2e}",
                f"{layer.added_error:+.2e}",
                f"{layer.cosine_similarity:.5f}",
                "<- worst" if layer is worst else "",
                style="bold red" if layer is worst else None,
            )
        return table

    def __repr__(self) -> str:
        text = io.StringIO()
        Console(file=text, width=200, color_system=None).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _snapshot(structure: Any) -> list[torch.Tensor]:
    """Copies, since a later in-place layer may overwrite the tensors."""
    leaves = tree_leaves(structure)
    return [leaf.detach().cpu().clone() for leaf in leaves if isinstance(leaf, torch.Tensor)]


def _signature(tensors: list[torch.Tensor]) -> list[tuple[torch.Size, bool]]:
    return [(tensor.shape, tensor.is_floating_point()) for tensor in tensors]


def _distance(
    expected: list[torch.Tensor], actual: list[torch.Tensor]
) -> tuple[float, float, float] | None:
    """The largest error, the relative error and the cosine, or None for unlike tensors."""
    if _signature(expected) != _signature(actual) or not any(map(torch.numel, expected)):
        return None
    x, y = (
        torch.cat([(torch.view_as_real(t) if t.is_complex() else t).double().flatten() for t in ts])
        for ts in (expected, actual)
    )
    finite = x.isfinite() & y.isfinite()
    if not finite.all():
        if not (finite | (x == y) | (x.isnan() & y.isnan())).all():
            return math.inf, math.inf, math.nan
        x, y = x.where(finite, 0), y.where(finite, 0)
    error = x - y
    largest, size = error.abs().max().item(), x.norm().item()
    if largest == 0:
        return 0.0, 0.0, 1.0
    relative = error.norm().item() / size if size else math.inf
    return largest, relative, (x.dot(y) / (size * y.norm())).item()


def _layer_names(first: nn.Module, second: nn.Module) -> list[str]:
    """The first model's leaves, and its blocks that the second has replaced with a leaf."""
    others = dict(second.named_modules())
    return [
        name
        for name, module in first.named_modules()
        if not any(True for _ in module.children())
        or (name in others and not any(True for _ in others[name].children()))
    ]


Observer = Callable[[str, nn.Module, list[torch.Tensor], list[torch.Tensor]], None]


@contextlib.contextmanager
def _observed(model: nn.Module, names: list[str], observe: Observer) -> Iterator[None]:
    """Evaluation mode, with observe(name, module, inputs, outputs) called after each layer."""
    calls: collections.Counter[str] = collections.Counter()
    inputs: list[list[torch.Tensor]] = []

    def watch(name: str, module: nn.Module) -> None:
        def after(module: nn.Module, args: Any, output: Any) -> None:
            calls[name] += 1
            suffix = f"#{calls[name]}" if calls[name] > 1 else ""
            observe((name or "(model)") + suffix, module, inputs.pop(), _snapshot(output))

        stack.enter_context(
            module.register_forward_pre_hook(lambda _, args: inputs.append(_snapshot(args)))
        )
        stack.enter_context(module.register_forward_hook(after))

    with contextlib.ExitStack() as stack, torch.no_grad():
        for name, module in model.named_modules():
            stack.callback(setattr, module, "training", module.training)
            if name in names:
                watch(name, module)
        model.eval()
        yield


def _run(model: nn.Module, inputs: Any, default_device: str) -> list[torch.Tensor]:
    state = list(itertools.chain(model.parameters(), model.buffers()))
    device = state[0].device if state else torch.device(default_device)
    floats = {tensor.dtype for tensor in state if tensor.is_floating_point()}
    dtype = floats.pop() if len(floats) == 1 else None

    def moved(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(device, dtype if tensor.is_floating_point() else None, copy=True)

    if isinstance(inputs, Mapping):
        return _snapshot(model(**tree_map_only(torch.Tensor, moved, dict(inputs))))
    arguments = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    return _snapshot(model(*tree_map_only(torch.Tensor, moved, arguments)))


def compare(reference_model: nn.Module, npu_model: nn.Module, inputs: Any) -> Comparison:
    """Runs both models on `inputs`, and measures each layer's error against the reference.

    Layers are paired by name, so a quantised block should take the place of the layer that it
    replaces. `inputs` is a tensor, a sequence of arguments or a mapping of keyword arguments.
    Each model gets a copy on its own device, and in its float dtype if it has just one. Both run
    in evaluation mode without gradients, and are left as they were.
    """
    for name, model in (("reference_model", reference_model), ("npu_model", npu_model)):
        if not isinstance(model, nn.Module):
            raise TypeError(
                f"compare: {name} must be a torch.nn.Module, not {type(model).__name__}"
            )
    names = _layer_names(reference_model, npu_model)
    expected: dict[str, tuple[str, list[torch.Tensor], list[torch.Tensor]]] = {}
    layers: list[LayerError] = []

    def record(name: str, module: nn.Module, given: Any, outputs: Any) -> None:
        expected[name] = type(module).__name__, given, outputs

    def measure(name: str, module: nn.Module, given: Any, outputs: Any) -> None:
        kind, expected_inputs, expected_outputs = expected.get(name, ("", [], []))
        if (after := _distance(expected_outputs, outputs)) is None:
            return
        del expected[name]
        before = _distance(expected_inputs, given)
        inherited = before[1] if before else layers[-1].relative_error if layers else 0.0
        added = 0.0 if math.isinf(inherited) else after[1] - inherited
        layers.append(LayerError(name, kind, after[0], after[1], added, after[2]))

    with _observed(reference_model, names, record):
        reference_output = _run(reference_model, inputs, "cpu")
    with _observed(npu_model, names, measure):
        whole = _distance(reference_output, _run(npu_model, inputs, "npu"))
    if not layers:
        raise ValueError(
            "compare: the models share no layer with the same name and outputs of the same shape; "
            f"the reference ran {', '.join(itertools.islice(expected, 5)) or 'none'}"
        )
    output = LayerError("(output)", "", whole[0], whole[1], whole[1], whole[2]) if whole else None
    return Comparison(tuple(layers), output, tuple(expected))
