"""Factories, methods and contexts that take a device."""

from typing import Any

import torch
from torch.utils import _device

from foothill.transfer.arguments import on_npu, redirect, redirected, redirected_type

_FUNCTIONS = """
    arange as_tensor bartlett_window blackman_window empty empty_like empty_quantized empty_strided
    eye from_file frombuffer full full_like get_device_module hamming_window hann_window
    kaiser_window linspace load logspace normal ones ones_like rand rand_like randint randint_like
    randn randn_like randperm range scalar_tensor set_default_device sparse_compressed_tensor
    sparse_coo_tensor sparse_csr_tensor tensor tril_indices triu_indices zeros zeros_like
    _cudnn_init_dropout_state _empty_affine_quantized _empty_per_channel_affine_quantized
    _pin_memory _sparse_coo_tensor_unsafe _sparse_csr_tensor_unsafe
"""
_METHODS = "to pin_memory new_empty new_empty_strided new_full new_ones new_tensor new_zeros"


def patch() -> None:
    # `with torch.device(...)` recognises the built-in factories, so it must list them first.
    _device._device_constructors()
    redirect(torch, _FUNCTIONS)
    redirect(torch.fft, "fftfreq rfftfreq")
    redirect(torch.Tensor, _METHODS)
    redirect(torch.nn.Module, "to to_empty")
    lazy: Any = torch.nn.UninitializedParameter
    lazy._allowed_methods.append(torch.Tensor.to)
    redirect(torch.autocast, "__init__")
    redirect(_device.DeviceContext, "__init__")
    for name in ("Generator", "Event"):
        setattr(torch, name, redirected_type(getattr(torch, name)))
    _patch_storages()
    for owner, names in (
        (torch.Tensor, ("cuda", "is_cuda")),
        (torch.nn.Module, ("cuda",)),
        (torch.TypedStorage, ("is_cuda",)),
    ):
        for name in names:
            setattr(owner, name, getattr(owner, name.replace("cuda", "npu")))


def _patch_storages() -> None:
    storage: Any = torch.UntypedStorage
    storage.__new__ = staticmethod(redirected(storage.__new__))

    def restore(loaded: Any, location: str) -> Any:
        if not location.startswith("cuda"):
            return None
        return torch.serialization.default_restore_location(loaded, on_npu(location))

    # Before CUDA's own, at 20, so that checkpoints written on a GPU load.
    torch.serialization.register_package(19, lambda _: None, restore)
