"""The profiler and TorchScript."""

import logging
from typing import Any

import torch

from foothill.profiler import options, results, session


class profile(session.profile):
    def __init__(self, *, experimental_config: Any = None, **arguments: Any) -> None:
        if not isinstance(experimental_config, options._ExperimentalConfig | None):
            logging.getLogger("torch_npu").warning(
                "transfer_to_npu: experimental_config is not torch_npu's, so it is dropped."
            )
            experimental_config = None
        super().__init__(experimental_config=experimental_config, **arguments)


def replace_profiler() -> None:
    vars(torch.profiler).update(
        profile=profile,
        schedule=options.schedule,
        tensorboard_trace_handler=results.tensorboard_trace_handler,
    )
    activity: Any = torch.profiler.ProfilerActivity
    activity.CUDA = options.ProfilerActivity.NPU


def unchanged(obj: Any, *args: Any, **kwargs: Any) -> Any:
    return obj
