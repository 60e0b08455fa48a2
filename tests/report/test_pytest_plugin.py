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

@pytest.mark.npu_chip("Ascend310P", "950, a2")
def test_family(): pass

@pytest.mark.npu_chip("Ascend910B4")
def test_this_soc(): pass

@pytest.mark.npu_chip("Ascend910B1", "A3")
def test_other_socs(): pass
"""


def run_pytest(folder, code, *words, **env):
    (folder / "test_it.py").write_text(textwrap.dedent(code))
    plugins = ["-p", "foothill.pytest_plugin", "-p", "xdist", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", "--strict-markers", "-rs", *plugins, *words]
    return run(command, cwd=folder, check=False, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **env})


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
    assert "  test_it.py:19  assert torch.ones" in result.stdout
    assert "in test_it.py::test_reads" in result.stdout
    assert "Peak memory on npu:2: 512 B of 1 GiB" in result.stdout
    assert "foothill: failed on sync" in result.stdout
    assert result.returncode == 1
    (only,) = json.loads((tmp_path / "r.json").read_text())["runs"]
    assert (only["chip"], len(only["findings"])) == ("Ascend910B4", 1)


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("--npu-chip=A9", "A9"),
        ("--npu-fail-on=refused", "unknown kind 'refused'"),
        ("--npu-report=missing/r.html", "cannot write"),
    ],
)
def test_mistakes_are_caught_before_any_test_runs(tmp_path, option, complaint):
    result = run_pytest(tmp_path, MARKED, option)
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert complaint in result.stderr


@pytest.mark.parametrize(
    ("words", "env"),
    [
        (["--npu-report", "../r.json"], {}),
        (["--npu-report", "../r.json", "-n1"], {}),
        (["--npu-chip", "A2"], {}),
        ([], {"PYTEST_ADDOPTS": "--npu-report ../r.json"}),
    ],
)
def test_a_value_that_names_a_file_is_not_taken_for_a_test(tmp_path, words, env):
    project = tmp_path / "project"
    (project / "A2").mkdir(parents=True)
    (project / "A2" / "pytest.ini").touch()
    (tmp_path / "r.json").touch()
    (project / "pytest.ini").write_text("[pytest]\naddopts = --own\npython_functions = check_\n")
    (project / "conftest.py").write_text(
        "def pytest_addoption(parser): parser.addoption('--own', action='store_true')"
    )
    code = "def check_it(pytestconfig): assert pytestconfig.getoption('own')"
    result = run_pytest(project, code, *words, **env)
    assert (result.returncode, result.stdout.count("1 passed")) == (0, 1), result.stdout
    assert "npu findings" in result.stdout
    assert "A2" in words or json.loads((tmp_path / "r.json").read_text())["runs"]


def test_each_chip_of_a_list_gets_a_session(tmp_path):
    code = """
        import contextlib, torch

        def test_it():
            with contextlib.suppress(RuntimeError):
                torch.ones(2, dtype=torch.bfloat16).npu() * 2
    """
    options = ["--npu-chip=Ascend950PR,310P", "--npu-fail-on=Refusal", "--npu-report=r.json"]
    result = run_pytest(tmp_path, code, *options)
    assert (result.returncode, result.stdout.count("1 passed")) == (1, 2)
    runs = json.loads((tmp_path / "r.json").read_text())["runs"]
    found = [(run["chip"], len(run["findings"])) for run in runs]
    assert found == [("Ascend950PR", 0), ("Ascend310P3", 1)]


def test_a_gate_fails_if_no_test_used_the_device(tmp_path):
    code = "def test_it(): pass"
    result = run_pytest(tmp_path, code, "--npu-fail-on=refusal")
    assert result.returncode == 1
    assert "nothing was checked on Ascend910B1" in result.stdout
    assert run_pytest(tmp_path, code, "--npu-fail-on=refusal", "--collect-only").returncode == 0


def test_the_gate_holds_when_a_conftest_loads_the_plugin(tmp_path):
    (tmp_path / "conftest.py").write_text("pytest_plugins = ['foothill.pytest_plugin']")
    (tmp_path / "test_it.py").write_text("def test_it(): pass")
    command = [sys.executable, "-m", "pytest", "--npu-fail-on=refusal"]
    result = run(command, cwd=tmp_path, check=False, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert result.returncode == 1
    assert "nothing was checked" in result.stdout


def test_it_loads_without_the_names_that_pytest_7_added():
    code = "import pytest; del pytest.StashKey, pytest.Config, pytest.Parser"
    run([sys.executable, "-c", f"{code}; import foothill.pytest_plugin"])
