from foothill import _imports
from foothill.profiler.options import (
    AiCMetrics,
    ExportType,
    HostSystem,
    ProfilerActivity,
    ProfilerLevel,
    _ExperimentalConfig,
    schedule,
    supported_activities,
    supported_ai_core_metrics,
    supported_export_type,
    supported_profiler_level,
)
from foothill.profiler.results import tensorboard_trace_handler
from foothill.profiler.session import _KinetoProfile, profile
from torch.profiler import ProfilerAction
from torch_npu.profiler import profiler

__getattr__ = _imports.on_demand(
    __name__, "dynamic_profile experimental_config profiler_interface scheduler"
)
