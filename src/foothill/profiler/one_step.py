"""`torch_npu.utils.profiler`, which records one step of a job and then ends it."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from foothill.errors import ErrCode, prof_error
from foothill.profiler.options import _ExperimentalConfig
from foothill.profiler.results import tensorboard_trace_handler
from foothill.profiler.session import profile

Instance = TypeVar("Instance")


def Singleton(cls: Callable[..., Instance]) -> Callable[..., Instance]:
    made: list[Instance] = []

    def first_instance(*args: Any, **kwargs: Any) -> Instance:
        if not made:
            made.append(cls(*args, **kwargs))
        return made[0]

    return first_instance


class _Profile:
    """Each step lies between `start` and `end`. Any other `profile_type` switches it off."""

    def __init__(
        self,
        start_step: int = 10,
        save_path: str = "./npu_profiling",
        profile_type: str | None = None,
        use_npu: bool = True,
        record_shape: bool = True,
        experimental_config: _ExperimentalConfig | None = None,
        **options: Any,
    ) -> None:
        trace = Path(save_path, f"torch_prof_{time.strftime('%Y%m%d%H%M%S')}.json")
        writers: dict[str | None, Callable[[profile], None]] = {
            "ASCEND_PROFILER": tensorboard_trace_handler(save_path),
            "TORCH": lambda done: done.export_chrome_trace(trace),
        }
        self.enable = profile_type in writers
        self.start_step, self.step_count, self._in_step = start_step, 0, False
        if self.enable:
            self._profiler = profile(
                on_trace_ready=writers[profile_type],
                experimental_config=experimental_config,
                record_shapes=options.pop("record_shapes", record_shape),
                **options,
            )

    def start(self) -> None:
        self._turn(in_step=True)
        self.step_count += self.enable
        if self.enable and self.step_count == self.start_step:
            self._profiler.start()

    def end(self) -> None:
        self._turn(in_step=False)
        if self.enable and self.step_count == self.start_step:
            self._profiler.stop()
            sys.exit()

    def _turn(self, in_step: bool) -> None:
        if in_step == self._in_step:
            raise RuntimeError("start and end must take turns" + prof_error(ErrCode.INTERNAL))
        self._in_step = in_step


Profile = Singleton(_Profile)
