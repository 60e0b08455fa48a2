"""Lets `torch.compile` use its CPU code generator for npu tensors, whose memory is the host's.

Importing the compiler takes seconds, so each registration waits until PyTorch imports the module
that holds its registry.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch


def register_interface() -> None:
    from torch._dynamo.device_interface import CpuInterface, register_interface_for_device

    class NpuInterface(CpuInterface):
        device: Any = torch.get_device_module("npu").device
        is_bf16_supported: Any = staticmethod(torch.get_device_module("npu").is_bf16_supported)

    register_interface_for_device("npu", NpuInterface)


def register_code_generator() -> None:
    from torch._inductor.codegen import common, cpp, cpu_device_op_overrides, wrapper
    from torch._inductor.virtualized import V

    class Wrapper(wrapper.PythonWrapperCodegen):
        @staticmethod
        def create(is_subgraph: bool, *args: Any, **kwargs: Any) -> wrapper.PythonWrapperCodegen:
            return SubgraphWrapper(*args, **kwargs) if is_subgraph else Wrapper()

        def _generate_kernel_call_helper(self, *args: Any, **kwargs: Any) -> Any:
            kwargs["device"] = torch.device("cpu")
            return super()._generate_kernel_call_helper(*args, **kwargs)

    class SubgraphWrapper(Wrapper, wrapper.SubgraphPythonWrapperCodegen):
        pass

    common.register_backend_for_device("npu", cpp.CppScheduling, Wrapper)
    common.register_device_op_overrides("npu", cpu_device_op_overrides.CpuDeviceOpOverrides())
    # For any device that it does not know, Inductor assumes a GPU's arithmetic on symbolic sizes.
    stock_backend = common.get_current_backend  # type: ignore[attr-defined]

    def current_backend() -> str:
        on_npu = V.graph.get_current_device_or_throw().type == "npu"
        return "cpp" if on_npu else stock_backend()

    common.get_current_backend = current_backend  # type: ignore[attr-defined,assignment]
    _skip_gpu_passes()


def _skip_gpu_passes() -> None:
    """Graphs without an npu tensor compile as they would without Foothill."""
    from torch._inductor import config
    from torch._inductor.graph import GraphLowering

    stock_choice = GraphLowering.decide_layout_opt

    # It moves convolutions to channels-last, which the card does not have.
    def decide_layout_opt(gm: torch.fx.GraphModule, *, is_inference: bool) -> bool:
        return not _uses_npu(gm) and stock_choice(gm, is_inference=is_inference)

    GraphLowering.decide_layout_opt = staticmethod(decide_layout_opt)  # type: ignore[method-assign]

    # These take every device but the CPU for a GPU, and crash the C++ scheduler.
    passes = ("loop_reindexing_after_fusion", "loop_ordering_after_fusion")
    switched_off = {name: False for name in passes if hasattr(config, name)}

    def without_them(step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(step)
        def call(graph: GraphLowering, *args: Any) -> Any:
            with config.patch(switched_off if _uses_npu(graph.orig_gm) else {}):
                return step(graph, *args)

        return call

    for name in ("run", "codegen"):
        setattr(GraphLowering, name, without_them(getattr(GraphLowering, name)))


def _uses_npu(gm: torch.fx.GraphModule) -> bool:
    values = (node.meta.get("val") for node in gm.graph.nodes)
    return any(isinstance(x, torch.Tensor) and x.device.type == "npu" for x in values)
