from torch_npu.contrib import module
