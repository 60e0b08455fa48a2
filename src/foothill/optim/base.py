"""What the fused optimisers share.

Parameters and gradients are combined, as programs expect. The updates still go one parameter at a
time: a CPU gains nothing from fewer launches, and its cache gains from smaller ones.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim.optimizer import required

from foothill import _C
from foothill.errors import ErrCode, not_implemented, pta_error
from foothill.formats.format import get_npu_format
from foothill.optim.combining import is_combined_tensor_valid, npu_combine_tensors

Group = dict[str, Any]
State = dict[str, Any]
Parameters = Iterable[Tensor] | Iterable[Group]

_DTYPES = torch.float32, torch.float16  # In the order of every list that is by dtype.


def check_option(name: str, value: object, holds: bool) -> None:
    if not holds:
        raise ValueError(f"Invalid {name}: {value}" + pta_error(ErrCode.VALUE))


def not_negative(**options: Any) -> Group:
    """Checks them, and gives them back."""
    titles = {"lr": "learning rate", "eps": "epsilon value"}
    for name, value in options.items():
        if value is not required:
            check_option(titles.get(name, f"{name} value"), value, value >= 0)
    return options


def check_betas(betas: Sequence[float]) -> None:
    for index in (0, 1):
        check_option(f"beta parameter at index {index}", betas[index], 0 <= betas[index] < 1)


def gradient_of(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad


def total_norm(gradients: Iterable[Tensor], order: float = 2) -> Tensor:
    norms = [torch.linalg.vector_norm(each.float(), order) for each in gradients if each.numel()]
    total: Tensor = (
        torch.linalg.vector_norm(torch.stack(norms), order) if norms else torch.zeros(())
    )
    return total


def clip_(gradients: Sequence[Tensor], max_norm: float, order: float = 2) -> Tensor:
    """Returns their norm before."""
    norm = total_norm(gradients, order)
    factor = (max_norm / (norm + 1e-6)).nan_to_num(1, math.inf).clamp(max=1)
    for each in gradients:
        each.mul_(factor)
    return norm


def _span(combined: Tensor | None, tensors: Sequence[Tensor]) -> Tensor | None:
    """The part of `combined` that holds these tensors' storages."""
    if combined is None or not tensors:
        return None
    storages = [each.untyped_storage() for each in tensors]
    first = min(each.data_ptr() for each in storages) - combined.data_ptr()
    last = max(each.data_ptr() + each.nbytes() for each in storages) - combined.data_ptr()
    return combined[first // combined.element_size() : last // combined.element_size()]


class NpuFusedOptimizerBase(torch.optim.Optimizer):
    """A subclass gives `_update`, or else the real package's two hooks."""

    is_fused_optimizer = True
    is_params_grads_combined = False
    is_states_combined = False
    params_all_group_combined: Sequence[Tensor | None] = (None, None)
    grads_all_group_combined: Sequence[Tensor | None] = (None, None)
    _options: ClassVar[Sequence[str]] = ()  # Attributes that a copy or a pickle must keep.

    def __init__(self, params: Parameters, default: Group) -> None:
        super().__init__(params, default)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {name: getattr(self, name) for name in self._options}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            self._maybe_init_combined_params_and_grads()
            if not self.is_states_combined:
                self._maybe_init_combined_states()
            self._begin_step()
            for index in range(len(self.param_groups)):
                self._group_step(index)
        return loss

    def zero_grad(self, set_to_none: bool = False) -> None:
        if set_to_none:
            raise ValueError(
                "set_to_none is not supported in fused optimizers" + pta_error(ErrCode.VALUE)
            )
        if not self.is_params_grads_combined:
            self._maybe_init_combined_params_and_grads()
        super().zero_grad(set_to_none=False)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.is_states_combined:
            _C.apply_rule("fused_optimizer_keeps_state", f"optim.{type(self).__name__}", "")
        super().load_state_dict(state_dict)
        self.is_states_combined = False

    def get_combined_params(self) -> list[Tensor | None]:
        """Those of float32, and those of float16."""
        return list(self.params_all_group_combined)

    def get_combined_grads(self) -> list[Tensor | None]:
        return list(self.grads_all_group_combined)

    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> Tensor:
        with torch.no_grad():
            self._maybe_init_combined_params_and_grads()
            return clip_(self._gradients(), float(max_norm), float(norm_type))

    def _gradients(self) -> list[Tensor]:
        return [gradient_of(each) for same_dtype in self.params_all_group for each in same_dtype]

    def _maybe_init_combined_params_and_grads(self) -> None:
        by_group = [self._by_dtype(group["params"]) for group in self.param_groups]
        parameters = [[p for group in by_group for p in group[index]] for index in (0, 1)]
        self.params_lists_indexed_by_group = by_group
        if self.is_params_grads_combined:
            if self._are_still_combined(parameters):
                return
            _C.apply_rule("fused_optimizer_loses_gradients", f"optim.{type(self).__name__}", "")
        self.params_all_group: list[list[Tensor]] = parameters
        with torch.no_grad():
            for each in parameters[0] + parameters[1]:
                if get_npu_format(gradient_of(each)) != (wanted := get_npu_format(each)):
                    each.grad = torch.ops.npu.npu_format_cast(each.grad, wanted).contiguous()
            self.params_all_group_combined = [npu_combine_tensors(same) for same in parameters]
            self.grads_all_group_combined = [
                npu_combine_tensors(list(map(gradient_of, same))) for same in parameters
            ]
        self.is_params_grads_combined = any(parameters)
        self.is_states_combined = False

    def _are_still_combined(self, parameters: list[list[Tensor]]) -> bool:
        for index, now in enumerate(parameters):
            filled = [each for each in now if each.numel()]
            if not (
                list(map(id, now)) == list(map(id, self.params_all_group[index]))
                and is_combined_tensor_valid(self.params_all_group_combined[index], filled)
                and is_combined_tensor_valid(
                    self.grads_all_group_combined[index], [each.grad for each in filled]
                )
            ):
                return False
        return True

    @staticmethod
    def _by_dtype(parameters: Sequence[Tensor]) -> list[list[Tensor]]:
        """Those that have a gradient."""
        lists: list[list[Tensor]] = [[] for _ in _DTYPES]
        for each in parameters:
            if each.grad is None:
                continue
            if each.dtype not in _DTYPES:
                raise TypeError(
                    "Fused optimizer's parameters must be either float32 or float16, but got "
                    f"{each.dtype}" + pta_error(ErrCode.TYPE)
                )
            lists[_DTYPES.index(each.dtype)].append(each)
        return lists

    @property
    def combined_params_indexed_by_group(self) -> list[list[Tensor | None]]:
        span = functools.partial(map, _span, self.params_all_group_combined)
        return [list(span(group)) for group in self.params_lists_indexed_by_group]

    @property
    def combined_grads_indexed_by_group(self) -> list[list[Tensor | None]]:
        span = functools.partial(map, _span, self.grads_all_group_combined)
        return [
            list(span([list(map(gradient_of, same)) for same in group]))
            for group in self.params_lists_indexed_by_group
        ]

    def _maybe_init_combined_states(self) -> None:
        self.is_states_combined = self.is_params_grads_combined

    def _begin_step(self) -> None:
        """For what needs all the gradients."""

    def _group_step(self, group_index: int) -> None:
        group = self.param_groups[group_index]
        for same_dtype in self.params_lists_indexed_by_group[group_index]:
            for each in same_dtype:
                self._update(each, gradient_of(each), self.state[each], group)

    def _update(self, p: Tensor, g: Tensor, state: State, group: Group) -> None:
        not_implemented(f"an update rule for {type(self).__name__}: use one of its subclasses")


def count_step(state: State) -> int:
    state["step"] = step = int(state.get("step", 0)) + 1
    return step


def buffer(state: State, name: str, p: Tensor, first_value: float = 0) -> Tensor:
    if name not in state:
        state[name] = torch.full_like(p, first_value)
    found: Tensor = state[name]
    return found


def with_decay(g: Tensor, p: Tensor, group: Group) -> Tensor:
    """The gradient of an L2 penalty is added."""
    return g.add(p, alpha=group["weight_decay"]) if group["weight_decay"] != 0 else g
