"""Dropout and stochastic depth. Most of these layers draw their masks a step ahead."""

import abc
import collections
import functools
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from foothill import _C
from foothill.contrib._messages import require, wrong_type
from foothill.errors import ErrCode, ops_error


def _check_probability(name: str, p: float) -> None:
    require(0 <= p <= 1, name, "dropout probability has to be between 0 and 1", p)


def dropout_with_byte_mask(
    input1: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    _check_probability("dropout_with_byte_mask", p)
    require(not inplace, "dropout_with_byte_mask", "inplace must be False", inplace)
    return cast(Tensor, torch.ops.npu.dropout_with_byte_mask(input1, p, training))


class DropoutWithByteMask(nn.Module):
    """Dropout that keeps a byte for each element. As on the card, `max_seed` has no effect."""

    __module__ = "torch_npu.contrib.module.npu_modules"

    def __init__(self, p: float = 0.5, inplace: bool = False, max_seed: int = 1023) -> None:
        super().__init__()
        _check_probability("DropoutWithByteMask", p)
        self.p = p
        self.inplace = inplace

    def forward(self, input1: Tensor) -> Tensor:
        return dropout_with_byte_mask(input1, self.p, self.training, self.inplace)


class _Supply:
    """Random tensors of one kind. Each request that finds none adds one to later refills."""

    def __init__(self, draw: Callable[[], Tensor]) -> None:
        self.draw = draw
        self.request_count = 0
        self.ready: collections.deque[Tensor] = collections.deque()

    def take(self) -> Tensor | None:
        if self.ready:
            return self.ready.popleft()
        self.request_count += 1
        return None


def _refill(supplies: dict[Hashable, _Supply]) -> None:
    for supply in supplies.values():
        supply.ready.extend(
            [supply.draw() for _ in range(supply.request_count - len(supply.ready))]
        )


def _mask_maker(shape: Any, dtype: torch.dtype, device: Any, p: float) -> Callable[[], Tensor]:
    return functools.partial(
        torch.ops.npu.npu_dropout_gen_mask, shape, p, dtype=dtype, device=device
    )


class _DropoutAhead(nn.Dropout, abc.ABC):
    """Given the list [shape, dtype, device] in place of a tensor, it returns the bit mask."""

    def __init__(self, p: float, module_name: str | None = None) -> None:
        super().__init__(p)
        self.module_name = module_name

    @abc.abstractmethod
    def _next_mask(self, shape: torch.Size, dtype: torch.dtype, device: Any) -> Tensor | None: ...

    def forward(self, x: Any) -> Any:
        name = type(self).__name__
        if not isinstance(x, Tensor | list):
            raise wrong_type(name, "x must be a tensor or a list", type(x).__name__, RuntimeError)
        shape, dtype, device = x if isinstance(x, list) else (x.shape, x.dtype, x.device)
        mask = self._next_mask(torch.Size(shape), dtype, device) if self.p else None
        if mask is not None and not self.training:
            _C.apply_rule("contrib_drops_in_evaluation", name, "")
        if isinstance(x, list):
            return mask
        if mask is None and self.p and self.training:
            _C.apply_rule("contrib_drops_nothing", name, "")
        return x if mask is None else torch.ops.npu.npu_dropout_do_mask(x, mask, self.p)[0]


class NpuCachedDropout(_DropoutAhead):
    """Dropout with the masks that `enable_dropout_ensemble` drew after the model's last call.

    As on the card, it drops nothing while it has no mask for a shape, and it ignores `eval()`.
    """

    __module__ = "torch_npu.contrib.module.ensemble_dropout"
    task_dict: ClassVar[dict[Hashable, _Supply]] = {}
    dropout_stream: ClassVar[Any] = None  # No mask is drawn on another stream than the caller's.

    def _next_mask(self, shape: torch.Size, dtype: torch.dtype, device: Any) -> Tensor | None:
        kind = shape, dtype, device, self.p
        return self.task_dict.setdefault(kind, _Supply(_mask_maker(*kind))).take()

    @classmethod
    def enable_dropout_ensemble(cls, model: nn.Module) -> None:
        cls.dropout_stream = torch.accelerator.current_stream()
        model.register_forward_hook(lambda *_: _refill(cls.task_dict))


class NpuPreGenDropout(_DropoutAhead):
    """Dropout, for layers made before `enable_dropout_ensemble`. It ignores `eval()`."""

    __module__ = "torch_npu.contrib.module._ensemble_dropout"
    prob: ClassVar[set[float]] = set()
    task_dict: ClassVar[dict[float, None]] = {}  # The probabilities that are enabled.

    def __init__(self, p: float, module_name: str | None = None) -> None:
        super().__init__(p, module_name)
        self.prob.add(p)

    def _next_mask(self, shape: torch.Size, dtype: torch.dtype, device: Any) -> Tensor:
        if self.p not in self.task_dict:
            raise RuntimeError(
                f"NpuPreGenDropout: enable_dropout_ensemble must follow the first layer with "
                f"p={self.p}, but has seen only {sorted(self.task_dict)}" + ops_error(ErrCode.VALUE)
            )
        return _mask_maker(shape, dtype, device, self.p)()

    @classmethod
    def enable_dropout_ensemble(cls, model: nn.Module) -> None:
        """Masks are drawn when they are used, so the model needs no hook."""
        cls.task_dict.update(dict.fromkeys(cls.prob))


class NpuDropPath(nn.Module):
    """Drops whole samples, with numbers that `enable_droppath_ensemble` draws before each call.

    As on the card, it drops nothing the first time that it meets a shape.
    """

    __module__ = "torch_npu.contrib.module.drop_path"
    task_dict: ClassVar[dict[Hashable, _Supply]] = {}
    droppath_stream: ClassVar[Any] = None

    def __init__(self, drop_prob: float | None = None) -> None:
        super().__init__()
        if drop_prob is None:
            raise wrong_type("NpuDropPath", "drop_prob must be a number", None)
        self.drop_prob = drop_prob
        self.keep_prob = 1 - drop_prob

    def forward(self, x: Any) -> Any:
        if not (self.drop_prob and self.training):
            return x
        if not isinstance(x, Tensor):
            raise wrong_type("NpuDropPath", "x must be a tensor", type(x).__name__, RuntimeError)
        each_sample = len(x), *[1] * (x.ndim - 1)
        draw = functools.partial(torch.rand, each_sample, dtype=x.dtype, device=x.device)
        chance = self.task_dict.setdefault(
            (x.shape, x.device, x.dtype, x.ndim), _Supply(draw)
        ).take()
        if chance is None:
            _C.apply_rule("contrib_drops_nothing", "NpuDropPath", "")
            return x
        return x * (chance >= self.drop_prob) / (self.keep_prob or 1)

    @classmethod
    def enable_droppath_ensemble(cls, model: nn.Module) -> None:
        cls.droppath_stream = torch.accelerator.current_stream()
        model.register_forward_pre_hook(lambda *_: _refill(cls.task_dict))
