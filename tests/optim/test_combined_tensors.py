"""Tensors that are moved into one flat tensor."""

import gc

import pytest
import torch
import torch_npu
from torch_npu.utils import get_part_combined_tensor, is_combined_tensor_valid, npu_combine_tensors


def count(start, stop):
    return torch.arange(start, stop, dtype=torch.float32).npu()


def test_tensors_keep_their_values_and_share_the_combined_memory():
    bucket = count(3, 8)
    tensors = [count(0, 3), bucket[3:], torch.empty(0).npu(), bucket[:3]]
    combined = npu_combine_tensors(tensors)
    assert combined.tolist() == list(range(8))
    get_part_combined_tensor(combined, 2, 5).neg_()
    assert [it.tolist() for it in tensors] == [[0, 1, -2], [-6, 7], [], [-3, -4, -5]]
    assert is_combined_tensor_valid(combined, tensors[:2])
    assert not is_combined_tensor_valid(combined, [tensors[0].clone()])
    assert npu_combine_tensors(tensors, require_copy_value=False).tolist() == [0] * 8
    assert npu_combine_tensors([]) is None and get_part_combined_tensor(combined, 1, 0) is None


def test_a_part_keeps_the_memory_alive_and_then_frees_it():
    gc.collect()
    before = torch.npu.memory_allocated()
    first, second = count(0, 4), count(4, 8)
    combined = npu_combine_tensors([first, second])
    combined.untyped_storage().resize_(0)
    del combined
    others = [torch.zeros(8).npu() for _ in range(20)]
    assert second.tolist() == [4, 5, 6, 7]
    del first, second, others
    assert torch.npu.memory_allocated() == before


def test_a_packed_weight_sees_writes_through_the_whole():
    x, weight = torch.randn(40, 64).half().npu(), torch.randn(64, 64).half().npu()
    weight = torch_npu.npu_format_cast(weight, 29)
    expected = x @ weight
    npu_combine_tensors([weight]).mul_(2)
    torch.testing.assert_close(x @ weight, 2 * expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: npu_combine_tensors([x, None]), "must not have `None`"),
        (lambda x: npu_combine_tensors([x, x.half()]), "must have the same dtype"),
        (lambda x: npu_combine_tensors([x, x.cpu()]), "must be on NPU"),
        (lambda x: npu_combine_tensors([x[::2]]), "must be contiguous"),
        (lambda x: npu_combine_tensors([x.int()]), "src must be float32, float16 or bfloat16"),
        (lambda x: get_part_combined_tensor(x, 2, 3), r"index \(2\) and size \(3\) must lie"),
        (lambda x: torch_npu.npu_change_data_ptr(x, count(0, 5), 2), "must fit in that of src"),
        (lambda x: torch_npu.npu_change_data_ptr(x, count(0, 5), -1), "must not be negative"),
    ],
)
def test_bad_input_changes_nothing(call, message):
    x = count(0, 4)
    with pytest.raises(RuntimeError, match=message):
        call(x)
    assert x.tolist() == [0, 1, 2, 3]
