"""Collects the journals that a program's processes keep (see csrc/runtime/report/journal.cpp)."""

import collections
import contextlib
import dataclasses
import functools
import linecache
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from foothill.report import ledger, recording
from foothill.report.memory_record import FindLine, MemoryRecord
from foothill.report.model import NOWHERE, DeviceMemory, Finding, Kind, Run, SourceLine

_HEADER_FIELDS = 6
_ENTRY_FIELDS = 12
_MAX_ENTRIES = 8192
_MAX_DEVICES = 64
_NUMBERS = _MAX_ENTRIES + _MAX_DEVICES


class Collector:
    """From now until `finish`, this process and those that it starts keep journals.

    Collectors nest, as when `foothill run` starts pytest: the outer one sees everything too.
    """

    def __init__(self) -> None:
        self._outer = {name: os.environ.get(name) for name in (recording.VARIABLE, ledger.VARIABLE)}
        outer_directory = self._outer[recording.VARIABLE] or ""
        self._nested = os.path.isdir(outer_directory)
        self._base = os.getcwd()
        self._start = time.time()
        self._trouble = ""
        self._survivors: list[int] = []
        self._ledger: ledger.Ledger | None = None
        self._directory = os.devnull
        try:
            self._directory = os.path.abspath(
                tempfile.mkdtemp(prefix="foothill-", dir=outer_directory if self._nested else None)
            )
            self._ledger = ledger.Ledger()
            ledgers = f"{self._outer[ledger.VARIABLE] or ''} {self._ledger.name}"
            os.environ[ledger.VARIABLE] = ledgers.lstrip()
        except OSError as error:
            self._trouble = f"the journals could not be set up: {error.strerror}"
        os.environ[recording.VARIABLE] = self._directory
        recording.follow_environment()

    def expect_no_writers(self, patience: float) -> None:
        """Once the program has ended, any process that keeps a journal has outlived it.

        Workers that are being torn down have `patience` seconds to go. The rest are a loss.
        """
        deadline = time.monotonic() + patience
        while (writers := _live_writers(self._directory)) and time.monotonic() < deadline:
            time.sleep(0.05)
        self._survivors = writers

    def read(self, chip: str, lenient: bool, status: int) -> Run:
        """The chip and the mode are as asked for, unless the program chose others for itself."""
        seconds = time.time() - self._start
        # First, because a process that is still alive may start another.
        expected = self._ledger.journals if self._ledger else 0
        journals = list(_read_journals(self._directory))
        chips = sorted({journal.chip for journal in journals})
        source = functools.partial(source_line, base=self._base)
        return Run(
            chip=chip if chip in chips or not chips else ", ".join(chips),
            lenient=lenient or any(journal.lenient for journal in journals),
            status=status,
            seconds=seconds,
            findings=[
                *self._losses(expected, journals),
                *self._unfinished(),
                *self._merge(journals),
            ],
            memory=[use for journal in journals for use in journal.memory(self._start, source)],
        )

    def finish(self) -> None:
        for name, value in self._outer.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        recording.follow_environment()
        if self._ledger:
            self._ledger.close()
        if not self._nested and os.path.isdir(self._directory):
            shutil.rmtree(self._directory, ignore_errors=True)

    def _losses(self, expected: int, journals: list["_Journal"]) -> list[Finding]:
        whole = sum(journal.is_whole for journal in journals)
        cause = self._trouble
        if self._ledger and self._ledger.error:
            cause = f"a process could not write its journal: {os.strerror(self._ledger.error)}"
        elif whole < max(expected, len(journals)):
            cause = "a process's journal was removed or cut off"
        if not cause:
            return []
        detail = f"findings were lost, because {cause}"
        fix = "Set TMPDIR to a folder that has room, and that nothing clears during the run."
        return [Finding(Kind.LOST, "report", detail, fix, NOWHERE, NOWHERE, 1, ())]

    def _unfinished(self) -> list[Finding]:
        if not self._survivors:
            return []
        detail = (
            "a process that uses the npu outlived the program, so the rest of its work went "
            f"unchecked (pid {', '.join(map(str, self._survivors))})"
        )
        fix = "Make the program wait for its children, or stop them, before it ends."
        return [Finding(Kind.LOST, "report", detail, fix, NOWHERE, NOWHERE, 1, ())]

    def _merge(self, journals: list["_Journal"]) -> list[Finding]:
        counts: collections.Counter[Finding] = collections.Counter()
        ranks = collections.defaultdict(set)
        for journal in journals:
            for entry, count in zip(journal.entries, journal.numbers, strict=False):
                kind, operator, *lines, detail, fix, evidence, reference = entry
                source, through, other = (
                    source_line(lines[first], int(lines[first + 1]), self._base)
                    for first in (0, 2, 4)
                )
                if other != NOWHERE:
                    detail += f" at {other}"
                cited = [evidence, reference] if evidence and reference else ["", ""]
                key = Finding(
                    list(Kind)[int(kind)], operator, detail, fix, source, through, 0, (), *cited
                )
                # A process can die between writing an entry and counting it.
                counts[key] += max(count, 1)
                if journal.rank is not None:
                    ranks[key].add(journal.rank)
        merged = (
            dataclasses.replace(key, count=count, ranks=tuple(sorted(ranks[key])))
            for key, count in counts.items()
        )
        return sorted(merged, key=lambda it: (it.source, it.kind.order, it.operator, it.detail))


def source_line(file: str, line: int, base: str) -> SourceLine:
    if not file:
        return NOWHERE
    # A script can be a pipe, which must not be opened again.
    code = linecache.getline(file, line).strip() if os.path.isfile(file) else ""
    _, installed, name = file.rpartition("-packages/")
    if not installed:
        name = os.path.normpath(file).removeprefix(os.path.join(base, ""))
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
    records: list[MemoryRecord]

    @property
    def is_whole(self) -> bool:
        """An entry is written before it is counted, so every count must have one."""
        return not any(self.numbers[len(self.entries) : _MAX_ENTRIES])

    def memory(self, run_start: float, find_line: FindLine) -> Iterator[DeviceMemory]:
        for record in self.records:
            summary = record.summary(find_line)
            yield DeviceMemory(
                device=record.device,
                pid=self.pid,
                rank=self.rank,
                capacity=self.capacity,
                largest_failed=summary.largest_failed,
                start_seconds=max(0.0, self.start - run_start),
                step_seconds=summary.step_seconds,
                peaks=summary.peaks,
                breakdown=summary.breakdown,
            )


def _live_writers(directory: str) -> list[int]:
    """A writer has its journal mapped. A zombie has not, nor has a process that reused its pid."""
    writers = set()
    for name in (name for _, _, names in os.walk(directory) for name in names):
        if name.endswith(".numbers"):
            pid = name.removesuffix(".numbers").rpartition("-")[2]
            with contextlib.suppress(OSError):
                if os.fsencode(name) in Path("/proc", pid, "maps").read_bytes():
                    writers.add(int(pid))
    return sorted(writers)


def _read_journals(directory: str) -> Iterator[_Journal]:
    """Leaves out those that cannot be read. The ledger shows that they are missing."""
    names = (Path(folder, name) for folder, _, names in os.walk(directory) for name in names)
    for path in sorted(path for path in names if path.suffix == ".text"):
        with contextlib.suppress(OSError, ValueError):
            yield _read_journal(path)


def _read_journal(path: Path) -> _Journal:
    # A writer may be alive, or may have been killed. So the counts are read before their entries,
    # and whatever is unfinished is left out.
    numbers = path.with_suffix(".numbers").read_bytes()
    if len(numbers) != 8 * _NUMBERS:
        raise ValueError(f"{path} has the wrong size")
    *fields, _ = (os.fsdecode(field) for field in path.read_bytes().split(b"\0"))
    pid, rank, start, chip, capacity, lenient = fields[:_HEADER_FIELDS]
    firsts = range(_HEADER_FIELDS, len(fields) - _ENTRY_FIELDS + 1, _ENTRY_FIELDS)
    has_record = memoryview(numbers).cast("q")[_MAX_ENTRIES:]
    return _Journal(
        pid=int(pid),
        rank=int(rank) if rank.isdecimal() else None,
        start=int(start) / 1e9,
        chip=chip,
        capacity=int(capacity),
        lenient=lenient == "1",
        entries=[fields[first : first + _ENTRY_FIELDS] for first in firsts],
        numbers=memoryview(numbers).cast("q"),
        records=[MemoryRecord(path, device) for device, has in enumerate(has_record) if has],
    )
