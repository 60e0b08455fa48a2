"""The lists of patches are complete, and are applied as they say."""

import json
import re
import sys
from pathlib import Path

import pytest
import torch
from support import run

from foothill.patches import device, patch, transfer
from foothill.patches.patch import Install, Wrap

HERE = Path(__file__).parent


@pytest.mark.parametrize("name, patches", [("device", device), ("transfer", transfer)])
def test_each_patch_has_a_test(name, patches):
    tests = re.findall(r"(?m)^def test_(\w+)", (HERE / f"test_{name}_patches.py").read_text())
    assert sorted(tests) == sorted(entry.name for entry in patches.PATCHES)


def test_the_lists_hold_every_change_and_nothing_else():
    found = json.loads(run([sys.executable, HERE / "audit.py"]).stdout)
    assert found == {name: {"unlisted": [], "idle": []} for name in ("device", "transfer")}


@pytest.fixture
def slow_module(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("class Box:\n    value = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda: __import__("slow_module")
    sys.modules.pop("slow_module", None)


def test_patches_wait_for_their_module_and_keep_their_order(slow_module):
    targets, seen = ["slow_module:Box.value"], []
    patch.apply(
        [
            Wrap("add", "", targets, lambda stock: stock + 2),
            Install("look", "", targets, lambda: seen.append(slow_module().Box.value)),
            Wrap("multiply", "", targets, lambda stock: stock * 5),
        ]
    )
    assert "slow_module" not in sys.modules and not seen
    assert slow_module().Box.value == 15 and seen == [3]


def test_a_patch_is_applied_only_to_its_releases(slow_module, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.12.1+cpu")
    box = slow_module().Box
    for versions, applies in [
        (((2, 12), (2, 12)), True),
        (((2, 9), None), True),
        (((2, 13), None), False),
        ((None, (2, 11)), False),
    ]:
        box.value = False
        patch.apply([Wrap("set", "", ["slow_module:Box.value"], lambda _: True, versions=versions)])
        assert box.value == applies
