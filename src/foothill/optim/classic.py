"""SGD, Adadelta and RMSprop. Each `_update` takes a parameter `p` and its gradient `g`."""

from typing import Any

from torch import Tensor
from torch.optim.optimizer import required

from foothill.errors import ErrCode, pta_error
from foothill.optim import base
from foothill.optim.base import Group, NpuFusedOptimizerBase, Parameters, State


class NpuFusedSGD(NpuFusedOptimizerBase):
    def __init__(
        self,
        params: Parameters,
        lr: Any = required,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        options = base.not_negative(lr=lr, momentum=momentum, weight_decay=weight_decay)
        if nesterov and (momentum == 0 or dampening != 0):
            raise ValueError(
                f"Nesterov momentum requires a momentum and zero dampening, but got {momentum} and "
                f"{dampening}" + pta_error(ErrCode.VALUE)
            )
        super().__init__(params, dict(options, dampening=dampening, nesterov=nesterov))

    def _update(self, p: Tensor, g: Tensor, state: State, group: Group) -> None:
        g = base.with_decay(g, p, group)
        if (momentum := group["momentum"]) != 0:
            velocity = state.get("momentum_buffer")
            if velocity is None:
                velocity = state["momentum_buffer"] = g.clone()
            else:
                velocity.mul_(momentum).add_(g, alpha=1 - group["dampening"])
            g = g.add(velocity, alpha=momentum) if group.get("nesterov") else velocity
        p.add_(g, alpha=-group["lr"])


def _running_square(state: State, name: str, x: Tensor, kept: float, first: float = 0) -> Tensor:
    return base.buffer(state, name, x, first).mul_(kept).addcmul_(x, x, value=1 - kept)


class NpuFusedAdadelta(NpuFusedOptimizerBase):
    def __init__(
        self,
        params: Parameters,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
    ) -> None:
        options = base.not_negative(lr=lr, eps=eps, weight_decay=weight_decay)
        base.check_option("rho value", rho, 0 <= rho <= 1)
        super().__init__(params, dict(options, rho=rho))

    def _update(self, p: Tensor, g: Tensor, state: State, group: Group) -> None:
        base.count_step(state)
        g, rho, eps = base.with_decay(g, p, group), group["rho"], group["eps"]
        divisor = _running_square(state, "square_avg", g, rho).add(eps).sqrt_()
        step = base.buffer(state, "acc_delta", p).add(eps).sqrt_().div_(divisor).mul_(g)
        _running_square(state, "acc_delta", step, rho)
        p.add_(step, alpha=-group["lr"])


def _variance(g: Tensor, state: State, group: Group, first: float) -> Tensor:
    """RMSprop's running square, less the square of the running mean if `centered`."""
    square = _running_square(state, "square_avg", g, group["alpha"], first)
    if not group.get("centered"):
        return square
    mean = base.buffer(state, "grad_avg", g).lerp_(g, 1 - group["alpha"])
    return square.addcmul(mean, mean, value=-1)


def _descend(p: Tensor, step: Tensor, rate: float, state: State, group: Group) -> None:
    if group.get("momentum", 0) > 0:
        step = base.buffer(state, "momentum_buffer", p).mul_(group["momentum"]).add_(step)
    p.add_(step, alpha=-rate)


class NpuFusedRMSprop(NpuFusedOptimizerBase):
    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        options = base.not_negative(
            lr=lr, momentum=momentum, alpha=alpha, eps=eps, weight_decay=weight_decay
        )
        super().__init__(params, dict(options, centered=centered))

    def _update(self, p: Tensor, g: Tensor, state: State, group: Group) -> None:
        base.count_step(state)
        g = base.with_decay(g, p, group)
        divisor = _variance(g, state, group, first=0).sqrt().add_(group["eps"])
        _descend(p, g / divisor, group["lr"], state, group)


class NpuFusedRMSpropTF(NpuFusedOptimizerBase):
    """TensorFlow's RMSprop: the running square starts at 1, and eps is under the root."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.9,
        eps: float = 1e-10,
        weight_decay: float = 0,
        momentum: float = 0.0,
        centered: bool = False,
        decoupled_decay: bool = False,
        lr_in_momentum: bool = True,
    ) -> None:
        options = base.not_negative(
            lr=lr, momentum=momentum, alpha=alpha, eps=eps, weight_decay=weight_decay
        )
        modes = {"decoupled_decay": decoupled_decay, "lr_in_momentum": lr_in_momentum}
        super().__init__(params, dict(options, centered=centered, **modes))

    def _update(self, p: Tensor, g: Tensor, state: State, group: Group) -> None:
        base.count_step(state)
        if group.get("decoupled_decay"):
            p.mul_(1 - group["weight_decay"])  # As in the real package, lr does not scale it.
        else:
            g = base.with_decay(g, p, group)
        step = g / _variance(g, state, group, first=1).add(group["eps"]).sqrt_()
        if group.get("lr_in_momentum"):
            _descend(p, step.mul_(group["lr"]), 1, state, group)
        else:
            _descend(p, step, group["lr"], state, group)
