"""The profiler and the compilers."""

import logging
import sys
from typing import Any

import torch
import torch.utils._triton

from foothill._imports import after_import
from foothill.profiler import options, results, session
from foothill.transfer.arguments import redirect


class profile(session.profile):
    def __init__(self, *, experimental_config: Any = None, **arguments: Any) -> None:
        if not isinstance(experimental_config, options._ExperimentalConfig | None):
            logging.getLogger("torch_npu").warning(
                "transfer_to_npu: experimental_config is not torch_npu's, so it is dropped."
            )
            experimental_config = None
        super().__init__(experimental_config=experimental_config, **arguments)


def patch() -> None:
    vars(torch.profiler).update(
        profile=profile,
        schedule=options.schedule,
        tensorboard_trace_handler=results.tensorboard_trace_handler,
    )
    activity: Any = torch.profiler.ProfilerActivity
    activity.CUDA = options.ProfilerActivity.NPU
    vars(torch.jit).update(script=_unchanged, script_method=_unchanged)
    vars(torch.utils._triton)["has_triton"] = lambda: False
    after_import("torch._inductor.utils", _name_the_gpu)
    after_import(
        "torch.utils.cpp_extension",
        lambda: redirect(sys.modules["torch.utils.cpp_extension"], "include_paths"),
    )


def _unchanged(obj: Any, *args: Any, **kwargs: Any) -> Any:
    return obj


def _name_the_gpu() -> None:
    vars(sys.modules["torch._inductor.utils"])["get_gpu_type"] = lambda: "npu"
