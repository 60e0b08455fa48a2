"""Reads a journal's record of one device's memory (see csrc/runtime/report/memory_use.h)."""

import dataclasses
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from foothill.report.breakdown import Breakdown, Failure, Holding, Use
from foothill.report.model import NOWHERE, SourceLine

_MOST_HOLDINGS = 10
_FIRST_SLOT_SECONDS = 1e-3
_SLOTS = 512
_LINES = 1024
_HEADER = struct.Struct("13q")
_MOMENT = struct.Struct(f"{3 + len(Use)}q")
_SHARE = struct.Struct("3q")
_FIRST_SLOT = _HEADER.size + _MOMENT.size
_FIRST_SHARE = _FIRST_SLOT + _SLOTS * _MOMENT.size
_SIZE = _FIRST_SHARE + _LINES * len(Use) * _SHARE.size

FindLine = Callable[[str, int], SourceLine]


@dataclasses.dataclass(frozen=True)
class Summary:
    largest_failed: int
    step_seconds: float
    peaks: Sequence[int]
    breakdown: Breakdown


class MemoryRecord:
    def __init__(self, journal: Path, device: int) -> None:
        """Raises OSError or ValueError if a file is missing or cut off."""
        self.device = device
        self._data = journal.with_suffix(f".{device}.memory").read_bytes()
        if len(self._data) != _SIZE:
            raise ValueError(f"the memory record of {journal} has the wrong size")
        # After the numbers, since a line is written before it is used. No Python means no lines.
        lines = journal.with_suffix(".lines")
        self._fields = lines.read_bytes().split(b"\0")[:-1] if lines.exists() else []

    def summary(self, find_line: FindLine) -> Summary:
        peak, peak_tick, limit, retries, is_dry, largest_failed, *rest = _HEADER.unpack_from(
            self._data
        )
        requested, host_bytes, allocated, reserved, line, doublings, used = rest
        failure = Failure(
            requested, host_bytes, allocated, reserved, *self._places(line, find_line)
        )

        shares = sorted(self._shares_at(peak_tick), key=lambda share: -share[0])
        at_peak = {use: sum(size for size, _, its in shares if its is use) for use in Use}
        # What was allocated before the journal began has no share.
        at_peak[Use.OTHER] += peak - sum(at_peak.values())

        moments = list(_MOMENT.iter_unpack(self._data[_FIRST_SLOT:_FIRST_SHARE]))[:used]
        by_use = {use: [moment[3 + index] for moment in moments] for index, use in enumerate(Use)}
        by_use[Use.OTHER] = [moment[1] - sum(moment[3:-1]) for moment in moments]
        breakdown = Breakdown(
            limit=limit,
            retries=retries,
            is_dry=bool(is_dry),
            last_failure=failure if requested else None,
            at_peak=at_peak,
            holdings=[
                Holding(size, use, *self._places(line, find_line))
                for size, line, use in shares[:_MOST_HOLDINGS]
            ],
            reserved=[moment[2] for moment in moments],
            by_use=by_use,
        )
        peaks = [moment[1] for moment in moments]
        return Summary(largest_failed, _FIRST_SLOT_SECONDS * 2**doublings, peaks, breakdown)

    def _shares_at(self, peak_tick: int) -> Iterator[tuple[int, int, Use]]:
        uses = list(Use)
        for index, (now, at_peak, tick) in enumerate(_SHARE.iter_unpack(self._data[_FIRST_SHARE:])):
            if size := at_peak if tick == peak_tick else now:
                yield size, index // len(uses), uses[index % len(uses)]

    def _places(self, line: int, find_line: FindLine) -> tuple[SourceLine, SourceLine]:
        if not 0 < 4 * line <= len(self._fields):
            return NOWHERE, NOWHERE
        file, number, library, its_number = (
            field.decode("unicode_escape", "replace")
            for field in self._fields[4 * line - 4 : 4 * line]
        )
        return find_line(file, int(number)), find_line(library, int(its_number))
