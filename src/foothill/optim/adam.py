"""Adam and its relatives. Each `_update` takes a parameter `p` and its gradient `g`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import required

from foothill import _C
from foothill.optim import base
from foothill.optim.base import Group, NpuFusedOptimizerBase, Parameters, State


def _moments(g: Tensor, state: State, betas: Sequence[float]) -> tuple[Tensor, Tensor]:
    """The running means of g and of its square, with g taken in."""
    mean = base.buffer(state, "exp_avg", g).mul_(betas[0]).add_(g, alpha=1 - betas[0])
    square = base.buffer(state, "exp_avg_sq", g).mul_(betas[1]).addcmul_(g, g, value=1 - betas[1])
    return mean, square


def _corrected(square: Tensor, step: int, group: Group) -> tuple[Tensor, float]:
    """The divisor and the rate, each with its bias correction."""
    first, second = (1 - beta**step for beta in group["betas"])
    return square.sqrt().div_(math.sqrt(second)).add_(group["eps"]), group["lr"] / first


class NpuFusedAdam(NpuFusedOptimizerBase):
    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, _adam_options(lr, betas, eps, weight_decay, amsgrad))

    def _update(self, p: Tensor, g: Tensor, state: State, group: Group) -> None:
        _adam_update(p, base.with_decay(g, p, group), state, group)


class NpuFusedAdamW(NpuFusedOptimizerBase):
    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, _adam_options(lr, betas, eps, weight_decay, amsgrad))

    def _update(self, p: Tensor, g: Tensor, state: State, group: Group) -> None:
        _adam_update(p.mul_(1 - group["lr"] * group["weight_decay"]), g, state, group)


def _adam_options(
    lr: float, betas: Sequence[float], eps: float, weight_decay: float, amsgrad: bool
) -> Group:
    options = base.not_negative(lr=lr, eps=eps, weight_decay=weight_decay)
    base.check_betas(betas)
    return dict(options, betas=betas, amsgrad=amsgrad)


def _adam_update(p: Tensor, g: Tensor, state: State, group: Group) -> None:
    step = base.count_step(state)
    mean, square = _moments(g, state, group["betas"])
    if group.get("amsgrad"):
        peak = base.buffer(state, "max_exp_avg_sq", p)
        square = torch.maximum(peak, square, out=peak)
    divisor, rate = _corrected(square, step, group)
    p.addcdiv_(mean, divisor, value=-rate)


class NpuFusedAdamP(NpuFusedOptimizerBase):
    """Where a weight's scale does not matter, its step is kept at right angles to it.

    Heo and others, "AdamP", 2021.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        delta: float = 0.1,
        wd_ratio: float = 0.1,
        nesterov: bool = False,
    ) -> None:
        adam = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, dict(adam, delta=delta, wd_ratio=wd_ratio, nesterov=nesterov))

    def _update(self, p: Tensor, g: Tensor, state: State, group: Group) -> None:
        step = base.count_step(state)
        mean, square = _moments(g, state, group["betas"])
        divisor, rate = _corrected(square, step, group)
        direction = (g.lerp(mean, group["betas"][0]) if group["nesterov"] else mean) / divisor
        decay = max(group["weight_decay"], 0)
        # The scale may be free for each output channel, or for the whole weight.
        for count in (len(p), 1) if p.dim() > 1 and p.numel() else ():
            weights, gradients, steps = (each.reshape(count, -1) for each in (p, g, direction))
            units = _unit_rows(weights, group["eps"])
            cosines = (units * _unit_rows(gradients, group["eps"])).sum(1).abs()
            if cosines.max() < group["delta"] / math.sqrt(weights.size(1)):
                direction = (steps - units * (units * steps).sum(1, keepdim=True)).view_as(p)
                decay *= group["wd_ratio"]
                break
        p.mul_(1 - group["lr"] * decay).add_(direction, alpha=-rate)


def _unit_rows(rows: Tensor, eps: float) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    return rows / (lengths + eps)


class NpuFusedLamb(NpuFusedOptimizerBase):
    """Adam without bias correction. Unless `adam`, each step is scaled to its weight's norm.

    You and others, "Large Batch Optimization for Deep Learning", 2020.
    """

    _options = "adam", "use_global_grad_norm"
    _LARGEST_TRUSTED_NORM = 10

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        adam: bool = False,
        use_global_grad_norm: bool = False,
    ) -> None:
        options = base.not_negative(lr=lr, eps=eps)
        base.check_betas(betas)
        super().__init__(params, dict(options, betas=betas, weight_decay=weight_decay))
        self.adam = adam
        self.use_global_grad_norm = use_global_grad_norm

    def _begin_step(self) -> None:
        if self.use_global_grad_norm:
            _C.apply_rule("fused_optimizer_option_fails", "optim.NpuFusedLamb", "")
            self.global_grad_norm = base.total_norm(self._gradients())

    def _update(self, p: Tensor, g: Tensor, state: State, group: Group) -> None:
        base.count_step(state)
        if self.use_global_grad_norm:
            g = g / self.global_grad_norm.clamp(min=1)
        mean, square = _moments(g, state, group["betas"])
        direction = base.with_decay(mean / square.sqrt().add_(group["eps"]), p, group)
        if not self.adam:
            trusted = base.total_norm([p]).clamp(max=self._LARGEST_TRUSTED_NORM)
            length = base.total_norm([direction])
            direction *= torch.where((trusted == 0) | (length == 0), 1, trusted / length)
        p.add_(direction, alpha=-group["lr"])


def _cosine(progress: float, warmup: float) -> float:
    _C.apply_rule("fused_optimizer_option_fails", "optim.NpuFusedBertAdam", "")
    return (1 + math.cos(math.pi * progress)) / 2


# The share of the rate that is left after the warm-up, over which it rises from 0.
_DECAYS: dict[str, Callable[[float, float], float]] = {
    "warmup_cosine": _cosine,
    "warmup_constant": lambda progress, warmup: 1,
    "warmup_linear": lambda progress, warmup: max(1 - progress, 0) / (1 - warmup),
    "warmup_poly": lambda progress, warmup: math.sqrt(max(1 - progress, 0)),
}


class NpuFusedBertAdam(NpuFusedOptimizerBase):
    """AdamW without bias correction, with a schedule over `t_total` steps.

    It clips the gradients of each group and dtype together, in place.
    """

    _options = ("max_grad_norm",)

    def __init__(
        self,
        params: Parameters,
        lr: Any = required,
        warmup: float = -1,
        t_total: int = -1,
        schedule: str = "warmup_linear",
        b1: float = 0.9,
        b2: float = 0.999,
        e: float = 1e-6,
        weight_decay: float = 0.01,
        max_grad_norm: float = 1.0,
    ) -> None:
        base.not_negative(lr=lr, eps=e)
        base.check_option("warmup", warmup, warmup == -1 or 0 <= warmup < 1)
        base.check_option("schedule parameter", schedule, schedule in _DECAYS)
        base.check_option("b1 parameter", b1, 0 <= b1 < 1)
        base.check_option("b2 parameter", b2, 0 <= b2 < 1)
        rates = {"lr": lr, "schedule": schedule, "warmup": warmup, "t_total": t_total}
        adam = {
            "b1": b1,
            "b2": b2,
            "e": e,
            "weight_decay": weight_decay,
            "max_grad_norm": max_grad_norm,
        }
        super().__init__(params, rates | adam)
        self.max_grad_norm = max_grad_norm

    def _begin_step(self) -> None:
        for group in self.params_lists_indexed_by_group if self.max_grad_norm > 0 else ():
            for same_dtype in group:
                base.clip_(list(map(base.gradient_of, same_dtype)), self.max_grad_norm)

    def _update(self, p: Tensor, g: Tensor, state: State, group: Group) -> None:
        progress, warmup = (base.count_step(state) - 1) / group["t_total"], group["warmup"]
        rate = group["lr"]
        if group["t_total"] != -1:
            decay = _DECAYS[group["schedule"]]
            rate = rate * (progress / warmup if progress < warmup else decay(progress, warmup))
        mean, square = _moments(g, state, (group["b1"], group["b2"]))
        direction = mean / square.sqrt().add_(group["e"])
        p.add_(direction.add_(p, alpha=max(group["weight_decay"], 0)), alpha=-rate)
