from torch_npu.op_plugin.atb import _atb_ops
