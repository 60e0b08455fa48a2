from foothill.distributed import is_hccl_available
from torch.distributed import is_available
