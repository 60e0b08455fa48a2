"""The pytest plugin, in sessions of its own."""

import json
import sys
import textwrap

import pytest
from support import run

MARKED = """
import pytest

def test_plain(): pass

@pytest.mark.npu_chip
def test_any_chip(): pass

@pytest.mark.npu_chip("310P", "a2")
def test_family(): pass

@pytest.mark.npu_chip("Ascend910B4")
def test_this_soc(): pass

@pytest.mark.npu_chip("Ascend910B1", "A3")
def test_other_socs(): pass
"""


def run_pytest(folder, code, *words):
    (folder / "test_it.py").write_text(textwrap.dedent(code))
    plugins = ["-p", "foothill.pytest_plugin", "-p", "xdist", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", "--strict-markers", "-rs", *plugins, *words]
    return run(command, cwd=folder, check=False, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})


def test_it_changes_nothing_until_asked(tmp_path):
    code = MARKED + (
        "def test_off():\n"
        "    import importlib.util, sys\n"
        "    assert not importlib.util.find_spec('torch_npu') and 'torch' not in sys.modules\n"
    )
    output = run_pytest(tmp_path, code).stdout
    assert "2 passed, 4 skipped" in output
    assert "needs an npu device" in output
    assert "npu findings" not in output


def test_markers_and_the_findings_of_workers(tmp_path):
    code = MARKED + (
        "def test_reads():\n"
        "    import torch\n"
        "    assert torch.ones(1, device='npu:2').item() == 1\n"
    )
    options = ["--npu-chip=Ascend910B4", "--npu-devices=3", "--npu-memory=1GiB", "-n1"]
    result = run_pytest(tmp_path, code, *options, "--npu-fail-on=sync", "--npu-report=r.json")

    assert "5 passed, 1 skipped" in result.stdout
    assert "runs only on Ascend910B1, A3, and this is Ascend910B4" in result.stdout
    assert "1  test_it.py:19  assert torch.ones" in result.stdout
    assert "Peak memory on npu:2: 512 B of 1 GiB" in result.stdout
    assert "foothill: failed on sync" in result.stdout
    assert result.returncode == 1
    (only,) = json.loads((tmp_path / "r.json").read_text())["runs"]
    assert (only["chip"], len(only["findings"])) == ("Ascend910B4", 1)


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("--npu-chip=A9", "A9"),
        ("--npu-fail-on=refusals", "unknown kind 'refusals'"),
        ("--npu-report=missing/r.html", "cannot write"),
    ],
)
def test_mistakes_are_caught_before_any_test_runs(tmp_path, option, complaint):
    result = run_pytest(tmp_path, MARKED, option)
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert complaint in result.stderr
