"""Post-training quantisation of convolutions, to int8 or HiFloat8, on an Ascend card."""

import copy

import torch
import torch_npu
from torch import nn
from torch_npu.contrib.module import QuantConv2d

# HiFloat8 is most precise from 1/8 to 16, so the largest magnitude goes to the top of that range.
HIFLOAT8_PEAK = 15


def geometry(conv):
    if conv.padding_mode != "zeros" or isinstance(conv.padding, str):
        raise ValueError(f"only explicit padding with zeros can be quantised, not that of {conv}")
    names = "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups"
    return {name: getattr(conv, name) for name in names}


def filters_of(conv, peak):
    """Each filter divided by a step that brings it within +-peak, the steps, and the bias."""
    weight = conv.weight.detach().float()
    steps = weight.abs().amax(dim=(1, 2, 3)).clamp(min=1e-8) / peak
    bias = torch.zeros_like(steps) if conv.bias is None else conv.bias.detach().float()
    return weight / steps.view(-1, 1, 1, 1), steps, bias


class Int8Conv(nn.Module):
    """Spreads inputs from `low` to `high` over all 256 codes."""

    def __init__(self, conv, low, high):
        super().__init__()
        step = (high - low) / 255
        zero = round(-low / step) - 128
        self.register_buffer("step", torch.full((conv.in_channels,), step))
        self.register_buffer("zero", torch.full((conv.in_channels,), zero, dtype=torch.int32))
        weight, steps, bias = filters_of(conv, 127)
        weight = weight.round()
        scale = steps * step
        # The card pads with the code for zero but does not subtract it, so the bias has to.
        bias = (bias / scale).round().double() - zero * weight.sum(dim=(1, 2, 3))
        self.conv = QuantConv2d(**geometry(conv), output_dtype=torch.float16, offset_x=zero)
        self.conv.weight.data = weight.to(torch.int8)
        self.conv.bias.data = bias.clamp(-(2**30), 2**30).to(torch.int32)
        self.conv.scale.data = scale

    def forward(self, x):
        return self.conv(torch_npu.npu_quantize(x, self.step, self.zero, torch.qint8)).to(x.dtype)


class HiFloat8Conv(nn.Module):
    """Needs an Ascend 950."""

    def __init__(self, conv, low, high):
        super().__init__()
        step = max(-low, high) / HIFLOAT8_PEAK
        self.register_buffer("step", torch.tensor([step]))
        weight, steps, bias = filters_of(conv, HIFLOAT8_PEAK)
        self.conv = QuantConv2d(
            **geometry(conv),
            output_dtype=torch.float32,
            input_dtype=torch_npu.hifloat8,
            weight_dtype=torch_npu.hifloat8,
        )
        self.conv.weight.data = torch_npu.npu_dtype_cast(weight.npu(), torch_npu.hifloat8).cpu()
        self.conv.bias.data = bias / (steps * step)
        self.conv.scale.data = steps * step

    def forward(self, x):
        return self.conv(torch_npu.npu_quantize(x, self.step, None, torch_npu.hifloat8)).to(x.dtype)


@torch.no_grad()
def input_ranges(network, samples):
    """The least and greatest input of each convolution, stretched to include zero."""
    ranges = {}

    def record(conv, inputs):
        low, high = ranges.get(conv, (0.0, 1e-8))
        ranges[conv] = min(low, inputs[0].min().item()), max(high, inputs[0].max().item())

    convs = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    hooks = [conv.register_forward_pre_hook(record) for conv in convs]
    network(samples)
    for hook in hooks:
        hook.remove()
    return ranges


def quantize(network, layer_type, samples):
    """A copy of the network on the npu, with `layer_type` in the place of each convolution."""
    network = copy.deepcopy(network).npu().eval()
    ranges = input_ranges(network, samples.npu())
    for name, module in list(network.named_modules()):
        if module in ranges:
            network.set_submodule(name, layer_type(module.cpu(), *ranges[module]).npu())
    return network
