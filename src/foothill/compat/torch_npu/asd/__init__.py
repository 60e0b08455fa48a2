from torch_npu.asd import checksum
