from foothill import _imports
from foothill.npu.utils import get_cann_version
from foothill.optim.combining import (
    get_part_combined_tensor,
    is_combined_tensor_valid,
    npu_combine_tensors,
)
from foothill.utils.checksum import register_asd_hook, set_asd_loss_scale
from foothill.utils.flops import FlopsCounter
from foothill.utils.host import reset_thread_affinity, save_async, set_thread_affinity
from torch_npu.utils import storage

__getattr__ = _imports.on_demand(
    __name__,
    "_error_code _path_manager affinity asd_detector collect_env combine_tensors dlpack "
    "flops_count profiler serialization syncbatchnorm",
)
