"""Points PyTorch's own device-generic tests at the npu device."""

import os

from foothill._imports import after_import


def retarget() -> None:
    os.environ["PYTORCH_TESTING_DEVICE_FOR_CUSTOM"] = "privateuse1"
    os.environ["PYTORCH_TESTING_DEVICE_EXCEPT_FOR"] = "cuda,cpu"
    # That module takes seconds to import, and freezes PyTorch's global flags.
    after_import("torch.testing._internal.common_device_type", _make_cuda_mean_npu)


def _make_cuda_mean_npu() -> None:
    from torch.testing._internal import common_device_type

    common_device_type.onlyCUDA = common_device_type.onlyPRIVATEUSE1
