from torch_npu.jit import fusion_pass
from torch_npu.jit.register_fusion_pattern import optimize
