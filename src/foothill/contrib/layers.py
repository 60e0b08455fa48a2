"""Small layers: activations, a loss, a recurrent pair, and the parts of YOLO and ShuffleNet."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from foothill import _C
from foothill.contrib._messages import deprecated, require, wrong_type

Size = int | tuple[int, int]


def npu_fast_condition_index_put(x: Tensor, condition: Tensor, value: float | Tensor) -> Tensor:
    """A copy of `x` that holds `value` where `condition` is true."""
    if condition.dtype != torch.bool:
        raise wrong_type("npu_fast_condition_index_put", "condition must be bool", condition.dtype)
    # Adding 0.0 or 1.0 would turn integers into floats, which on the card only other values do.
    addend = int(value) if not torch.is_tensor(value) and value in (0, 1) else value
    return torch.where(condition, x.new_zeros(()) + addend, x)


def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int]) -> Tensor:
    """`torch.roll` along the height and width of [N, H, W, C]."""
    require(x.ndim == 4, "roll", "x must have 4 dimensions", x.ndim)
    require(len(shifts) == len(dims) == 2, "roll", "shifts and dims must be pairs", (shifts, dims))
    if [dim % 4 for dim in dims] != [1, 2]:
        _C.apply_rule("contrib_fixed_axes", "roll", "")
    return x.roll(tuple(shifts), tuple(dims))


class Mish(nn.Module):
    __module__ = "torch_npu.contrib.module.activations"

    def __init__(self) -> None:
        super().__init__()
        deprecated("module.Mish", "torch.nn.Mish")

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, torch.ops.npu.npu_mish(x))


class SiLU(nn.Module):
    __module__ = "torch_npu.contrib.module.activations"

    def __init__(self) -> None:
        super().__init__()
        deprecated("module.SiLU", "torch.nn.SiLU")

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, torch.ops.npu.npu_silu(x))


class LabelSmoothingCrossEntropy(nn.Module):
    """Mean cross entropy. Unlike in PyTorch, only the wrong classes share `smooth_factor`."""

    __module__ = "torch_npu.contrib.module.crossentropy"

    def __init__(self, num_classes: int = 1000, smooth_factor: float = 0.0) -> None:
        super().__init__()
        self.on_value = 1.0 - smooth_factor
        self.off_value = smooth_factor / (num_classes - 1)

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        labels = torch.ops.npu.npu_one_hot(
            target.int(), -1, pred.size(1), self.on_value, self.off_value
        )
        return nn.functional.cross_entropy(pred.float(), labels.float())


class BiLSTM(nn.Module):
    """The output of a bidirectional LSTM, from one LSTM for each direction."""

    __module__ = "torch_npu.contrib.module.bidirectional_lstm"

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        deprecated("BiLSTM", "torch.nn.LSTM with bidirectional=True")
        self.fw_rnn = nn.LSTM(input_size, hidden_size)
        self.bw_rnn = nn.LSTM(input_size, hidden_size)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([self.fw_rnn(inputs)[0], self.bw_rnn(inputs.flip(0))[0].flip(0)], 2)


def autopad(k: int | Sequence[int], p: Any = None) -> Any:
    """`p`, or by default the padding with which a kernel of odd size `k` keeps an image's size."""
    if p is not None:
        return p
    return [side // 2 for side in k] if isinstance(k, Sequence) else k // 2


def fast_slice(x: Tensor) -> list[Tensor]:
    """The four images of every second row and column."""
    return [x[..., row::2, column::2] for column in range(2) for row in range(2)]


class Conv(nn.Module):
    """Convolution from `c1` to `c2` channels, batch norm, and with `act` a leaky ReLU."""

    __module__ = "torch_npu.contrib.module.focus"

    def __init__(
        self,
        c1: int,
        c2: int,
        k: Size = 1,
        s: Size = 1,
        p: Any = None,
        g: int = 1,
        act: bool = True,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(c1, c2, k, stride=s, padding=autopad(k, p), groups=g, bias=False)
        self.bn = nn.BatchNorm2d(c2)
        self.act = nn.LeakyReLU(negative_slope=0.1, inplace=True) if act else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.act(self.bn(self.conv(x))))

    def fuseforward(self, x: Tensor) -> Tensor:
        """For use once the norm is folded into the convolution."""
        return cast(Tensor, self.act(self.conv(x)))


class Focus(nn.Module):
    """YOLOv5's stem: each 2 x 2 block of pixels becomes channels, and a `Conv` follows."""

    __module__ = "torch_npu.contrib.module.focus"

    def __init__(
        self,
        c1: int,
        c2: int,
        k: Size = 1,
        s: Size = 1,
        p: Any = None,
        g: int = 1,
        act: bool = True,
    ) -> None:
        super().__init__()
        self.conv = Conv(4 * c1, c2, k, s, p, g, act)

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.conv(torch.cat(fast_slice(x), 1)))


def _picked(tensors: Sequence[Tensor], *channels: Tensor) -> tuple[Tensor, ...]:
    whole = torch.cat(list(tensors), 1)
    return tuple(whole.index_select(1, each) for each in channels)


def indexselect_full_implementation_forward(x1: Tensor, x2: Tensor, fp_index: Tensor) -> Tensor:
    return _picked((x1, x2), fp_index)[0]


def indexselect_half_implementation_forward(
    x1: Tensor, x2: Tensor, fp_index1: Tensor, fp_index2: Tensor
) -> tuple[Tensor, ...]:
    return _picked((x1, x2), fp_index1, fp_index2)


class IndexSelectFullImplementation(torch.autograd.Function):
    """Permutes two tensors' channels. The last two arguments say where those of each went."""

    @staticmethod
    def forward(
        ctx: Any, x1: Tensor, x2: Tensor, fp_index: Tensor, bp_index1: Tensor, bp_index2: Tensor
    ) -> Tensor:
        ctx.places = bp_index1, bp_index2
        return indexselect_full_implementation_forward(x1, x2, fp_index)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        return *_picked([grad_output], *ctx.places), *[None] * 3


class IndexSelectHalfImplementation(torch.autograd.Function):
    """The same, with the result in two parts."""

    @staticmethod
    def forward(
        ctx: Any,
        x1: Tensor,
        x2: Tensor,
        fp_index1: Tensor,
        fp_index2: Tensor,
        bp_index1: Tensor,
        bp_index2: Tensor,
    ) -> tuple[Tensor, ...]:
        ctx.places = bp_index1, bp_index2
        return indexselect_half_implementation_forward(x1, x2, fp_index1, fp_index2)

    @staticmethod
    def backward(ctx: Any, grad_output1: Tensor, grad_output2: Tensor) -> Any:
        return *_picked([grad_output1, grad_output2], *ctx.places), *[None] * 4


class ChannelShuffle(nn.Module):
    """Joins two tensors' channels and shuffles them. `split_shuffle` cuts after the first group."""

    __module__ = "torch_npu.contrib.module.channel_shuffle"

    def __init__(self, in_channels: int, groups: int = 2, split_shuffle: bool = True) -> None:
        super().__init__()
        require(
            in_channels % groups == 0,
            "ChannelShuffle",
            f"{groups} groups must divide the channels",
            in_channels,
        )
        if groups != 2:
            _C.apply_rule("contrib_shuffle_groups", "ChannelShuffle", "")
        self.split_shuffle = split_shuffle
        self.group_len = in_channels // groups
        # A channel's source, and its destination. They are not buffers, so no checkpoint has them.
        sources = torch.arange(in_channels, device="cpu").view(groups, -1).t().flatten()
        self.orders = torch.stack([sources, sources.argsort()]).int()

    def check_self(self, x: Tensor) -> None:
        """Moves the indices to the device of `x`."""
        self.orders = self.orders.to(x.device)

    def forward(self, x1: Tensor, x2: Tensor) -> Any:
        self.check_self(x1)
        sources, places = self.orders[0], self.orders[1].tensor_split([x1.size(1)])
        if not self.split_shuffle:
            return IndexSelectFullImplementation.apply(x1, x2, sources, *places)
        return IndexSelectHalfImplementation.apply(
            x1, x2, *sources.tensor_split([self.group_len]), *places
        )
