"""The logic behind `torch_npu.testing`."""
