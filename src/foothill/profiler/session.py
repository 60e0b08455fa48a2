"""The profiler itself. It wraps PyTorch's, so that it has only the methods of the card's."""

import contextlib
import gzip
import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch.profiler import ProfilerAction
from torch.profiler import profiler as stock

from foothill._files import check_writable, write_whole
from foothill.errors import ErrCode, prof_error
from foothill.profiler.options import ProfilerActivity, _ExperimentalConfig

FileName: TypeAlias = str | os.PathLike[str]

# CUDA code that has been moved to the npu may still hold PyTorch's constants.
_ACTIVITIES = (
    *ProfilerActivity,
    torch.profiler.ProfilerActivity.CPU,
    torch.profiler.ProfilerActivity.CUDA,
    torch.profiler.ProfilerActivity.PrivateUse1,
)


class _Recorder(stock.profile):
    def prepare_trace(self) -> None:
        self.profiler = None  # Else PyTorch recommends an argument that the card's lacks.
        super().prepare_trace()


class profile:
    """Operators run on the calling thread, so the CPU's activity and the npu's are one record."""

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[["profile"], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: _ExperimentalConfig | None = None,
        execution_trace_observer: Any = None,
        custom_trace_id_callback: Callable[[], str] | None = None,
        use_cuda: bool | None = None,
    ) -> None:
        for activity in activities or ():
            if not any(type(activity) is type(a) and activity == a for a in _ACTIVITIES):
                raise ValueError(
                    f"activities must be ProfilerActivity.CPU or NPU, but got {activity!r}"
                    + prof_error(ErrCode.VALUE)
                )
        if not isinstance(experimental_config, _ExperimentalConfig | None):
            raise TypeError(
                "experimental_config must be a torch_npu.profiler._ExperimentalConfig, but got "
                f"{experimental_config!r}" + prof_error(ErrCode.TYPE)
            )
        if use_cuda is not None:
            warnings.warn("use_cuda has no effect on the npu.", stacklevel=2)
        self.experimental_config = experimental_config or _ExperimentalConfig()
        self._metadata: dict[str, Any] = {}
        self._recorder = _Recorder(
            activities=[torch.profiler.ProfilerActivity.CPU],
            schedule=schedule,
            on_trace_ready=None if on_trace_ready is None else lambda _: on_trace_ready(self),
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_flops=with_flops,
            with_modules=with_modules,
            experimental_config=torch._C._profiler._ExperimentalConfig(
                verbose=with_stack, profile_all_threads=True
            ),
            execution_trace_observer=execution_trace_observer,
            custom_trace_id_callback=custom_trace_id_callback,
        )

    def __enter__(self) -> "profile":
        self._recorder.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._recorder.__exit__(*exception)

    def start(self) -> None:
        self._recorder.start()

    def stop(self) -> None:
        self._recorder.stop()

    def step(self) -> None:
        self._recorder.step()

    @property
    def step_num(self) -> int:
        return self._recorder.step_num

    @property
    def current_action(self) -> ProfilerAction:
        return ProfilerAction(self._recorder.current_action)

    def add_metadata(self, key: str, value: str) -> None:
        self._metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        self._metadata[key] = json.loads(value)

    def get_trace_id(self) -> str | None:
        trace_id: str | None = self._recorder.get_trace_id()
        return trace_id

    def set_custom_trace_id_callback(self, callback: Callable[[], str]) -> None:
        self._recorder.set_custom_trace_id_callback(callback)

    @classmethod
    def enable_profiler_in_child_thread(cls, **options: bool) -> None:
        """Every thread is recorded already."""

    @classmethod
    def disable_profiler_in_child_thread(cls) -> None:
        """Every thread is recorded until the profiler stops."""

    def export_chrome_trace(self, output_path: FileName) -> None:
        with self._draft_of(output_path) as draft:
            plain = draft.with_name("trace.json")
            self._recorder.export_chrome_trace(str(plain))
            # PyTorch only logs a write that fails. The trace's name is the last thing in it.
            data = plain.read_bytes() if plain.exists() else b""
            if not (b'"traceName"' in data and data.rstrip().endswith(b"}")):
                raise OSError(f"the trace for {output_path} could not be written in {draft.parent}")
            if self._metadata:  # PyTorch's own writer makes invalid JSON of a quotation mark.
                data = json.dumps(self._metadata | json.loads(data)).encode()
            draft.write_bytes(gzip.compress(data) if draft.suffix == ".gz" else data)

    def export_stacks(self, output_path: FileName, metric: str = "self_cpu_time_total") -> None:
        if metric not in ("self_cpu_time_total", "self_npu_time_total"):
            raise ValueError(
                f"metric must be self_cpu_time_total or self_npu_time_total, but got {metric!r}"
                + prof_error(ErrCode.VALUE)
            )
        with self._draft_of(output_path) as draft:
            self._recorder.export_stacks(str(draft), "self_cpu_time_total")

    def export_memory_timeline(self, output_path: FileName, device: str | None = None) -> None:
        with self._draft_of(output_path) as draft, warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # It points to a CUDA tool.
            self._recorder.export_memory_timeline(str(draft), device or "npu:0")

    @contextlib.contextmanager
    def _draft_of(self, name: FileName) -> Iterator[Path]:
        """A file to write, which then takes the named one's place. Its suffix picks the format."""
        if self._recorder.profiler is None:
            raise RuntimeError(
                "The profiler has recorded nothing yet." + prof_error(ErrCode.UNAVAIL)
            )
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        check_writable(path)
        with tempfile.TemporaryDirectory(prefix="foothill-") as folder:
            draft = Path(folder, path.name)
            yield draft
            write_whole(path, draft.read_bytes())


_KinetoProfile = profile
