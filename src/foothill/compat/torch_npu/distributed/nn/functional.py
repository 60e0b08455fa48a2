"""PyTorch's own differentiable collectives serve the npu."""
