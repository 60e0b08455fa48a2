"""Prints, as JSON, how the lists of patches differ from what they do. Run it with Foothill off."""

import fnmatch
import importlib
import json
import sys
import warnings
from types import ModuleType

import torch

import foothill

SLOW_MODULES = """
    torch._dynamo.convert_frame torch._inductor.compile_fx torch.export.exported_program
    torch._dynamo.device_interface torch._inductor.graph torch._inductor.codegen.cpp
    torch._inductor.codegen.cpu_device_op_overrides torch.distributed.fsdp
    torch.distributed.pipelining torch.distributed.tensor._random torch.utils.cpp_extension
    torch.distributed.fsdp.sharded_grad_scaler torch.utils._device torch.utils._triton
    torch.distributed.nn.functional torch.nn.attention.flex_attention
"""
WATCHED = {"torch", "sys", "os", "builtins", "atexit", "signal", "multiprocessing", "threading"}
# Importing anything changes these.
IMPORT_STATE = {"modules", "path", "meta_path", "path_importer_cache", "__warningregistry__"}


def snapshot():
    """Each attribute of the watched modules and their classes, with what a registry holds."""
    owners = {}
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and is_watched(vars(module).get("__name__", "")):
            owners[id(module)] = name, module
            for value in list(vars(module).values()):
                if issubclass(type(value), type) and is_watched(value.__module__):
                    owners[id(value)] = f"{value.__module__}:{value.__qualname__}", value
    return {
        key: (
            label,
            {
                name: (value, contents(value))
                for name, value in list(vars(owner).items())
                if name not in IMPORT_STATE and not is_submodule(value, f"{label}.{name}")
            },
        )
        for key, (label, owner) in owners.items()
    }


def contents(value):
    if type(value).__name__ == "OpDispatcher":
        value = value.sharding_propagator.op_strategy_funcs
    if type(value) not in (dict, list, set):
        return None
    return sorted(map(id, value.values() if type(value) is dict else value))


def is_watched(module_name):
    return str(module_name).partition(".")[0] in WATCHED


def is_submodule(value, name):
    return type(value) is ModuleType and value.__name__ == name


def audit(act, list_name):
    before = snapshot()
    act()
    after = snapshot()
    absent = object(), None
    changed = {}
    for owner, (label, old) in before.items():
        new = after.get(owner, (label, old))[1]
        for name in old.keys() | new.keys():
            (was, held), (now, holds) = old.get(name, absent), new.get(name, absent)
            if was is not now or held != holds:
                changed[owner, name] = f"{label} {name}", now

    from foothill.patches.patch import locate

    listed, idle = set(), []
    for patch in importlib.import_module(f"foothill.patches.{list_name}").PATCHES:
        matches = set()
        for owner, pattern in map(locate, patch.targets if patch.is_needed() else ()):
            matches |= {k for k in changed if k[0] == id(owner) and fnmatch.fnmatch(k[1], pattern)}
        listed |= matches
        if patch.is_needed() and not matches:
            idle.append(patch.name)
    # A registry that grew shows under each name by which it was imported.
    registries = {id(changed[key][1]) for key in listed if contents(changed[key][1])}
    unlisted = [
        label
        for key, (label, value) in changed.items()
        if key not in listed and id(value) not in registries
    ]
    return {"unlisted": sorted(unlisted), "idle": idle}


warnings.simplefilter("ignore")
for slow in SLOW_MODULES.split():
    importlib.import_module(slow)
torch.jit._builtins._get_builtin_table()
results = {
    "device": audit(foothill.enable, "device"),
    "transfer": audit(
        lambda: importlib.import_module("torch_npu.contrib.transfer_to_npu"), "transfer"
    ),
}
print(json.dumps(results))
