"""The backends of torchair and npugraph_ex. They fuse the traced calls, and run or replay them.

The card's compiler for torchair's default mode is closed, and promises eager mode's results.
"""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch.fx import GraphModule
from torch.utils._pytree import tree_flatten, tree_unflatten

from foothill.compile import fusion, graphs
from foothill.compile.ascend import steps
from foothill.compile.ascend.options import (
    Config,
    NpugraphExConfig,
    TorchairConfig,
    apply_keywords,
    as_npugraph_ex,
)
from foothill.compile.ascend.replayer import Replayer
from foothill.errors import ErrCode, not_implemented, pta_error

Function = Callable[..., Any]
Decompositions = Mapping[Any, Function]


def register() -> None:
    from torch._dynamo.backends.registry import register_backend

    register_backend(get_torchair_backend(), "npu")
    register_backend(get_npugraph_ex_backend(), "npugraph_ex")
    register_backend(steps.Backend(), "npugraphs")


def get_torchair_backend(
    *, compiler_config: Config | None = None, custom_decompositions: Decompositions | None = None
) -> Function:
    config = _checked(compiler_config, TorchairConfig)
    if config.mode == "reduce-overhead":
        message = "torchair's mode 'reduce-overhead' is deprecated: use the backend 'npugraph_ex'"
        warnings.warn(message, DeprecationWarning, stacklevel=2)
    return functools.partial(_compile, compiler_config=config, decompositions=custom_decompositions)


def get_npugraph_ex_backend(
    *, compiler_config: Config | None = None, custom_decompositions: Decompositions | None = None
) -> Function:
    config = _checked(compiler_config, NpugraphExConfig)
    return functools.partial(_compile, compiler_config=config, decompositions=custom_decompositions)


def get_torchair_compiler(compiler_config: Config | None = None) -> Function:
    return get_torchair_backend(compiler_config=compiler_config)


def get_npugraph_ex_compiler(compiler_config: Config | None = None) -> Function:
    return get_npugraph_ex_backend(compiler_config=compiler_config)


def compile_fx(
    gm: GraphModule, example_inputs: Sequence[Any] | None = None, options: Any = None
) -> Function:
    """npugraph_ex for one graph, as the last step of a program's own backend."""
    compiled: Function = get_npugraph_ex_backend()(gm, example_inputs or (), options=options)
    return compiled


def cache_compile(
    func: Function,
    *,
    config: Config | None = None,
    dynamic: bool = True,
    backend: Function | None = None,
    custom_decompositions: Decompositions | None = None,
    **where_to_cache: Any,
) -> Function:
    """The cache only spares a card its compiler's time, so nothing is stored."""
    if not hasattr(func, "__self__"):
        raise ValueError(f"cache_compile: only a method can be cached, but got {func!r}")
    backend = backend or get_torchair_backend(
        compiler_config=config, custom_decompositions=custom_decompositions
    )
    return torch.compile(func, backend=backend, dynamic=dynamic, fullgraph=True)


def cache_compile_for_npugraph_ex(
    func: Function, *, config: Config | None = None, options: Any = None, **others: Any
) -> Function:
    own = as_npugraph_ex(_checked(config, NpugraphExConfig))
    apply_keywords(own, {"options": options})
    return cache_compile(func, config=own, **others)


def _checked(config: Any, default: type[Config]) -> Config:
    if config is not None and not isinstance(config, Config):
        raise TypeError(f"compiler_config must be a CompilerConfig, but got {config!r}")
    return default() if config is None else config


def _compile(
    gm: GraphModule,
    example_inputs: Sequence[Any],
    *,
    compiler_config: Config,
    decompositions: Decompositions | None,
    **keywords: Any,
) -> Function:
    options = as_npugraph_ex(compiler_config)
    apply_keywords(options, keywords)
    if isinstance(compiler_config, TorchairConfig) and compiler_config.export.export_mode:
        not_implemented("torchair's export_mode, whose format is closed")
    on_npu = graphs.uses_npu(gm)
    passes = options.post_grad_custom_pre_pass.value, options.post_grad_custom_post_pass.value
    if decompositions or any(passes):
        run = _through_aten(gm, example_inputs, compiler_config, decompositions, passes)
    else:
        run = fusion.fuse(gm)
    if on_npu and compiler_config.mode != "max-autotune" and not options.force_eager:
        run = _without_backward(Replayer(run, options))
    return graphs.Launches(run)


def _through_aten(
    gm: GraphModule,
    example_inputs: Sequence[Any],
    config: Config,
    decompositions: Decompositions | None,
    passes: Sequence[Function | None],
) -> Function:
    """The program's passes and decompositions expect ATen's operators."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch._aot_autograd.utils import make_boxed_func

    def compile_pass(aten: GraphModule, inputs: Sequence[Any]) -> Function:
        for change in filter(None, passes):
            change(aten, inputs, config)
        aten.recompile()
        return make_boxed_func(graphs.with_source_lines(aten).forward)

    backend = aot_autograd(fw_compiler=compile_pass, decompositions=dict(decompositions or {}))
    return backend(gm, example_inputs)


def _without_backward(replay: Function) -> Function:
    def run(*args: Any) -> Any:
        with torch.no_grad():
            results = replay(*args)
        if not torch.is_grad_enabled():
            return results
        leaves = [x for x in args if isinstance(x, torch.Tensor) and x.requires_grad]
        if not leaves:
            return results
        flat, structure = tree_flatten(results)
        return tree_unflatten(_NoBackward.apply(flat, *leaves), structure)

    return run


class _NoBackward(torch.autograd.Function):
    """So that training fails, where it would otherwise go on without these gradients."""

    @staticmethod
    def forward(context: Any, results: list[Any], *leaves: torch.Tensor) -> tuple[Any, ...]:
        return tuple(results)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> NoReturn:
        raise RuntimeError(
            "npugraph_ex has no backward: train with the backend 'npugraphs'"
            + pta_error(ErrCode.NOT_SUPPORT)
        )
