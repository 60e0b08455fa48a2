"""`transfer_to_npu`: points a CUDA program at the npu, for the rest of the process."""

import functools
import os
import warnings

from foothill.errors import ErrCode, pta_error


def follow_environment() -> None:
    setting = os.environ.get("TORCH_TRANSFER_TO_NPU", "0")
    if setting not in ("0", "1"):
        raise ValueError(
            f"TORCH_TRANSFER_TO_NPU must be 0 or 1, but got '{setting}'" + pta_error(ErrCode.VALUE)
        )
    if setting == "1":
        install()


@functools.cache
def install() -> None:
    from foothill.patches import patch, transfer

    warnings.filterwarnings("once")
    if os.environ.get("RANK", "0") == "0":
        warnings.warn(
            "transfer_to_npu: torch.cuda now stands for torch.npu, Tensor.cuda and Module.cuda for "
            ".npu, 'cuda' for 'npu' in device arguments, and 'nccl' for 'hccl'.",
            ImportWarning,
            stacklevel=2,
        )
    warnings.warn(
        "transfer_to_npu: torch.jit.script is disabled, and returns its argument.",
        RuntimeWarning,
        stacklevel=2,
    )
    patch.apply(transfer.PATCHES)
