"""A name that only a card can serve exists, and calling it is a gap."""

import importlib
import inspect
import pickle
import sys
from unittest import mock

import pytest
import torch
import torch_npu
from support import in_fork

from foothill import _gaps
from foothill.report.model import Kind


def gaps(run):
    return [it.operator for it in run.findings if it.kind is Kind.GAP]


def test_each_listed_name_exists_and_is_a_gap_when_called():
    def check():
        for path, names in _gaps.listed().items():
            module = importlib.import_module(path)
            for name in names:
                if name.endswith(".*"):
                    name = name.removesuffix(".*")
                    function = importlib.import_module(f"{path}.{name}.inner").function
                else:
                    function = getattr(module, name)
                with pytest.raises(NotImplementedError, match=f"does not implement {path}.{name}"):
                    function(1, key=2)

    in_fork(check)  # Importing torch_npu.testing changes PyTorch's test helpers.


def test_only_the_call_is_reported(so_far):
    from torch.npu.memory import NPUPluggableAllocator

    class Own(NPUPluggableAllocator):
        pass

    assert not isinstance(1, NPUPluggableAllocator | None)
    assert gaps(so_far()) == []
    with pytest.raises(NotImplementedError):
        Own("library.so", "allocate", "free")
    assert gaps(so_far()) == ["torch_npu.npu.memory.NPUPluggableAllocator"]


def test_a_plugin_may_patch_the_insides_of_a_compiler(so_far):
    import npugraph_ex
    from npugraph_ex.core._concrete_graph import _is_symlist  # noqa: F401
    from npugraph_ex.npu_fx_compiler import _NpuFxCompiler

    importlib.reload(sys.modules["npugraph_ex.npu_fx_compiler"])
    with mock.patch.object(npugraph_ex.npu_fx_compiler._NpuFxCompiler, "_get_compiled_gm", len):
        assert _NpuFxCompiler._get_compiled_gm is len
    assert gaps(so_far()) == []


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("torch.npu.nvtx", AttributeError),
        ("torch_npu.npurt", AttributeError),
        ("torch.npu.NPUPluggableAllocator.anything", AttributeError),
        ("from torch_npu.utils import nothing", ImportError),
        ("import torch_npu.nothing", ModuleNotFoundError),
        ("import ge", ModuleNotFoundError),
    ],
)
def test_what_a_card_lacks_too_is_a_plain_error(so_far, code, error):
    with pytest.raises(error) as caught:
        exec(code)
    assert caught.type is error and "Foothill" not in str(caught.value)
    assert gaps(so_far()) == []


def test_scanning_modules_is_no_gap(so_far):
    for module in torch_npu, torch.npu, importlib.import_module("torchair.ge"):
        assert [name for name, _ in inspect.getmembers(module)] == dir(module)
    # Pickle asks every module, and those of other libraries may import something to answer.
    packages = "torch_npu", "torch.npu", "torchair", "foothill"
    ours = {name: it for name, it in sys.modules.items() if name.startswith(packages)}
    with mock.patch.object(sys, "modules", ours):
        assert pickle.whichmodule(object(), "npurt") == "__main__"
    assert gaps(so_far()) == []
