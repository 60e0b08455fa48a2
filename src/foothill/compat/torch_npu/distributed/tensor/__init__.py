from torch_npu.distributed.tensor import experimental
