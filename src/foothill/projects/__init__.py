"""What single projects need, one module each. Nothing here acts until its project is imported."""

import importlib

from foothill._imports import after_import


def watch() -> None:
    after_import("vllm_ascend", lambda: importlib.import_module(f"{__name__}.vllm_ascend").adapt())
