"""Lets Inductor use its CPU code generator for npu tensors, whose memory is the host's."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from foothill import _C
from foothill.compile import graphs


def register_interface() -> None:
    from torch._dynamo.device_interface import CpuInterface, register_interface_for_device

    class NpuInterface(CpuInterface):
        device: Any = torch.get_device_module("npu").device
        is_bf16_supported: Any = staticmethod(torch.get_device_module("npu").is_bf16_supported)

    register_interface_for_device("npu", NpuInterface)


def register_random_operators() -> None:
    from torch._functorch.compile_utils import rand_ops

    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = qualified.partition("::")
        if namespace in ("npu", "atb", "foothill"):
            name, _, overload = rest.partition(".")
            packet = getattr(getattr(torch.ops, namespace), name)
            if torch.Tag.nondeterministic_seeded in getattr(packet, overload or "default").tags:
                rand_ops.append(packet)


def register_code_generator() -> None:
    from torch._inductor.codegen import common, cpp, cpu_device_op_overrides, wrapper
    from torch._inductor.virtualized import V

    class Wrapper(wrapper.PythonWrapperCodegen):
        @staticmethod
        def create(is_subgraph: bool, *args: Any, **kwargs: Any) -> wrapper.PythonWrapperCodegen:
            return SubgraphWrapper(*args, **kwargs) if is_subgraph else Wrapper()

        def _generate_kernel_call_helper(self, *call: Any, **options: Any) -> None:
            name, args = call
            if (options["device"] or V.graph.get_current_device_or_throw()).type == "npu":
                self.add_import_once("from foothill._C import launch_generated")
                args = [name, repr(name), repr(_accesses(options["arg_types"])), *args]
                name = "launch_generated"
            self.writeline(self.wrap_kernel_call(name, args))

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


def _accesses(cpp_types: list[str]) -> str:
    """For launch_generated. A kernel may read back whatever it can write."""
    return "".join("r" if name.startswith("const ") else "w" for name in cpp_types)


def _skip_gpu_passes() -> None:
    """Graphs without an npu tensor compile as they would without Foothill."""
    from torch._inductor import config
    from torch._inductor.graph import GraphLowering

    stock_choice = GraphLowering.decide_layout_opt

    # It moves convolutions to channels-last, which the card does not have.
    def decide_layout_opt(gm: torch.fx.GraphModule, *, is_inference: bool) -> bool:
        return not graphs.uses_npu(gm) and stock_choice(gm, is_inference=is_inference)

    GraphLowering.decide_layout_opt = staticmethod(decide_layout_opt)  # type: ignore[method-assign]

    # These take every device but the CPU for a GPU, and crash the C++ scheduler.
    passes = ("loop_reindexing_after_fusion", "loop_ordering_after_fusion")
    switched_off = {name: False for name in passes if hasattr(config, name)}

    def without_them(step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(step)
        def call(graph: GraphLowering, *args: Any) -> Any:
            with config.patch(switched_off if graphs.uses_npu(graph.orig_gm) else {}):
                return step(graph, *args)

        return call

    for name in ("run", "codegen"):
        setattr(GraphLowering, name, without_them(getattr(GraphLowering, name)))


def must_stay_eager(graph: torch.fx.GraphModule) -> bool:
    # A fused kernel would saturate none of its steps, and set no overflow flag.
    needs_triton = any(graphs.calls(graph, word) for word in ("flex_attention", "triton_kernel"))
    return (_C.saturates() or needs_triton) and graphs.uses_npu(graph)


def unless_it_must_stay_eager(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def compile_fx(model_: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(model_, torch.fx.GraphModule) and must_stay_eager(model_):
            return model_.forward
        return stock(model_, *args, **kwargs)

    return compile_fx


def keyed_by_machine(stock: Callable[..., None]) -> Callable[..., None]:
    """Inductor's and AOTAutograd's caches both hash every attribute of this object."""

    @functools.wraps(stock)
    def initialize(
        details: Any, gm: torch.fx.GraphModule | None, *args: Any, **kwargs: Any
    ) -> None:
        stock(details, gm, *args, **kwargs)
        if gm is not None and graphs.uses_npu(gm):
            # The first answer about GELU stands, so only a graph that has one may ask.
            exact_gelu = graphs.calls(gm, "gelu") and _C.gelu_is_exact()
            details.foothill = _build(), _C.chip_name(), _C.jit_compile(), exact_gelu

    return initialize


@functools.cache
def _build() -> str:
    """Cached code calls private operators and bindings, which any rebuild may change."""
    files = [
        *sorted(Path(_C.__file__).parent.glob("libfoothill.*")),
        Path(_C.__file__),
        Path(__file__),
    ]
    return str([(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)])


def without_ascends_choice(apply_options: Callable[..., None]) -> Callable[..., None]:
    """`npu_backend` chooses among code generators for the card."""

    @functools.wraps(apply_options)
    def apply(wrapper: Any, options: dict[str, Any] | None) -> None:
        options = dict(options or {})
        choices = "default", "mlir", "dvm", "ascendc"
        if (choice := options.pop("npu_backend", "default")) not in choices:
            raise ValueError(f"npu_backend must be one of {choices}, but got {choice!r}")
        apply_options(wrapper, options)

    return apply
