"""`torch.npu.FloatTensor` and its siblings: old-style constructors that also serve `isinstance`.

`FloatStorage` and its siblings are the same for storages.
"""

from typing import Any

import torch
from torch.storage import _LegacyStorage

from foothill.npu import _stock
from foothill.npu._utils import Device, existing_index

__all__ = [
    "BFloat16Storage",
    "BFloat16Tensor",
    "BoolStorage",
    "BoolTensor",
    "ByteStorage",
    "ByteTensor",
    "CharStorage",
    "CharTensor",
    "DoubleStorage",
    "DoubleTensor",
    "FloatStorage",
    "FloatTensor",
    "HalfStorage",
    "HalfTensor",
    "IntStorage",
    "IntTensor",
    "LongStorage",
    "LongTensor",
    "ShortStorage",
    "ShortTensor",
]


class _TensorType(type):
    dtype: torch.dtype

    def __call__(cls, *args: Any, device: Device = None) -> torch.Tensor:
        place = _stock.device("npu", existing_index(device))
        return _stock.empty(0, dtype=cls.dtype, device=place).new(*args)

    def __instancecheck__(cls, value: object) -> bool:
        return (
            isinstance(value, _stock.Tensor)
            and value.device.type == "npu"
            and value.dtype == cls.dtype
        )


def _tensor_type(name: str, dtype: torch.dtype) -> _TensorType:
    # Tensor.type() reads the class's name as it would a string.
    return _TensorType(f"torch.npu.{name}Tensor", (), {"dtype": dtype, "is_npu": True})


BFloat16Tensor = _tensor_type("BFloat16", torch.bfloat16)
BoolTensor = _tensor_type("Bool", torch.bool)
ByteTensor = _tensor_type("Byte", torch.uint8)
CharTensor = _tensor_type("Char", torch.int8)
DoubleTensor = _tensor_type("Double", torch.float64)
FloatTensor = _tensor_type("Float", torch.float32)
HalfTensor = _tensor_type("Half", torch.float16)
IntTensor = _tensor_type("Int", torch.int32)
LongTensor = _tensor_type("Long", torch.int64)
ShortTensor = _tensor_type("Short", torch.int16)


def _storage_type(tensors: _TensorType) -> type:
    # PyTorch takes the device from the name of the class's module.
    members = {"__module__": "torch.npu", "dtype": tensors.dtype, "_dtype": tensors.dtype}
    name = tensors.__name__.removeprefix("torch.npu.").replace("Tensor", "Storage")
    return type(name, (_LegacyStorage,), members)


BFloat16Storage = _storage_type(BFloat16Tensor)
BoolStorage = _storage_type(BoolTensor)
ByteStorage = _storage_type(ByteTensor)
CharStorage = _storage_type(CharTensor)
DoubleStorage = _storage_type(DoubleTensor)
FloatStorage = _storage_type(FloatTensor)
HalfStorage = _storage_type(HalfTensor)
IntStorage = _storage_type(IntTensor)
LongStorage = _storage_type(LongTensor)
ShortStorage = _storage_type(ShortTensor)
