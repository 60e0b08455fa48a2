"""The cost of a call, on tensors too small for arithmetic to matter, and of being installed."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from harness import Case


def case(name, operation):
    cpu = torch.randn(8), torch.randn(8)
    npu = [tensor.npu() for tensor in cpu]
    return Case(
        f"{name} on 8 elements",
        "float32",
        lambda: operation(*npu),
        {"PyTorch": lambda: operation(*cpu)},
        lambda: torch.testing.assert_close(operation(*npu).cpu(), operation(*cpu)),
    )


def start_python(site, code="pass"):
    """With `site` as its only folder of packages, and Foothill off."""
    start = f"import site, sys; site.addsitedir({site!r}); {code}"
    subprocess.run([sys.executable, "-S", "-c", start], env={}, check=True)


def start_up_cases():
    with tempfile.TemporaryDirectory() as installed, tempfile.TemporaryDirectory() as empty:
        shutil.copy(Path(__file__).parent.parent / "src/foothill.pth", installed)
        yield Case(
            "Python's start-up, with Foothill off",
            "an empty program",
            lambda: start_python(installed),
            {"not installed": lambda: start_python(empty)},
            lambda: start_python(installed, "assert 'foothill' not in sys.modules"),
            min_rounds=100,
        )


def cases():
    yield case("add", torch.add)
    yield case("delegated atan2", torch.atan2)
    yield from start_up_cases()
