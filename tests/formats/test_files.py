"""Checkpoints of formatted tensors."""

import copy
import io
import pickle
import zipfile
from collections import OrderedDict

import pytest
import torch
import torch_npu
from support import ROOT, run_python
from torch_npu import get_npu_format
from torch_npu.utils.storage import _rebuild_npu_tensor

# Saved from make_checkpoint() by version 0.1.0. Every later version must open it: never replace it.
FIXTURE = ROOT / "tests/fixtures/checkpoint-0.1.0.pt"


def make_checkpoint():
    matrix = torch_npu.npu_format_cast(torch.arange(6.0).view(2, 3).half().npu(), 29)
    image = torch_npu.npu_format_cast(torch.arange(24.0).view(1, 2, 3, 4).npu(1), 3)
    return {"matrix": matrix, "row": matrix[1], "image": torch.nn.Parameter(image)}


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return file


@pytest.mark.parametrize("source", [lambda: FIXTURE, lambda: saved(make_checkpoint())])
@pytest.mark.parametrize(("allowed", "formats"), [(True, [29, 29, 3]), (False, [2, 2, 0])])
def test_loading_restores_formats_and_sharing(source, allowed, formats):
    torch.npu.config.allow_internal_format = allowed
    loaded = torch.load(source(), weights_only=True)
    torch.testing.assert_close(loaded, make_checkpoint(), rtol=0, atol=0)
    assert [get_npu_format(tensor) for tensor in loaded.values()] == formats
    assert loaded["image"].requires_grad
    loaded["row"].zero_()
    assert loaded["matrix"].tolist() == [[0, 1, 2], [0, 0, 0]]


def test_opens_on_the_cpu_without_foothill(tmp_path):
    torch.save(make_checkpoint(), tmp_path / "new.pt")
    code = f"""
        import sys, torch
        for path in ({str(tmp_path / "new.pt")!r}, {str(FIXTURE)!r}):
            loaded = torch.load(path, map_location="cpu", weights_only=True)
            print(loaded["matrix"].tolist(), loaded["row"].tolist(), loaded["image"].sum().item())
        assert "foothill" not in sys.modules
    """
    assert (
        run_python(code).stdout == "[[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]] [3.0, 4.0, 5.0] 276.0\n" * 2
    )


def test_file_has_the_cards_keys_and_no_padding():
    matrix = make_checkpoint()["matrix"]
    assert torch._utils.get_tensor_metadata(matrix) == {
        "base_sizes_/2/3/": True,
        "base_strides_/3/1/": True,
        "storage_sizes_/2/3/": True,
        "origin_format_/ND": True,
        "npu_format_/FRACTAL_NZ": True,
    }
    assert zipfile.ZipFile(saved(matrix)).read("archive/data/0") == matrix.cpu().numpy().tobytes()
    assert pickle.loads(pickle.dumps(matrix)).tolist() == matrix.tolist()


@pytest.mark.parametrize("sizes", ["9/9/", "-2/-3/", "x/", "4611686018427387904/4/"])
def test_metadata_that_does_not_fit_is_passed_over(sizes):
    torch.npu.config.allow_internal_format = True
    tensor = torch.ones(2, 3, device="npu")
    torch._utils.set_tensor_metadata(
        tensor, {f"base_sizes_/{sizes}": True, "npu_format_/FRACTAL_NZ": True}
    )
    assert (get_npu_format(tensor), tensor.sum().item()) == (2, 6)


@pytest.mark.parametrize(("info", "format"), [(True, 2), (29, 29)])
def test_files_of_early_releases(info, format):
    class OldTensor:
        def __reduce__(self):
            storage = torch.arange(6.0)._typed_storage()
            return _rebuild_npu_tensor, (storage, 0, (2, 3), (3, 1), True, OrderedDict(), info)

    with pytest.warns(UserWarning, match="old torch_npu format"):
        tensor, on_cpu = (torch.load(saved(OldTensor()), where) for where in (None, "cpu"))
    assert (get_npu_format(tensor), tensor.requires_grad, on_cpu.is_cpu) == (format, True, True)
    assert tensor.tolist() == on_cpu.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_safetensors(tmp_path):
    from safetensors.torch import load_file, save_file

    checkpoint = make_checkpoint()
    tensors = {"matrix": checkpoint["matrix"], "image": checkpoint["image"].detach().npu(0)}
    save_file(tensors, tmp_path / "weights.safetensors")
    loaded = load_file(tmp_path / "weights.safetensors", device="npu:0")
    torch.testing.assert_close(loaded, tensors, rtol=0, atol=0)


def test_a_deep_copy_of_a_storage_without_a_layout_takes_the_tensors_shape():
    torch.npu.config.allow_internal_format = True
    tensor = copy.deepcopy(torch._lazy_clone(torch.zeros(3, 5).npu()))
    assert "base_sizes_/3/5/" in torch._C._get_tensor_metadata(tensor)
    assert get_npu_format(torch_npu.npu_format_cast(tensor, 29)) == 29
