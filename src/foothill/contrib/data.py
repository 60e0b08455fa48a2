"""The input pipeline: copying batches ahead, and jittering colours."""

import math
import numbers
import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from torch import nn

from foothill import _C, npu
from foothill.contrib._messages import deprecated, require, wrong_type

Spread = float | Sequence[float]

# From red, green and blue to NTSC's luma and its two chroma axes.
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_HUE_DEGREES = 255  # For a hue of 1, as in the real package.


class Prefetcher:
    """Copies a loader's next (input, target) to the npu on a side stream."""

    __module__ = "torch_npu.contrib.module.prefetcher"
    next_input: Any
    next_target: Any

    def __init__(self, loader: Iterable[Any], stream: Any = None) -> None:
        self.loader = iter(loader)
        self.stream = npu.Stream() if stream is None else stream
        self.preload()

    def preload(self) -> None:
        batch = next(self.loader, None)
        with npu.stream(self.stream):
            self.next_input, self.next_target = (
                (None, None) if batch is None else (each.npu(non_blocking=True) for each in batch)
            )

    def next(self) -> tuple[Any, Any]:
        """The batch, ready on the current stream, or (None, None) after the last."""
        batch = self.next_input, self.next_target
        if self.next_target is not None:
            npu.current_stream().wait_stream(self.stream)
            for each in batch:
                each.record_stream(npu.current_stream())
            self.preload()
        return batch


def _interval(
    name: str, spread: Any, centre: float, least: float, most: float
) -> list[float] | None:
    """None if it holds only the value that changes nothing."""
    if isinstance(spread, numbers.Real):
        reach = float(spread)
        require(reach >= 0, "FusedColorJitter", f"{name} must not be negative", spread)
        low, high = max(centre - reach, 0.0 if centre else -math.inf), centre + reach
    elif isinstance(spread, tuple | list) and len(spread) == 2:
        low, high = spread
        require(
            least <= low <= high <= most,
            "FusedColorJitter",
            f"{name} must rise within [{least}, {most}]",
            spread,
        )
    else:
        raise wrong_type("FusedColorJitter", f"{name} must be a number or a pair", repr(spread))
    return None if low == high == centre else [low, high]


class FusedColorJitter(nn.Module):
    """Random brightness, contrast, saturation and hue, as one affine map of each pixel.

    It takes a PIL image or an [H, W, C] array of values up to 255, and returns the same in RGB.
    """

    __module__ = "torch_npu.contrib.module.fusedcolorjitter"

    def __init__(
        self, brightness: Spread = 0, contrast: Spread = 0, saturation: Spread = 0, hue: Spread = 0
    ) -> None:
        super().__init__()
        deprecated("module.FusedColorJitter", "torchvision.transforms.ColorJitter")
        self.brightness = _interval("brightness", brightness, 1, 0, math.inf)
        self.contrast = _interval("contrast", contrast, 1, 0, math.inf)
        self.saturation = _interval("saturation", saturation, 1, 0, math.inf)
        self.hue = _interval("hue", hue, 0, -0.5, 0.5)
        if (brightness, contrast) != (hue, saturation):
            _C.apply_rule("contrib_jitter_order", "FusedColorJitter", "")

    def forward(self, img: Any) -> Any:
        pixels = np.asarray(img)
        has_colours = pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4)
        require(has_colours, "FusedColorJitter", "img must be [H, W, 1, 3 or 4]", pixels.shape)
        angle = math.radians(_HUE_DEGREES * random.uniform(*self.hue or (0, 0)))
        saturation, contrast, brightness = (
            random.uniform(*each or (1, 1))
            for each in (self.saturation, self.contrast, self.brightness)
        )
        cos, sin = saturation * math.cos(angle), saturation * math.sin(angle)
        turned = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _TO_YIQ
        colours = np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3))
        colours = colours @ np.linalg.solve(_TO_YIQ, turned).T
        colours = (brightness * (127.5 + contrast * (colours - 127.5))).clip(0, 255)
        result = (colours if pixels.dtype.kind == "f" else colours.round()).astype(pixels.dtype)
        if isinstance(img, np.ndarray):
            return result
        from PIL import Image

        return Image.fromarray(result)

    def extra_repr(self) -> str:
        names = "brightness", "contrast", "saturation", "hue"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
