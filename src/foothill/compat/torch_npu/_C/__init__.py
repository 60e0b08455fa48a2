from foothill._C import TaskGroup as _NPUTaskGroupHandle
from foothill._C import weak_alias as _weak_ref_tensor
from foothill.npu.npu_config import _get_option as _npu_getOption
from torch_npu._C import _cd, _distributed_c10d
