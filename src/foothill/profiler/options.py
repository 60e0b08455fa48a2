"""What to record, and at which steps."""

import dataclasses
import enum
import warnings
from collections.abc import Callable, Sequence

from torch.profiler import ProfilerAction
from torch.profiler.profiler import schedule as stock_schedule

from foothill import _C
from foothill.errors import ErrCode, prof_error


class ProfilerActivity(enum.Enum):
    CPU = 0
    NPU = 1


class ProfilerLevel:
    Level0 = "Level0"
    Level1 = "Level1"
    Level2 = "Level2"
    Level_none = "Level_none"


class AiCMetrics:
    PipeUtilization = "ACL_AICORE_PIPE_UTILIZATION"
    ArithmeticUtilization = "ACL_AICORE_ARITHMETIC_UTILIZATION"
    Memory = "ACL_AICORE_MEMORY_BANDWIDTH"
    MemoryL0 = "ACL_AICORE_L0B_AND_WIDTH"
    MemoryUB = "ACL_AICORE_MEMORY_UB"
    ResourceConflictRatio = "ACL_AICORE_RESOURCE_CONFLICT_RATIO"
    L2Cache = "ACL_AICORE_L2_CACHE"
    MemoryAccess = "ACL_AICORE_MEMORY_ACCESS"
    AiCoreNone = "ACL_AICORE_NONE"


class ExportType:
    Db = "db"
    Text = "text"


class HostSystem:
    CPU = "cpu"
    MEM = "mem"
    DISK = "disk"
    NETWORK = "network"
    OSRT = "osrt"
    NUMA = "numa"


def supported_activities() -> set[ProfilerActivity]:
    return set(ProfilerActivity)


def supported_profiler_level() -> set[str]:
    return _constants_of(ProfilerLevel)


def supported_ai_core_metrics() -> set[str]:
    return _constants_of(AiCMetrics)


def supported_export_type() -> set[str]:
    return _constants_of(ExportType)


def _constants_of(kind: type) -> set[str]:
    return {value for name, value in vars(kind).items() if not name.startswith("_")}


def _check_choices(name: str, given: str | Sequence[str] | None, kind: type) -> list[str]:
    values = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    for value in values:
        if value not in _constants_of(kind):
            raise ValueError(
                f"{name} must be from {kind.__name__} ({', '.join(sorted(_constants_of(kind)))}), "
                f"but got {value!r}" + prof_error(ErrCode.VALUE)
            )
    return [str(value) for value in values]


def check_export_type(export_type: str | Sequence[str] | None) -> None:
    if ExportType.Db in _check_choices("export_type", export_type, ExportType):
        _C.record_gap("the profiler's database: use ExportType.Text")
        warnings.warn(
            "Foothill's profiler writes no database: the results are JSON and CSV.", stacklevel=2
        )


@dataclasses.dataclass
class _ExperimentalConfig:
    """These choose among a card's hardware counters, so they are checked and have no effect."""

    profiler_level: str = ProfilerLevel.Level0
    aic_metrics: str = AiCMetrics.PipeUtilization
    l2_cache: bool = False
    msprof_tx: bool = False
    mstx: bool = False
    data_simplification: bool = True
    record_op_args: bool = False
    op_attr: bool = False
    gc_detect_threshold: float | None = None
    export_type: str | Sequence[str] | None = ExportType.Text
    host_sys: Sequence[str] | None = None
    mstx_domain_include: Sequence[str] | None = None
    mstx_domain_exclude: Sequence[str] | None = None
    sys_io: bool = False
    sys_interconnection: bool = False

    def __post_init__(self) -> None:
        _check_choices("profiler_level", self.profiler_level, ProfilerLevel)
        _check_choices("aic_metrics", self.aic_metrics, AiCMetrics)
        _check_choices("host_sys", self.host_sys, HostSystem)
        check_export_type(self.export_type)


def schedule(
    wait: int,
    active: int,
    warmup: int = 0,
    repeat: int = 0,
    skip_first: int = 0,
    skip_first_wait: int = 0,
) -> Callable[[int], ProfilerAction]:
    """PyTorch's schedule, with `active` as the second argument."""
    counts = {
        "wait": wait,
        "active": active,
        "warmup": warmup,
        "repeat": repeat,
        "skip_first": skip_first,
        "skip_first_wait": skip_first_wait,
    }
    for name, count in counts.items():
        least = int(name == "active")
        if not isinstance(count, int) or count < least:
            raise ValueError(
                f"schedule: {name} must be an integer of at least {least}, but got {count!r}"
                + prof_error(ErrCode.VALUE)
            )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Profiler won't be using warmup")
        action_at = stock_schedule(**counts)

    def checked_action_at(step: int) -> ProfilerAction:
        if step < 0:
            raise ValueError(
                f"schedule: step must not be negative, but got {step}" + prof_error(ErrCode.VALUE)
            )
        return ProfilerAction(action_at(step))

    return checked_action_at
