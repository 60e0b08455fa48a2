from foothill._C import TaskGroup as _NPUTaskGroupHandle
from foothill._C import weak_alias as _weak_ref_tensor
from torch_npu._C import _cd, _distributed_c10d
