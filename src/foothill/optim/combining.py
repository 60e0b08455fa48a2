"""Moves tensors into one flat tensor, so that one operator reaches them all."""

from collections.abc import Sequence

import torch

from foothill.errors import ErrCode, pta_error


def _storage_size(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _check_combinable(tensor: torch.Tensor | None, first: torch.Tensor) -> None:
    if tensor is None:
        fault, code = "must not have `None`", ErrCode.PARAM
    elif tensor.dtype != first.dtype:
        fault = f"must have the same dtype, but got {first.dtype} and {tensor.dtype}"
        code = ErrCode.TYPE
    elif tensor.device.type != "npu" or tensor.device != first.device:
        fault, code = f"must be on NPU, and on the same one, but got {tensor.device}", ErrCode.VALUE
    elif not tensor.is_contiguous():
        fault, code = f"must be contiguous, but got strides {tensor.stride()}", ErrCode.VALUE
    else:
        return
    raise RuntimeError(f"npu_combine_tensors: Tensors to combine {fault}" + pta_error(code))


def npu_combine_tensors(
    list_of_tensor: Sequence[torch.Tensor], require_copy_value: bool = True
) -> torch.Tensor | None:
    """Each storage moves whole, padding included, and once however many of the tensors view it."""
    for tensor in list_of_tensor:
        _check_combinable(tensor, list_of_tensor[0])
    owners = {tensor.untyped_storage()._cdata: tensor for tensor in list_of_tensor}.values()
    total = sum(map(_storage_size, owners))
    if total == 0:
        return None
    combined = torch.zeros(total, dtype=list_of_tensor[0].dtype, device=list_of_tensor[0].device)
    start = 0
    for tensor in owners:
        storage = tensor.untyped_storage()
        if require_copy_value and storage.nbytes():
            first = start * tensor.element_size()
            combined.untyped_storage()[first : first + storage.nbytes()].copy_(storage)
        torch.ops.npu.npu_change_data_ptr(tensor, combined, start)
        start += _storage_size(tensor)
    return combined


def get_part_combined_tensor(
    combined_tensor: torch.Tensor | None, index: int, size: int
) -> torch.Tensor | None:
    if combined_tensor is None or size == 0:
        return None
    if min(index, size) < 0 or index + size > _storage_size(combined_tensor):
        raise RuntimeError(
            f"get_part_combined_tensor: index ({index}) and size ({size}) must lie within the "
            f"{_storage_size(combined_tensor)} elements of combined_tensor"
            + pta_error(ErrCode.VALUE)
        )
    part = combined_tensor.new_empty(size)
    torch.ops.npu.npu_change_data_ptr(part, combined_tensor, index)
    return part


def is_combined_tensor_valid(
    combined_tensor: torch.Tensor | None, list_of_tensor: Sequence[torch.Tensor | None]
) -> bool:
    """Whether each of the tensors still lies in the combined one."""
    if combined_tensor is None:
        return not list_of_tensor
    start = combined_tensor.data_ptr()
    addresses = range(start, start + combined_tensor.untyped_storage().nbytes())
    return all(
        tensor is not None and tensor.is_contiguous() and tensor.data_ptr() in addresses
        for tensor in list_of_tensor
    )
