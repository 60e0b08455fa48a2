from torch_npu._C import _cd
