"""Foothill is inert until it is switched on, and then looks like the real package."""

import os
import sys

import pytest
from support import run, run_python

import foothill
from foothill import _backend, _chips

IS_ON = """
import importlib.metadata, importlib.util, sys, torch
assert "torch_npu" in sys.modules and importlib.util.find_spec("torch_npu")
assert importlib.metadata.version("torch_npu") == importlib.metadata.version("torch-npu")
assert importlib.metadata.version("torch_npu") == sys.modules["torch_npu"].__version__
x = torch.ones(2).npu().requires_grad_()
x.sum().backward()
print(torch.npu.get_device_name(), torch.npu.device_count(), x.grad.device)
"""


def test_off_until_asked_for():
    code = """
        import importlib.metadata, importlib.util, sys
        assert "foothill" not in sys.modules
        import foothill
        assert "torch" not in sys.modules and not foothill.is_enabled()
        assert importlib.util.find_spec("torch_npu") is None
        assert not list(importlib.metadata.distributions(name="torch_npu"))
        import torch
        print(hasattr(torch, "npu"), hasattr(torch.Tensor, "npu"), "foothill._C" in sys.modules)
    """
    assert run_python(code).stdout == "False False False\n"


@pytest.mark.parametrize(
    ("start", "env"),
    [
        ("", {"FOOTHILL_CHIP": "a3", "FOOTHILL_DEVICES": "4"}),
        ("import foothill; foothill.enable('A3', devices=4); import torch_npu", {}),
        (
            "import torch, foothill; torch.ones(1, requires_grad=True).backward()\n"
            "foothill.enable('A3', devices=4)",
            {},
        ),
    ],
    ids=["variable", "before torch", "after torch"],
)
def test_ways_to_switch_on(start, env):
    result = run_python(start + IS_ON, env=env)
    assert (result.stdout, result.stderr) == ("Ascend910_9391 4 npu:0\n", "")


def test_children_inherit_it_without_paying_for_pytorch():
    child = "import importlib.util as u, sys; print(bool(u.find_spec('torch_npu')), 'torch' in sys.modules)"  # noqa: E501
    code = f"""
        import foothill, subprocess, sys
        foothill.enable()
        subprocess.run([sys.executable, "-c", {child!r}], check=True)
    """
    assert run_python(code).stdout == "True False\n"


def test_pytest_option(tmp_path):
    (tmp_path / "conftest.py").write_text("import torch_npu")
    (tmp_path / "test_it.py").write_text(
        "import torch\ndef test_it(): assert torch.npu.get_device_name() == 'Ascend310P3'"
    )
    result = run([sys.executable, "-m", "pytest", "--npu-chip", "310P"], cwd=tmp_path)
    assert "1 passed" in result.stdout


def test_another_torch_npu_is_left_alone_until_switched_on(tmp_path):
    (tmp_path / "torch_npu.py").write_text("REAL = True")
    code = """
        import foothill, torch_npu
        assert torch_npu.REAL
        foothill.enable()
    """
    env = {"PYTHONPATH": str(tmp_path)}
    assert "another torch_npu is already imported" in run_python(code, env=env, check=False).stderr
    code = "import importlib.util; print(importlib.util.find_spec('torch_npu').origin)"
    assert "compat" in run_python(code, env=env | {"FOOTHILL_CHIP": "A2"}).stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"chip": "910B"}, "ambiguous: say A2"),
        ({"chip": "A4"}, "unknown chip 'A4'.*310P.*Ascend910B4"),
        ({"chip": ""}, "must not be empty"),
        ({"devices": 0}, "from 1 to 64, but got '0'"),
        ({"memory": "lots"}, "such as 512MiB.*but got 'lots'"),
        ({"memory": "-1GiB"}, "such as 512MiB"),
        ({"memory": "1GiBs"}, "such as 512MiB"),
        ({"lenient": "maybe"}, "1 or 0"),
        ({"isa": "mmx"}, "unknown instruction set 'mmx'; choose one of"),
    ],
)
def test_malformed_setting_changes_nothing(settings, message):
    before = dict(os.environ)
    with pytest.raises(ValueError, match=message):
        foothill.enable(**settings)
    assert os.environ == before


def test_settings_are_fixed_once_loaded(monkeypatch):
    monkeypatch.setenv("FOOTHILL_DEVICES", "2")
    with pytest.raises(RuntimeError, match="already loaded"):
        foothill.enable("310P")
    assert os.environ["FOOTHILL_CHIP"] == "Ascend910B1"
    foothill.enable("Ascend910B1", devices=2)


@pytest.mark.parametrize(
    ("text", "size"),
    [("4096", 4096), ("1GiB", 2**30), ("1.5 gib", 3 * 2**29), ("2GB", 2 * 10**9), ("8M", 2**23)],
)
def test_memory_sizes(monkeypatch, text, size):
    monkeypatch.setenv("FOOTHILL_MEMORY", text)
    assert _chips.read_settings().memory == size


@pytest.mark.parametrize(
    ("visible", "count"), [("", 0), ("3", 1), ("1,0,2", 3), ("0,,1", 1), ("0,1x,2", 2), ("0,9", 1)]
)
def test_visible_devices(monkeypatch, visible, count):
    monkeypatch.setenv("FOOTHILL_DEVICES", "4")
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", visible)
    assert _chips.visible_devices() == count


def test_other_pytorch_gets_the_command_that_fixes_it():
    with pytest.raises(ImportError, match=r"(?s)2\.0\.1 is installed.*pip install torch==2\."):
        _backend.check_torch_version("2.0.1+cpu")
