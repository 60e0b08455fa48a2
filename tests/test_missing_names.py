"""Asking for a name of the real package that Foothill lacks is a gap. Nothing else is."""

import doctest
import importlib
import importlib.util
import inspect
import pickle
import sys
from types import ModuleType
from unittest import mock

import pytest
import torch
import torch_npu
from support import in_fork

from foothill import _missing_names
from foothill.report.model import Kind


def execute(code, module="program"):
    exec(compile("\n" + code, "program.py", "exec"), globals() | {"__name__": module})


def gaps(run):
    return [(it.operator, it.source.line, it.count) for it in run.findings if it.kind is Kind.GAP]


def test_no_listed_name_exists():
    def check():
        for module_name, names in _missing_names.listed().items():
            module = importlib.import_module(module_name)
            for name in names:
                stale = f"delete {name} from {module_name} in missing_names.txt"
                assert not hasattr(module, name), stale
                if hasattr(module, "__path__"):
                    assert importlib.util.find_spec(f"{module_name}.{name}") is None, stale

    in_fork(check)  # Importing torch_npu.testing changes PyTorch's test helpers.


@pytest.mark.parametrize(
    ("code", "error", "name"),
    [
        ("torch.npu.npurt()", AttributeError, "npu.npurt"),
        ("torch_npu.asd.asd", AttributeError, "asd"),
        ("from torch_npu import asd", ImportError, "asd"),
        ("from torch.npu import npurt", ImportError, "npu.npurt"),
        ("from torch_npu.asd import checksum", ModuleNotFoundError, "asd"),
        ("import torch_npu.asd.checksum", ModuleNotFoundError, "asd"),
        ("import torch.npu.amp.common", ModuleNotFoundError, "npu.amp.common"),
        ("importlib.import_module('torch_npu.utils.dlpack')", ModuleNotFoundError, "utils.dlpack"),
    ],
)
def test_the_error_keeps_its_type_and_is_one_gap(so_far, code, error, name):
    with pytest.raises(error, match="Foothill does not implement") as caught:
        execute(code)
    assert caught.type is error
    assert gaps(so_far()) == [(f"torch_npu.{name}", 2, 1)]


@pytest.mark.parametrize(
    "question",
    [
        "hasattr(torch.npu, 'npurt')",
        "getattr(torch_npu.npu, 'npurt', None)",
        "importlib.util.find_spec('torch_npu.npu.npurt')",
    ],
)
def test_a_question_is_answered_no_and_is_a_gap(so_far, question):
    execute(f"assert not {question}")
    assert gaps(so_far()) == [("torch_npu.npu.npurt", 2, 1)]


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("torch.npu.nvtx", AttributeError),
        ("torch_npu.npurt", AttributeError),
        ("from torch_npu.contrib import nothing", ImportError),
        ("import torch_npu.nothing", ModuleNotFoundError),
        ("import asd", ModuleNotFoundError),
    ],
)
def test_what_a_card_lacks_too_is_a_plain_error(so_far, code, error):
    with pytest.raises(error) as caught:
        execute(code)
    assert caught.type is error and "Foothill" not in str(caught.value)
    assert gaps(so_far()) == []


def test_a_probe_by_pytorch_is_no_gap_but_one_by_a_library_is(so_far):
    execute("hasattr(torch.npu, 'MemPool')", module="torch.distributed.fsdp")
    assert gaps(so_far()) == []
    execute("hasattr(torch.npu, 'MemPool')", module="torchtitan.tools")
    assert gaps(so_far()) == [("torch_npu.npu.MemPool", 2, 1)]


def test_a_question_in_compiled_code_is_a_gap(so_far):
    @torch.compile(backend="eager", fullgraph=True)
    def step(x):
        return x + (1 if hasattr(torch.npu, "npurt") else 2)

    assert step(torch.zeros(1, device="npu")).item() == 2
    assert {name for name, _, _ in gaps(so_far())} == {"torch_npu.npu.npurt"}


def test_scanning_and_patching_modules_is_no_gap(so_far, monkeypatch):
    for module in torch_npu, torch.npu, torch_npu.contrib.module:
        assert [name for name, _ in inspect.getmembers(module)] == dir(module)
        doctest.DocTestFinder().find(module)
    execute("from torch_npu.contrib.module import *; from torch.npu import *")
    # Pickle asks every module, and those of other libraries may import something to answer.
    packages = "torch_npu", "torch.npu", "foothill"
    ours = {name: it for name, it in sys.modules.items() if name.startswith(packages)}
    with mock.patch.object(sys, "modules", ours):
        assert pickle.whichmodule(object(), "npurt") == "__main__"
    with mock.patch("torch.npu.utilization", create=True, return_value=7):
        assert torch.npu.utilization() == 7
    monkeypatch.setattr(torch.npu, "ipc_collect", list, raising=False)
    assert torch.npu.ipc_collect() == []
    assert gaps(so_far()) == []


def test_a_program_may_bring_its_own_module(so_far, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu.asd", own := ModuleType("torch_npu.asd"))
    from torch_npu import asd

    assert asd is own
    assert gaps(so_far()) == []
