"""`torch_npu.profiler.dynamic_profile`: a running job is profiled when its settings file changes.

Bad settings are warnings and never errors, so that a slip in the file cannot end the job.
"""

import atexit
import contextlib
import json
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch.distributed as dist

from foothill.profiler.options import AiCMetrics, ProfilerActivity, _ExperimentalConfig, schedule
from foothill.profiler.results import tensorboard_trace_handler
from foothill.profiler.session import profile

_AT_ONCE = -1  # As start_step.
_SWITCHES = "record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules"
_DEFAULTS: dict[str, Any] = {
    "activities": ["CPU", "NPU"],
    "prof_dir": "./",
    "analyse": False,
    "async_mode": False,
    **dict.fromkeys(_SWITCHES, False),
    "active": 1,
    "warmup": 0,
    "start_step": 0,
    "is_rank": False,
    "rank_list": [],
    "experimental_config": {},
}


class _Job:
    def __init__(self) -> None:
        self.file: Path | None = None
        self.modified = 0
        self.step = 0
        self.waiting: dict[str, Any] | None = None  # Settings whose first step is to come.
        self.profiler: profile | None = None
        self.steps_left = 0

    def watch(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        file = folder / "profiler_config.json"
        with contextlib.suppress(FileExistsError), file.open("x") as new:
            json.dump(_DEFAULTS, new, indent=4)
        self.file, self.modified = file, file.stat().st_mtime_ns

    def advance(self) -> None:
        self.step += 1
        if self.profiler is not None:
            self.profiler.step()
            self.steps_left -= 1
            if self.steps_left == 0:
                self.stop()
            return
        if self.file is not None and (modified := self.file.stat().st_mtime_ns) != self.modified:
            self.modified = modified
            self.waiting = None
            self.waiting = _read(self.file)
        if self.waiting is not None and self.waiting["start_step"] <= self.step:
            settings, self.waiting = self.waiting, None
            if settings["start_step"] not in (_AT_ONCE, self.step):
                raise ValueError(f"start_step {settings['start_step']} is before step {self.step}")
            self.start(settings)

    def start(self, settings: dict[str, Any]) -> None:
        if self.profiler is not None:
            raise ValueError("a profile is under way")
        rank = dist.get_rank() if dist.is_initialized() else int(os.environ.get("RANK", "0"))
        if settings["is_rank"] and rank not in settings["rank_list"]:
            return
        counters = dict(settings["experimental_config"])
        if name := counters.get("aic_metrics"):
            counters["aic_metrics"] = getattr(AiCMetrics, name, name)
        profiler = profile(
            activities=[ProfilerActivity[name.upper()] for name in settings["activities"]],
            schedule=schedule(0, settings["active"], settings["warmup"], repeat=1),
            on_trace_ready=tensorboard_trace_handler(
                settings["prof_dir"], analyse_flag=settings["analyse"]
            ),
            experimental_config=_ExperimentalConfig(**counters),
            **{name: settings[name] for name in _SWITCHES},
        )
        for key, value in settings.get("metadata", {}).items():
            profiler.add_metadata_json(key, json.dumps(value))
        profiler.start()
        self.profiler, self.steps_left = profiler, settings["active"] + settings["warmup"]
        atexit.register(self.stop)

    def stop(self) -> None:
        atexit.unregister(self.stop)
        profiler, self.profiler = self.profiler, None
        if profiler is not None:
            profiler.stop()


_job = _Job()


def _read(file: Path) -> dict[str, Any]:
    settings: dict[str, Any] = _DEFAULTS | json.loads(file.read_text())
    if not isinstance(settings["start_step"], int):
        raise ValueError(f"start_step must be an integer, but got {settings['start_step']!r}")
    return settings


@contextlib.contextmanager
def _warning_of_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warnings.warn(f"dynamic_profile: {error!r}", stacklevel=4)


def init(path: str) -> None:
    """Watches `profiler_config.json` in this folder, which gets the defaults if it is new."""
    with _warning_of_errors():
        _job.watch(Path(path).absolute())


def step() -> None:
    with _warning_of_errors():
        _job.advance()


def start(config_path: str | None = None) -> None:
    """Profiles from now on, with the settings of this file or of the watched one."""
    with _warning_of_errors():
        file = Path(config_path) if config_path else _job.file
        if file is None:
            raise ValueError("start needs config_path, or a call of init before it")
        _job.start(_read(file))


def set_state(state_step: dict[str, int]) -> None:
    """A resumed job says which step it is at, as {"cur_step": n}."""
    with _warning_of_errors():
        number = state_step.get("cur_step", 0)
        if not isinstance(number, int) or number < 0:
            raise ValueError(f"cur_step must be an integer of at least 0, but got {number!r}")
        _job.step = number
