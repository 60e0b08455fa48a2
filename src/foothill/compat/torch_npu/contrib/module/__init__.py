from torch_npu.contrib.module.quant_conv2d import QuantConv2d
