"""`torch_npu.HiFloat8Tensor`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from foothill.errors import ErrCode, not_implemented, pta_error
from foothill.quant.dtypes import NUMBERS

aten = torch.ops.aten

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_DECODED_DTYPES = (*_FLOATS, torch.uint8, torch.int32)

# These move codes about without reading them. reshape() and contiguous() come down to them.
_ON_CODES = {
    aten._unsafe_view.default,
    aten.alias.default,
    aten.clone.default,
    aten.detach.default,
    aten.select.int,
    aten.slice.Tensor,
    aten.transpose.int,
    aten.view.default,
    aten._reshape_alias.default,
}


def _encode(values: torch.Tensor) -> torch.Tensor:
    values = values if values.dtype in _FLOATS else values.float()
    values = values if values.device.type == "npu" else values.to("npu")
    codes: torch.Tensor = torch.ops.npu.npu_dtype_cast(values, NUMBERS["hifloat8"])
    return codes


def _decode(tensor: _HiFloat8Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    dtype = dtype or tensor.dtype
    values: torch.Tensor = torch.ops.npu.npu_dtype_cast(
        tensor._data, dtype if dtype in _FLOATS else torch.float32, NUMBERS["hifloat8"]
    )
    return values.to(dtype)


class _StraightThrough(torch.autograd.Function):
    """Applies a conversion, and passes the gradient back as it is."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, convert: Callable[[Any], Any]) -> Any:
        ctx.device = tensor.device
        return convert(tensor)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return grad.to(ctx.device), None


def _written(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Any]:
    for position, argument in enumerate(op._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            given = args[position] if position < len(args) else kwargs.get(argument.name)
            yield from tree_leaves(given)


class _HiFloat8Tensor(torch.Tensor):
    """HiFloat8 codes, kept in `_data`, that pass for a tensor of floats. There is no scale.

    Views and copies stay HiFloat8, and in-place operators round their result back into it. Every
    other operator decodes it and returns plain tensors.
    """

    __module__ = "torch_npu.utils.hif8_tensor"
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    _data: torch.Tensor

    def __new__(cls, *, data: torch.Tensor, dtype: torch.dtype = torch.float32) -> _HiFloat8Tensor:
        if data.element_size() != 1 or data.requires_grad:
            raise ValueError(
                "HiFloat8Tensor: data must have one-byte elements and not require grad, but got "
                f"{data.dtype} with requires_grad={data.requires_grad}" + pta_error(ErrCode.VALUE)
            )
        if data.device.type == "cpu":
            data = data.to("npu")
        self = torch.Tensor._make_wrapper_subclass(
            cls, data.shape, data.stride(), data.storage_offset(), dtype=dtype, device=data.device
        )
        self._data = data
        return self

    @classmethod
    def make_like(
        cls, tensor: _HiFloat8Tensor, *, data: torch.Tensor, **kwargs: Any
    ) -> _HiFloat8Tensor:
        return cls(data=data, **{"dtype": tensor.dtype, **kwargs})

    @classmethod
    def to_hifloat8(cls, tensor: torch.Tensor) -> _HiFloat8Tensor:
        dtype = tensor.dtype if tensor.dtype in _FLOATS else torch.float32
        if isinstance(tensor, _HiFloat8Tensor):
            tensor = tensor.from_hifloat8(dtype)
        encoded: _HiFloat8Tensor = _StraightThrough.apply(
            tensor, lambda values: cls(data=_encode(values), dtype=dtype)
        )
        return encoded

    def from_hifloat8(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        if (dtype or self.dtype) not in _DECODED_DTYPES:
            raise KeyError(
                f"from_hifloat8: dtype must be one of {_DECODED_DTYPES}, not {dtype or self.dtype}"
            )
        decoded: torch.Tensor = _StraightThrough.apply(self, lambda codes: _decode(codes, dtype))
        return decoded

    def to_dtype(self, dtype: torch.dtype) -> _HiFloat8Tensor:
        """The same codes, passing for another dtype."""
        relabelled: _HiFloat8Tensor = _StraightThrough.apply(
            self, lambda codes: self.make_like(codes, data=codes._data, dtype=dtype)
        )
        return relabelled

    def float(self) -> torch.Tensor:
        return self.from_hifloat8(torch.float32)

    def half(self) -> torch.Tensor:
        return self.from_hifloat8(torch.float16)

    def bfloat16(self) -> torch.Tensor:
        return self.from_hifloat8(torch.bfloat16)

    def cpu(self) -> torch.Tensor:  # type: ignore[override]
        return self.from_hifloat8().cpu()

    def tolist(self) -> Any:
        return self.cpu().tolist()

    @property
    def data(self) -> torch.Tensor:
        return self.make_like(self, data=self._data)

    @data.setter
    def data(self, tensor: torch.Tensor) -> None:
        with torch.no_grad():
            self.data.copy_(tensor)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"HiFloat8Tensor(data={_decode(self)})"

    @classmethod
    def _make_in_reduce_ex(cls, data: torch.Tensor, dtype: torch.dtype) -> _HiFloat8Tensor:
        return cls(data=data, dtype=dtype)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self)._make_in_reduce_ex, (self._data, self.dtype)

    def _assign(self, source: torch.Tensor) -> None:
        if isinstance(source, _HiFloat8Tensor):
            self._data.view(torch.uint8).copy_(source._data.view(torch.uint8))
        else:
            self._data.view(torch.uint8).copy_(_encode(source))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op in _ON_CODES:
            result = cls.make_like(args[0], data=op(args[0]._data, *args[1:], **kwargs))
            return return_and_correct_aliasing(op, args, kwargs, result)
        if op is aten.copy_.default and isinstance(args[0], cls):
            if not isinstance(args[1], cls) and not args[0]._data.is_contiguous():
                raise RuntimeError(
                    "HiFloat8Tensor.copy_: the destination must be contiguous, but has strides "
                    f"{args[0].stride()}" + pta_error(ErrCode.INTERNAL)
                )
            args[0]._assign(args[1])
            return args[0]
        if torch.Tag.inplace_view in op.tags and isinstance(args[0], cls):
            not_implemented(f"{op} on a HiFloat8Tensor")
        return cls._call_on_values(op, args, kwargs)

    @classmethod
    def _call_on_values(cls, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        encoded = {id(leaf): leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, cls)}
        decoded = {key: _decode(tensor) for key, tensor in encoded.items()}
        plain_args, plain_kwargs = tree_map_only(cls, lambda t: decoded[id(t)], (args, kwargs))
        result = op(*plain_args, **plain_kwargs)
        originals = {}
        for tensor in _written(op, args, kwargs):
            if isinstance(tensor, cls):
                tensor._assign(decoded[id(tensor)])
                originals[id(decoded[id(tensor)])] = tensor
        return tree_map_only(torch.Tensor, lambda t: originals.get(id(t), t), result)
