"""Foothill's stand-in for `torchair`. This package holds names; the logic is in `foothill`."""

import torch_npu
from foothill.compile.ascend.backends import get_torchair_backend as get_npu_backend
from foothill.compile.ascend.backends import get_torchair_compiler as get_compiler
from foothill.compile.ascend.options import TorchairConfig as CompilerConfig
from foothill.compile.ascend.tuning import (
    logger,
    patch_for_hcom,
    register_fx_node_ge_converter,
    register_replacement,
    use_internal_format_weight,
)
from torchair import configs, inference, ops, scope
