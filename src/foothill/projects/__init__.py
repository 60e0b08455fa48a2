"""What single projects need, one module each. Nothing here acts until its project is imported."""

import functools
import importlib

from foothill._imports import after_import

# Each module here, and the project's module whose import calls its `adapt`.
_TRIGGERS = {"vllm_ascend": "vllm_ascend._build_info"}


def watch() -> None:
    for project, trigger in _TRIGGERS.items():
        after_import(trigger, functools.partial(_adapt, project))


def _adapt(project: str) -> None:
    importlib.import_module(f"{__name__}.{project}").adapt()
