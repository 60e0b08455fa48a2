from foothill.npu.utils import get_cann_version
from torch_npu.utils import storage
