"""Foothill's stand-in for `npugraph_ex`. This package holds names; the logic is in `foothill`."""

import torch_npu
from foothill.compile.ascend.backends import compile_fx
from foothill.compile.ascend.backends import get_npugraph_ex_backend as get_npu_backend
from foothill.compile.ascend.backends import get_npugraph_ex_compiler as get_compiler
from foothill.compile.ascend.options import NpugraphExConfig as CompilerConfig
from foothill.compile.ascend.tuning import logger, register_replacement
from npugraph_ex import configs, inference, ops, scope
