"""`torch_npu.optim`, and the combined tensors that it rests on."""
