"""Foothill is inert until it is switched on, and then looks like the real package."""

import os
import platform
import re
import sys

import pytest
from support import run, run_python

import foothill
from foothill import _chips

IS_ON = """
import importlib.metadata, importlib.util, sys, torch
assert "torch_npu" in sys.modules and importlib.util.find_spec("torch_npu")
assert importlib.metadata.version("torch_npu") == importlib.metadata.version("torch-npu")
assert importlib.metadata.version("torch_npu") == sys.modules["torch_npu"].__version__
assert importlib.metadata.version("torch_npu") == torch.__version__.partition("+")[0]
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
        # With none of its native code in the process, it cannot change a result.
        loaded = [name in open("/proc/self/maps").read() for name in ("libfoothill", "_chips")]
        print(hasattr(torch, "npu"), hasattr(torch.Tensor, "npu"), *loaded)
    """
    assert run_python(code).stdout == "False False False False\n"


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


@pytest.fixture
def another_torch_npu(tmp_path):
    """The environment of a machine with a package that PyTorch loads, as it does the real one."""
    (tmp_path / "torch_npu.py").write_text("def load(): global LOADED; LOADED = True")
    (info := tmp_path / "torch_npu-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: torch-npu\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:load\n")
    return {"PYTHONPATH": str(tmp_path)}


def test_another_torch_npu_is_left_alone_while_off(another_torch_npu):
    code = """
        import importlib.metadata, foothill, torch, torch_npu
        print(torch_npu.LOADED, importlib.metadata.version("torch_npu"), hasattr(torch, "npu"))
        foothill.enable()
    """
    result = run_python(code, env=another_torch_npu, check=False)
    assert result.stdout == "True 1.0 False\n"
    assert "another torch_npu is already imported" in result.stderr


def test_another_torch_npu_is_passed_over_while_on(another_torch_npu):
    result = run_python(IS_ON, env=another_torch_npu | {"FOOTHILL_CHIP": "A2"})
    assert result.stdout == "Ascend910B1 2 npu:0\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"chip": "910B"}, "ambiguous: say A2"),
        ({"chip": "A4"}, "unknown chip 'A4'.*310P.*Ascend910B4"),
        ({"chip": "Ascend 910B"}, "ambiguous: say A2"),
        ({"chip": "Ascend910"}, "ambiguous: say 910A, A2 or A3"),
        ({"chip": "Ascend950PR,Ascend310P3"}, "is a list, but a process has one chip"),
        ({"chip": "Ascend950PR 310P"}, "unknown chip"),
        ({"chip": "Ascend9500"}, "unknown chip"),
        ({"chip": "Ascend"}, "unknown chip"),
        ({"memory": "64"}, "needs a unit, as in 64GiB"),
        ({"memory": "1,5GiB"}, "such as 512MiB"),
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
    [
        ("4096", 4096),
        ("1GiB", 2**30),
        ("1.5 gib", 3 * 2**29),
        ("2GB", 2 * 10**9),
        ("8M", 2**23),
        ("64Gi", 2**36),
        (" 2  G\r\n", 2**31),
        ("600 bytes", 600),
    ],
)
def test_memory_sizes(monkeypatch, text, size):
    monkeypatch.setenv("FOOTHILL_MEMORY", text)
    assert _chips.read_settings().memory == size


@pytest.mark.parametrize(
    ("visible", "count"),
    [("", 0), ("-1", 0), ("3", 1), ("1,0,2", 3), ("0,,1", 1), ("0,1x,2", 2), ("0,9", 2)],
)
def test_visible_devices(monkeypatch, visible, count):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", visible)
    assert _chips.visible_devices() == count
    monkeypatch.setenv("FOOTHILL_DEVICES", " 2 ")
    assert _chips.visible_devices() == min(count, 2)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("Ascend310P", "Ascend310P3"),
        (" a2\r\n", "Ascend910B1"),
        ("Atlas A3", "Ascend910_9391"),
        ("Ascend910_93", "Ascend910_9391"),
        ("ascend 910b-3,", "Ascend910B3"),
        ("910B4-1", "Ascend910B4-1"),
        ("ascend910b", "Ascend910B"),
        ("Ascend950", "Ascend950DT"),
        ("A2.", "Ascend910B1"),
        ("950pr_9599", "Ascend950PR_9599"),
        *((chip.name, chip.name) for chip in _chips.known_chips()[::4]),
    ],
)
def test_chip_names(typed, name):
    assert _chips.find_chip(typed).name == name


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's")
@pytest.mark.parametrize(
    ("typed", "name"), [("AVX-512", "avx512"), (" AVX2 ", "avx2"), ("SSE4.2", "sse4"), (" ", "")]
)
def test_instruction_set_names(monkeypatch, typed, name):
    monkeypatch.setenv("FOOTHILL_ISA", typed)
    assert _chips.read_settings().isa == name


@pytest.mark.parametrize(
    ("change", "found"),
    [("torch.__version__ = '2.0.1+cpu'", r"2\.0\.1"), ("torch.version.xpu = '1'", r"\S+ with XPU")],
)
def test_other_pytorch_gets_the_command_that_fixes_it(change, found):
    code = f"""
        import foothill, sys, torch
        {change}
        try:
            foothill.enable()
        except ImportError as error:
            print(error, "foothill._C" in sys.modules)
    """
    message = rf"(?s)but PyTorch {found} is installed.*pip install torch==2\.\S+ False"
    assert re.search(message, run_python(code).stdout)
