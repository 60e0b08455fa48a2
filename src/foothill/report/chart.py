"""The memory timeline, as inline SVG."""

import math
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from foothill.report.breakdown import Breakdown
from foothill.report.markup import tag
from foothill.report.model import DeviceMemory, size

_MAX_SERIES = 8  # page.css has a colour for each.
_WIDTH, _HEIGHT = 920, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 900, 14, 192


def draw(memory: Sequence[DeviceMemory]) -> Iterator[Element]:
    """The chart and its caption."""
    neediest = sorted(memory, key=lambda use: (use.largest_failed, use.peak))[-_MAX_SERIES:]
    shown = sorted(neediest, key=lambda use: (use.device, use.start_seconds))
    axes = _Axes(shown, max(use.peak for use in shown))
    svg = tag("svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img")
    svg.append(tag("title", "Allocated memory over time"))
    svg.extend(axes.grid())
    caption = tag("figcaption")
    several_processes = len({use.pid for use in memory}) > 1
    for index, use in enumerate(shown):
        svg.append(tag(f"path.series.s{index}", d=axes.outline(use, use.peaks)))
        name = use.name + (f", process {use.pid}" if several_processes else "")
        caption.append(tag(f"p.key.s{index}", tag("b", name), f" peak {use.describe()}"))
    if len(memory) > len(shown):
        caption.append(tag("p.faint", f"The {len(shown)} fullest of {len(memory)} timelines."))
    yield svg
    yield caption


def draw_uses(use: DeviceMemory, breakdown: Breakdown) -> Iterator[Element]:
    """One device's memory in layers, under what the allocator had reserved."""
    axes = _Axes([use], breakdown.peak_reserved)
    svg = tag("svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img")
    svg.append(tag("title", f"Memory on {use.name} over time, by use"))
    heights, layers = [0] * len(use.peaks), []
    for each, sizes in breakdown.by_use.items():
        heights = [below + held for below, held in zip(heights, sizes, strict=True)]
        layers.append(tag(f"path.layer.{each.value}", d=axes.outline(use, heights)))
    svg.extend(axes.grid())
    svg.append(tag("path.layer.reserved", d=axes.outline(use, breakdown.reserved)))
    svg.extend(reversed(layers))
    if use.peak:
        seconds = use.start_seconds + use.step_seconds * (use.peaks.index(use.peak) + 0.5)
        svg.append(tag("path.peak", d=f"M{axes.x(seconds)} {_TOP}V{_BOTTOM}"))
        svg.append(tag("text.time", "peak", x=axes.x(seconds), y=str(_TOP - 4)))
    keys = [
        tag(f"p.key.{each.value}", f"{each.noun} ", tag("b", size(held)))
        for each, held in breakdown.at_peak.items()
    ]
    keys.append(tag("p.key.reserved", "reserved ", tag("b", size(breakdown.peak_reserved))))
    yield svg
    peak = tag("p.faint", f"{use.name}, peak {use.describe()}")
    yield tag("figcaption", tag("div.legend", *keys), peak)


class _Axes:
    def __init__(self, shown: Sequence[DeviceMemory], highest: int) -> None:
        self.start = min(use.start_seconds for use in shown)
        self.end = max(
            use.start_seconds + use.step_seconds * max(1, len(use.peaks)) for use in shown
        )
        self.capacity = min(use.capacity for use in shown)
        # A line for the capacity helps only if the curve stays readable beneath it.
        highest = max(1024, highest)
        if self.capacity <= 4 * highest:
            highest = max(highest, self.capacity)
        self.byte_step = 2 ** math.ceil(math.log2(highest / 5))
        self.top = self.byte_step * math.ceil(highest / self.byte_step)

    def x(self, seconds: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * (seconds - self.start) / (self.end - self.start):.1f}"

    def y(self, allocated: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * allocated / self.top:.1f}"

    def grid(self) -> Iterator[Element]:
        for allocated in range(0, self.top + 1, self.byte_step):
            yield tag("path.grid", d=f"M{_LEFT} {self.y(allocated)}H{_RIGHT}")
            yield tag("text.bytes", size(allocated), x=str(_LEFT - 10), y=self.y(allocated))
        step = _round_step((self.end - self.start) / 8)
        for tick in range(math.ceil(self.start / step), math.floor(self.end / step) + 1):
            yield tag("text.time", f"{tick * step:g} s", x=self.x(tick * step), y=str(_BOTTOM + 20))
        if self.capacity <= self.top:
            level = self.y(self.capacity)
            yield tag("path.capacity", d=f"M{_LEFT} {level}H{_RIGHT}")
            yield tag("text.limit", "capacity", x=str(_RIGHT), y=level, dy="-4")

    def outline(self, use: DeviceMemory, heights: Sequence[int]) -> str:
        steps = (
            f"V{self.y(peak)}H{self.x(use.start_seconds + use.step_seconds * slot)}"
            for slot, peak in enumerate(heights, start=1)
        )
        return f"M{self.x(use.start_seconds)} {_BOTTOM}{''.join(steps)}V{_BOTTOM}"


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
