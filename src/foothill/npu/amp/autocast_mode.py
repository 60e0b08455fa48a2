import functools

import torch

from foothill.npu import _stock

custom_fwd = functools.partial(torch.amp.custom_fwd, device_type="npu")
custom_bwd = functools.partial(torch.amp.custom_bwd, device_type="npu")


class autocast(torch.amp.autocast):
    def __init__(
        self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("npu", dtype=dtype, enabled=enabled, cache_enabled=cache_enabled)


def is_autocast_enabled() -> bool:
    return _stock.is_autocast_enabled("npu")


def set_autocast_enabled(enable: bool) -> None:
    _stock.set_autocast_enabled("npu", enable)


def get_autocast_dtype() -> torch.dtype:
    return _stock.get_autocast_dtype("npu")


def set_autocast_dtype(dtype: torch.dtype) -> None:
    _stock.set_autocast_dtype("npu", dtype)
