"""Whole CUDA programs under transfer_to_npu. tests/patches/ tests each of its patches."""

import re
import sys

import pytest
from support import ROOT, run, run_python, transferred


@transferred
def test_libraries_that_know_the_npu_see_no_gpu(_):
    from accelerate import PartialState
    from accelerate.utils import is_cuda_available

    assert not is_cuda_available()
    assert PartialState().device.type == "npu"


@pytest.mark.slow
def test_compiling_cuda_code():
    code = """
        import torch
        def double(x):
            return (x + torch.ones(3, device="cuda")).to("cuda") * 2
        print(torch.compile(double, fullgraph=True)(torch.ones(3).cuda()))
    """
    result = run_python(code, env={"FOOTHILL_CHIP": "A2", "TORCH_TRANSFER_TO_NPU": "1"})
    assert result.stdout == "tensor([4., 4., 4.], device='npu:0')\n"


def test_a_cuda_script_trains_on_two_ranks():
    script = ROOT / "examples/cuda_training.py"
    assert "npu" not in script.read_text().split('"""')[2]
    command = [
        sys.executable,
        "-m",
        "foothill",
        "run",
        "--nproc",
        2,
        "--fail-on",
        "refusal",
        script,
    ]
    output = run(command, env={"TORCH_TRANSFER_TO_NPU": "1"}).stdout
    assert float(re.search(r"Accuracy ([\d.]+)% from torch.float16 on npu:0", output)[1]) > 95


def test_the_setting_is_checked(monkeypatch):
    from foothill import transfer

    monkeypatch.setenv("TORCH_TRANSFER_TO_NPU", "yes")
    with pytest.raises(ValueError, match="must be 0 or 1, but got 'yes'"):
        transfer.follow_environment()
