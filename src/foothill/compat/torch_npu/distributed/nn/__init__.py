from torch_npu.distributed.nn import functional
