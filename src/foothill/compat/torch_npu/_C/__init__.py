from torch_npu._C import _cd, _distributed_c10d
