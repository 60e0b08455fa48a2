"""Collects the journals that a program's processes keep (see csrc/runtime/report/journal.cpp)."""

import collections
import dataclasses
import linecache
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from foothill.report import recording
from foothill.report.model import NOWHERE, DeviceMemory, Finding, Kind, Run, SourceLine

_HEADER_FIELDS = 6
_ENTRY_FIELDS = 8
_MAX_ENTRIES = 8192
_TIMELINE_FIELDS = 4
_TIMELINE_SLOTS = 512
_FIRST_SLOT_SECONDS = 1e-3


class Collector:
    """From now until `finish`, this process and those that it starts keep journals.

    Collectors nest, as when `foothill run` starts pytest: the outer one sees everything too.
    """

    def __init__(self) -> None:
        self._outer = os.environ.get(recording.VARIABLE)
        self._nested = bool(self._outer) and os.path.isdir(self._outer or "")
        self._directory = os.path.abspath(
            tempfile.mkdtemp(prefix="foothill-", dir=self._outer if self._nested else None)
        )
        self._base = os.getcwd()
        self._start = time.time()
        os.environ[recording.VARIABLE] = self._directory
        recording.follow_environment()

    def read(self, chip: str, lenient: bool, status: int) -> Run:
        """The chip and the mode are as asked for, unless the program chose others for itself."""
        seconds = time.time() - self._start
        journals = list(_read_journals(Path(self._directory)))
        chips = sorted({journal.chip for journal in journals})
        return Run(
            chip=chip if chip in chips or not chips else ", ".join(chips),
            lenient=lenient or any(journal.lenient for journal in journals),
            status=status,
            seconds=seconds,
            findings=self._merge(journals),
            memory=[use for journal in journals for use in journal.memory(self._start)],
        )

    def finish(self) -> None:
        if self._outer is None:
            os.environ.pop(recording.VARIABLE, None)
        else:
            os.environ[recording.VARIABLE] = self._outer
        recording.follow_environment()
        if not self._nested:
            shutil.rmtree(self._directory, ignore_errors=True)

    def _merge(self, journals: list["_Journal"]) -> list[Finding]:
        counts: collections.Counter[Finding] = collections.Counter()
        ranks = collections.defaultdict(set)
        for journal in journals:
            for entry, count in zip(journal.entries, journal.numbers, strict=False):
                kind, operator, file, line, library, library_line, detail, fix = entry
                source = self._source(file, int(line))
                through = self._source(library, int(library_line))
                key = Finding(list(Kind)[int(kind)], operator, detail, fix, source, through, 0, ())
                # A process can die between writing an entry and counting it.
                counts[key] += max(count, 1)
                if journal.rank is not None:
                    ranks[key].add(journal.rank)
        merged = (
            dataclasses.replace(key, count=count, ranks=tuple(sorted(ranks[key])))
            for key, count in counts.items()
        )
        return sorted(merged, key=lambda it: (it.source, it.kind.order, it.operator, it.detail))

    def _source(self, file: str, line: int) -> SourceLine:
        if not file:
            return NOWHERE
        # A script can be a pipe, which must not be opened again.
        code = linecache.getline(file, line).strip() if os.path.isfile(file) else ""
        _, installed, name = file.rpartition("-packages/")
        if not installed:
            name = os.path.normpath(file).removeprefix(os.path.join(self._base, ""))
        return SourceLine(name, line, code)


@dataclasses.dataclass
class _Journal:
    pid: int
    rank: int | None
    start: float
    chip: str
    capacity: int
    lenient: bool
    entries: list[list[str]]
    numbers: memoryview

    def memory(self, run_start: float) -> Iterator[DeviceMemory]:
        stride = _TIMELINE_FIELDS + _TIMELINE_SLOTS
        for device, offset in enumerate(range(_MAX_ENTRIES, len(self.numbers), stride)):
            doublings, used, _, largest_failed = self.numbers[offset : offset + _TIMELINE_FIELDS]
            first = offset + _TIMELINE_FIELDS
            if used or largest_failed:
                yield DeviceMemory(
                    device=device,
                    pid=self.pid,
                    rank=self.rank,
                    capacity=self.capacity,
                    largest_failed=largest_failed,
                    start_seconds=max(0.0, self.start - run_start),
                    step_seconds=_FIRST_SLOT_SECONDS * 2**doublings,
                    peaks=self.numbers[first : first + used].tolist(),
                )


def _read_journals(directory: Path) -> Iterator[_Journal]:
    for path in sorted(directory.rglob("*.text")):
        # A writer may be alive, or may have been killed: leave out whatever is unfinished.
        *fields, _ = (os.fsdecode(field) for field in path.read_bytes().split(b"\0"))
        if len(fields) < _HEADER_FIELDS:
            continue
        pid, rank, start, chip, capacity, lenient = fields[:_HEADER_FIELDS]
        firsts = range(_HEADER_FIELDS, len(fields) - _ENTRY_FIELDS + 1, _ENTRY_FIELDS)
        yield _Journal(
            pid=int(pid),
            rank=int(rank) if rank.isdecimal() else None,
            start=int(start) / 1e9,
            chip=chip,
            capacity=int(capacity),
            lenient=lenient == "1",
            entries=[fields[first : first + _ENTRY_FIELDS] for first in firsts],
            numbers=memoryview(path.with_suffix(".numbers").read_bytes()).cast("q"),
        )
