from torch_npu.jit.fusion_pass import fast_gelu
