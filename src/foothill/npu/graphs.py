"""Graph capture, which needs a device queue to record. The names exist to say so."""

from foothill.errors import missing_class

__all__ = [
    "ExternalEvent",
    "NPUGraph",
    "graph",
    "graph_pool_handle",
    "graph_task_group_begin",
    "graph_task_group_end",
    "graph_task_update_begin",
    "graph_task_update_end",
    "make_graphed_callables",
]


def _missing(name: str) -> type:
    what = f"graph capture (torch.npu.{name}): run the model eagerly"
    return missing_class("torch_npu.npu", name, what)


ExternalEvent = _missing("ExternalEvent")
NPUGraph = _missing("NPUGraph")
graph = _missing("graph")
graph_pool_handle = _missing("graph_pool_handle")
graph_task_group_begin = _missing("graph_task_group_begin")
graph_task_group_end = _missing("graph_task_group_end")
graph_task_update_begin = _missing("graph_task_update_begin")
graph_task_update_end = _missing("graph_task_update_end")
make_graphed_callables = _missing("make_graphed_callables")
