"""Factories and storages that take a device, and the methods named after CUDA."""

from typing import Any

import torch
from torch.utils import _device

from foothill.transfer.arguments import on_npu, redirect, redirected

FUNCTIONS = """
    arange as_tensor bartlett_window blackman_window empty empty_like empty_quantized empty_strided
    eye from_file frombuffer full full_like get_device_module hamming_window hann_window
    kaiser_window linspace load logspace normal ones ones_like rand rand_like randint randint_like
    randn randn_like randperm range scalar_tensor set_default_device sparse_compressed_tensor
    sparse_coo_tensor sparse_csr_tensor tensor tril_indices triu_indices zeros zeros_like
    _cudnn_init_dropout_state _empty_affine_quantized _empty_per_channel_affine_quantized
    _pin_memory _sparse_coo_tensor_unsafe _sparse_csr_tensor_unsafe
"""


def redirect_factories() -> None:
    # `with torch.device(...)` recognises the built-in factories, so it must list them first.
    _device._device_constructors()
    redirect(torch, FUNCTIONS)
    redirect(torch.fft, "fftfreq rfftfreq")


def alias_cuda_methods() -> None:
    for owner, names in (
        (torch.Tensor, ("cuda", "is_cuda")),
        (torch.nn.Module, ("cuda",)),
        (torch.TypedStorage, ("is_cuda",)),
    ):
        for name in names:
            setattr(owner, name, getattr(owner, name.replace("cuda", "npu")))


def redirect_storages() -> None:
    storage: Any = torch.UntypedStorage
    storage.__new__ = staticmethod(redirected(storage.__new__))

    def restore(loaded: Any, location: str) -> Any:
        if not location.startswith("cuda"):
            return None
        return torch.serialization.default_restore_location(loaded, on_npu(location))

    # Before CUDA's own, at 20, so that checkpoints written on a GPU load.
    torch.serialization.register_package(19, lambda _: None, restore)
