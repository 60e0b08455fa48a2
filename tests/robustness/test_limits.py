"""Requests at and beyond the limits."""

import os
import sys

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from support import run, run_python

import foothill

HOST_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_beyond_the_hosts_memory_every_route_is_refused_and_the_device_goes_on():
    code = f"""
        import pytest, resource, torch, torch_npu
        n = int({HOST_BYTES} ** 0.5) + 1
        column, small = torch.ones(n, 1, device="npu"), torch.ones(4, device="npu")
        before = torch.npu.memory_allocated(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for request in [
            lambda: torch.zeros(n, n, device="npu"),
            lambda: torch.ones(1).expand(n, n).npu(),
            lambda: column @ column.T,
            lambda: torch.atan2(column, column.T),
            lambda: torch.atan2(column, column.T, out=small[:0]),
            lambda: small.resize_(n, n),
            lambda: small.untyped_storage().resize_(n * n),
            lambda: torch_npu.npu_broadcast(column, [n, n]),
            lambda: torch_npu.empty_with_format([n, n], device="npu", acl_format=29),
        ]:
            with pytest.raises(torch.OutOfMemoryError, match="host"):
                request()
            assert (small + 1).tolist() == [2] * 4
        assert torch.npu.memory_allocated() == before[0]
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before[1] < 2**18  # KiB
    """
    run_python(code, env={"FOOTHILL_CHIP": "A2", "FOOTHILL_MEMORY": "1024TiB"})


@pytest.mark.parametrize(
    ("words", "choices"),
    [
        (["run", "--chip", "A9", "x.py"], "310P"),
        (["run", "--memory", "8 gigs", "x.py"], "512MiB, 1.5GiB or 2GB"),
        (["run", "--devices", "65", "x.py"], "from 1 to 64"),
        (["run", "--isa", "avx3", "x.py"], "scalar"),
        (["run", "--chp", "A2", "x.py"], "--chip"),
        (["run", "--lenent", "x.py"], "--lenient"),
        (["rnu"], "info"),
    ],
)
def test_a_mistyped_option_gets_the_choices(words, choices):
    result = run([sys.executable, "-m", "foothill", *words], check=False)
    assert result.returncode == 2
    assert choices in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("path", ["folder.json", "file/r.json", "/proc/r.json"])
def test_an_unwritable_report_is_found_before_the_program_runs(tmp_path, path):
    (tmp_path / "folder.json").mkdir()
    (tmp_path / "file").touch()
    command = [sys.executable, "-m", "foothill", "run", "--report", path, "-c", "print('ran')"]
    result = run(command, check=False, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"cannot write '{path}'" in result.stderr


@pytest.mark.slow
def test_more_than_2_to_the_31_elements():
    """It needs 9 GB. The rows repeat with a prime period, so a wrapped offset would show."""
    period, width = 251, 4096
    repeats = 2**31 // (period * width) + 2
    block = torch.randint(-4, 5, (period, width), device="npu").half()
    x = block.repeat(repeats, 1)
    assert x.numel() - block.numel() > 2**31
    weight = torch.randint(-1, 2, (width, 16), device="npu").half()
    ones = torch.ones(width, device="npu")

    def quantised(x):
        return torch_npu.npu_quantize(x, ones, None, torch.qint8)

    def blocked(x):
        physical = foothill.to_physical(quantised(x), 29)
        return foothill.from_physical(physical, x.shape, 29)

    def batch_norm(x):
        return F.batch_norm(x, ones * 0, ones * 4)

    for function in [
        torch.clone,
        lambda x: x + x,
        lambda x: x @ weight,
        lambda x: x.var(1),
        lambda x: F.group_norm(x.view(-1, 64, 64), 8),
        batch_norm,
        lambda x: F.conv1d(x.view(-1, 64, 64), weight[:64, :4].T[..., None]),
        lambda x: F.scaled_dot_product_attention(*[x.view(-1, 1, 4, 1024)] * 3),
        lambda x: torch_npu.npu_rms_norm(x, ones)[0],
        torch_npu.npu_swiglu,
        lambda x: torch_npu.npu_dynamic_quant(x)[0],
        lambda x: torch_npu.npu_quant_matmul(
            quantised(x), weight.char(), ones[:1], output_dtype=torch.int32
        ),
        blocked,
    ]:
        expected, result = function(block), function(x)
        for index in (0, repeats // 2, repeats - 2, repeats - 1):
            torch.testing.assert_close(result[index * period :][:period], expected)
        del result
    torch.testing.assert_close(x.var(correction=0), block.var(correction=0))
    x = None
    torch.npu.empty_cache()
