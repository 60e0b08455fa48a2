"""Tries Foothill's rules and samples on this machine's npu, and prints what each did.

    python conformance.py > card.txt    # On a card. It needs only PyTorch and torch_npu.
    foothill conformance card.txt       # Anywhere. It shows where the card and Foothill disagree.

It uses small tensors on one device, and writes no file. The output holds the chip's name, the
versions of PyTorch and torch_npu, and errors' messages. Many probes are meant to fail.
"""

import ast
import datetime
import json
import multiprocessing
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.distributed as dist
import torch_npu
from torch.utils._pytree import tree_leaves, tree_map_only

Probe = dict[str, Any]

MARK = "foothill-conformance-1 "  # Starts each line of the output. Others are the card's noise.
PATIENCE_SECONDS = 600  # An aclop kernel is compiled at its first call.
PROBES: list[Probe] = json.loads("[]")

# The makers of arguments. They draw on the CPU, so every machine gets the same numbers.
random = torch.Generator()


def f(*sizes: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(sizes, generator=random).to(dtype)


def h(*sizes: int) -> torch.Tensor:
    return f(*sizes, dtype=torch.float16)


def positive(*sizes: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return (torch.rand(sizes, generator=random) + 0.5).to(dtype)


def integers(low: int, high: int, *sizes: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return torch.randint(low, high, sizes, generator=random, dtype=dtype)


def codes(*sizes: int, dtype: torch.dtype = torch.int8) -> torch.Tensor:
    return integers(0 if dtype == torch.uint8 else -8, 8, *sizes, dtype=dtype)


def mask(*sizes: int) -> torch.Tensor:
    return integers(0, 4, *sizes) == 0


def tensor(values: Any, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return torch.tensor(values, dtype=dtype)


def permutation(count: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
    return torch.randperm(count, generator=random).to(dtype)


def packed_scales(count: int) -> torch.Tensor:
    return positive(count).view(torch.int32).long() & -0x2000


MAKERS: list[Callable[..., torch.Tensor]] = [
    *(f, h, positive, integers, codes, mask, tensor, permutation, packed_scales)
]


def captured(work: Callable[[], object]) -> Any:
    torch_npu.npu.set_compile_mode(jit_compile=False)  # No aclop kernel can be captured.
    graph = torch_npu.npu.NPUGraph()
    with torch_npu.npu.graph(graph):
        work()
    return graph


def names(device: str) -> dict[str, Any]:
    """What a probe's code may use. It starts the makers' numbers afresh."""

    def on_device(make: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        return lambda *args, **kwargs: make(*args, **kwargs).to(device)

    random.manual_seed(0)
    dtypes = {str(it)[6:]: it for it in vars(torch).values() if isinstance(it, torch.dtype)}
    del dtypes["bool"]
    modules = {"F": torch.nn.functional, "aten": torch.ops.aten, "dist": dist}
    makers = {make.__name__: on_device(make) for make in MAKERS}
    return {
        "torch": torch,
        "torch_npu": torch_npu,
        "ALL": [True] * 3,
        "captured": captured,
        **dtypes,
        **modules,
        **makers,
    }


def run_code(code: str) -> Any:
    """Gives the value of its last line."""
    module, scope = ast.parse(code), names("npu")
    last = module.body[-1]
    if isinstance(last, ast.Expr):
        module.body[-1] = ast.Assign([ast.Name("_value", ast.Store())], last.value)
    exec(compile(ast.fix_missing_locations(module), "<probe>", "exec"), scope)
    return scope.get("_value")


def read_arguments(call: str, group: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    code = f"(lambda *args, **kwargs: (args, kwargs))({call})"
    args, kwargs = eval(code, names("cpu") | {"GROUP": group})
    return args, kwargs


def beyond(limit: Probe, value: Any) -> Any:
    """The value, changed so that it breaks the limit. None if that is impossible."""
    most, least = limit["max"], limit["min"] or limit["multiple_of"]
    number = least - 1 if most is None else most + 1
    if limit["on"] == "value":
        if isinstance(most, bool):
            return not most
        return number if value is None else type(value)(number)
    if not torch.is_tensor(value):
        return None
    if limit["on"] == "dtype":
        others = {"float32", "float16", "bfloat16", "float64"} - set(limit["dtypes"])
        return value.to(getattr(torch, min(others)))
    if limit["on"] == "rank":
        return value.flatten()[:1].reshape([1] * number)
    sizes = list(value.shape)
    sizes[limit["dims"][0]] = number
    return value.new_zeros(sizes)


def run_sample(probe: Probe) -> Any:
    namespace, _, name = probe["operator"].rpartition("::")
    name, _, overload = name.partition(".")
    packet = getattr(getattr(torch.ops, namespace or "npu"), name)
    operator = getattr(packet, overload or "default")
    group = ""
    if probe["needs"] == "group":
        backend: Any = dist.distributed_c10d._get_default_group()._get_backend(torch.device("npu"))
        group = backend.get_hccl_comm_name(0)
    args, kwargs = read_arguments(probe["code"], group)
    parameters = operator._schema.arguments
    arguments = {each.name: value for each, value in zip(parameters, args, strict=False)} | kwargs
    if limit := probe["limit"]:
        usual = next(each.default_value for each in parameters if each.name == limit["argument"])
        arguments[limit["argument"]] = beyond(limit, arguments.get(limit["argument"], usual))
    return operator._op(**tree_map_only(torch.Tensor, lambda each: each.to("npu"), arguments))


def describe(result: torch.Tensor) -> str:
    strided = "" if result.is_contiguous() else f" with strides {list(result.stride())}"
    return f"{str(result.dtype)[6:]} {list(result.shape)}{strided}"


def attempt(probe: Probe) -> Probe:
    try:
        value = run_sample(probe) if probe["operator"] else run_code(probe["code"])
        torch_npu.npu.synchronize()  # A card's errors can be late.
        results = [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]
        outcome: Probe = {"results": [describe(result) for result in results]}
        if probe["values"] and results and results[0].is_floating_point():
            outcome["norm"] = results[0].detach().cpu().double().norm().item()
        return outcome
    except Exception as error:
        code = re.search(r"ERR\d{5}", str(error))
        message = " ".join(str(error).partition("\n[ERROR]")[0].split())[:400]
        return {"error": type(error).__name__, "code": code[0] if code else "", "message": message}


def serve(first: int, parent: Connection) -> None:
    """Runs probes until one may have changed the process, or broken the device."""
    warnings.simplefilter("ignore")
    is_alone = PROBES[first]["needs"] == "process"
    usual_jit = None if is_alone else not torch_npu.npu.is_jit_compile_false()
    for index, probe in enumerate(PROBES[first:], first):
        if probe["needs"] == "process" and index != first:
            return
        if probe["generation"] or usual_jit is not None:
            jit = probe["generation"] == "aclop" if probe["generation"] else usual_jit
            torch_npu.npu.set_compile_mode(jit_compile=jit)
        if probe["needs"] == "group" and not dist.is_initialized():
            torch_npu.npu.set_device(0)
            timeout = datetime.timedelta(seconds=60)
            store = torch._C._distributed_c10d.HashStore()
            dist.init_process_group("hccl", store=store, rank=0, world_size=1, timeout=timeout)
        parent.send(outcome := attempt(probe))
        if probe["needs"] == "process" or ("error" in outcome and not is_healthy(probe)):
            return


def is_healthy(probe: Probe) -> bool:
    check = {"operator": "", "code": "f(1).add(1).cpu()", "values": False}
    return probe["needs"] != "group" and "error" not in attempt(check)


def from_child(target: Callable[..., None], *args: Any) -> Iterator[Probe]:
    """What a forked process sends. This one never touches the device, so it can go on forking."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=target, args=(*args, sender))
    child.start()
    sender.close()
    try:
        while receiver.poll(PATIENCE_SECONDS):
            yield receiver.recv()
    except EOFError:
        child.join(30)
    finally:
        child.kill()
        child.join()


def introduce(parent: Connection) -> None:
    versions = {"torch": str(torch.__version__), "torch_npu": str(torch_npu.__version__)}
    parent.send({"chip": torch_npu.npu.get_device_name(0), "probes": len(PROBES), **versions})


def main() -> None:
    def show(line: Probe) -> None:
        print(f"\n{MARK}{json.dumps(line)}", flush=True)

    machine = list(from_child(introduce))
    if not machine:
        sys.exit("No npu device could be opened.")
    show(machine[0])
    done = 0
    while done < len(PROBES):
        # A probe that ends its process is tried again first in the next, and only then blamed.
        crash = {"error": "a crash or a hang", "code": "", "message": ""}
        for outcome in list(from_child(serve, done)) or [crash]:
            show({"id": PROBES[done]["id"], **outcome})
            done += 1


if __name__ == "__main__":
    main()
