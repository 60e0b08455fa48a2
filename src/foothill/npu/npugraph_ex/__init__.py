"""The public names of the package `npugraph_ex`, inside `torch.npu`."""

from foothill.compile.ascend.backends import compile_fx
from foothill.compile.ascend.tuning import register_replacement
from foothill.npu.npugraph_ex import inference, scope

__all__ = ["compile_fx", "inference", "register_replacement", "scope"]
