"""Helpers that the tests share."""

import collections
import contextlib
import multiprocessing
import os
import subprocess
import sys
import textwrap
import types
import warnings
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from foothill import _C
from foothill.npu._start import forget_fork
from foothill.report.journal import Collector

ROOT = Path(__file__).resolve().parent.parent
FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def use_chip(name, *, lenient=False):
    """Becomes this chip, with its default options, until the test ends."""
    _C.switch_chip(name, lenient)


def on_npu(values):
    """The same lists and dictionaries, with their tensors on the npu."""
    return tree_map_only(torch.Tensor, lambda tensor: tensor.npu(), values)


def run(command, *, env=None, check=True, **options):
    """Runs a command with Foothill off, unless `env` switches it on."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("FOOTHILL_")}
    result = subprocess.run(
        [str(word) for word in command],
        env=clean | (env or {}),
        capture_output=True,
        text=True,
        **{"timeout": 300, **options},
    )
    if check:
        assert result.returncode == 0, result.stdout + result.stderr
    return result


def run_python(code, **options):
    return run([sys.executable, "-c", textwrap.dedent(code)], **options)


def in_fork(body):
    """Runs what would change this process for good in a copy of it, which costs no imports."""

    def main():
        forget_fork()
        body()

    process = multiprocessing.get_context("fork").Process(target=main)
    process.start()
    process.join(120)
    process.kill()
    process.join()
    assert process.exitcode == 0, "the captured output has the traceback"


def transferred(body):
    """transfer_to_npu cannot be undone, so the test applies it in a forked process."""

    def test(tmp_path):
        def apply_then_run():
            with warnings.catch_warnings(record=True) as caught:
                from torch_npu.contrib import transfer_to_npu  # noqa: F401
            assert [warning.category for warning in caught] == [ImportWarning, RuntimeWarning]
            body(tmp_path)

        in_fork(apply_then_run)

    return test


def opcheck(operator, arguments, options=None, *, schema=True):
    """torch.library.opcheck. Its check of autograd kernels knows no npu, so that is done here."""
    tensors = filter(torch.is_tensor, tree_leaves((arguments, options)))
    # Its check of the schema cannot compare 8-bit floats.
    schema &= not any(t.is_floating_point() and t.itemsize == 1 for t in tensors)
    checks = ["test_schema"] * schema + ["test_faketensor", "test_aot_dispatch_dynamic"]
    torch.library.opcheck(operator, arguments, options, test_utils=checks)
    keys = "Autograd", "CompositeImplicitAutograd"
    assert any(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key) for key in keys)


def find_operator(name):
    """By a name such as "npu::npu_slice.out"."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


Launch = collections.namedtuple("Launch", "name stream reads writes")


@contextlib.contextmanager
def observed(before, after=lambda: None):
    _C.observe_launches(types.SimpleNamespace(before=before, after=after))
    try:
        yield
    finally:
        _C.observe_launches(None)


@contextlib.contextmanager
def launches():
    """A list that grows with each launch inside the block."""
    seen = []
    with observed(lambda *launch: seen.append(Launch(*launch))):
        yield seen


@contextlib.contextmanager
def races():
    """A list that holds the block's races once it has ended."""
    found = []
    with findings() as everything:
        yield found
    found += [it for it in everything if it.kind.value == "race"]


def capture(work, **options):
    """The graph of `work`, and what it returned."""
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph, **options):
        result = work()
    return graph, result


@contextlib.contextmanager
def findings():
    """A list that holds the block's findings once it has ended."""
    found = []
    collector = Collector()
    try:
        yield found
    finally:
        found += collector.read(_C.chip_name(), False, 0).findings
        collector.finish()


def make_pytorch(package, version):
    """A PyTorch with only what Foothill's build reads."""
    for name, text in {
        "__init__.py": "",
        "version.py": f"__version__ = '{version}'",
        "lib/libc10.so": "",
        "include/torch/headeronly/version.h": f'#define TORCH_VERSION \\\n  "{version}"',
    }.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(text)
