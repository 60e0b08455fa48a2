from foothill import _imports
from foothill.distributed import is_hccl_available, reinit_process_group
from foothill.distributed.uneven import all_gather_into_tensor_uneven, reduce_scatter_tensor_uneven
from torch.distributed import _make_nccl_premul_sum as _make_hccl_premul_sum
from torch.distributed import is_available

__getattr__ = _imports.on_demand(__name__, "distributed_c10d fsdp nn pipelining run tensor")
