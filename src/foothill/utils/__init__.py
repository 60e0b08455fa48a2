"""The tools of `torch_npu.utils`, and a few of their kind from elsewhere in that package."""
