"""`torch_npu.profiler`, over PyTorch's own. Its times are the host's, and never a card's."""
