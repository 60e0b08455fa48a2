"""Collects the journals that a program's processes keep (see csrc/runtime/report/journal.cpp)."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from foothill.report import ledger, project, recording
from foothill.report.memory_record import FindLine, MemoryRecord
from foothill.report.model import NOWHERE, DeviceMemory, Finding, Kind, Run, Suppression, cause_of
from foothill.report.outcomes import SUFFIX, Outcomes, Place
from foothill.report.sources import Sources
from foothill.report.waivers import apply_comments

_HEADER_FIELDS = 7
_ENTRY_FIELDS = 12
_MAX_ENTRIES = 8192
_MAX_DEVICES = 64
_FIRST_CALLS = _MAX_ENTRIES + _MAX_DEVICES
_NUMBERS = _FIRST_CALLS + 2048


class Collector:
    """From now until `finish`, this process and those that it starts keep journals.

    Collectors nest, as when `foothill run` starts pytest: the outer one sees everything too.
    """

    def __init__(self, root: Path | None = None) -> None:
        names = recording.VARIABLE, ledger.VARIABLE, project.VARIABLE
        self._outer = {name: os.environ.get(name) for name in names}
        self._outer_test = recording.current_test()
        outer_directory = self._outer[recording.VARIABLE] or ""
        self._nested = os.path.isdir(outer_directory)
        self._base = Path.cwd()
        self._root = root or self._base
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
        os.environ[project.VARIABLE] = str(root or "")
        recording.follow_environment()

    def expect_no_writers(self, patience: float) -> None:
        """Once the program has ended, any process that keeps a journal has outlived it.

        Workers that are being torn down have `patience` seconds to go. The rest are a loss.
        """
        deadline = time.monotonic() + patience
        while (writers := _live_writers(self._directory)) and time.monotonic() < deadline:
            time.sleep(0.05)
        self._survivors = writers

    def read(self, chip: str, lenient: bool, status: int, program: str = "") -> Run:
        """The chip and the mode are as asked for, unless the program chose others for itself."""
        seconds = time.time() - self._start
        # First, because a process that is still alive may start another.
        expected = self._ledger.journals if self._ledger else 0
        journals = list(_read_journals(self._directory))
        chips = sorted({journal.chip for journal in journals})
        sources = Sources(self._base, self._root)
        outcomes = Outcomes(sessions := _files(self._directory, SUFFIX))
        operators = sum((journal.operators for journal in journals), collections.Counter[str]())
        return Run(
            chip=chip if chip in chips or not chips else ", ".join(chips),
            lenient=lenient or any(journal.lenient for journal in journals),
            status=status,
            seconds=seconds,
            findings=[
                *self._losses(expected, journals),
                *self._unfinished(),
                *self._merge(journals, outcomes, sources),
            ],
            memory=[
                use for journal in journals for use in journal.memory(self._start, sources.line)
            ],
            operators=dict(sorted(operators.items())),
            detected_races=all(journal.detected_races for journal in journals),
            program="" if sessions else program,
            passed_tests=frozenset(outcomes.passed),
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

    def _merge(
        self, journals: list["_Journal"], outcomes: Outcomes, sources: Sources
    ) -> list[Finding]:
        counts: collections.Counter[Finding] = collections.Counter()
        ranks = collections.defaultdict(set)
        tests = collections.defaultdict(set)
        describe = functools.cache(functools.partial(_finding, sources=sources))
        for journal in journals:
            meetings = list(journal.meetings())
            expected = _expected(meetings, outcomes)
            for entry, test, count in meetings:
                key = describe(entry)
                if (entry, test) in expected:
                    key = dataclasses.replace(key, suppression=Suppression.TEST, reason="")
                counts[key] += count
                if test not in ("", self._outer_test):
                    tests[key].add(test)
                if journal.rank is not None:
                    ranks[key].add(journal.rank)
        merged = (
            dataclasses.replace(
                key, count=count, ranks=tuple(sorted(ranks[key])), tests=tuple(sorted(tests[key]))
            )
            for key, count in counts.items()
        )
        return sorted(merged, key=lambda it: (it.source, it.kind.order, it.operator, it.detail))


class _Entry(NamedTuple):
    kind: Kind
    operator: str
    source: Place
    library: Place
    other: Place
    detail: str
    fix: str
    evidence: str
    reference: str


def _finding(entry: _Entry, sources: Sources) -> Finding:
    other = sources.line_in_statement(*entry.other)
    is_cited = entry.evidence and entry.reference
    finding = Finding(
        entry.kind,
        entry.operator,
        entry.detail if other == NOWHERE else f"{entry.detail} at {other}",
        entry.fix,
        sources.line_in_statement(*entry.source),
        sources.line(*entry.library),
        count=0,
        ranks=(),
        evidence=entry.evidence if is_cited else "",
        reference=entry.reference if is_cited else "",
        other=other,
    )
    return apply_comments(finding, sources.comments(*entry.source))


def _expected(
    meetings: list[tuple[_Entry, str, int]], outcomes: Outcomes
) -> set[tuple[_Entry, str]]:
    """The refusals that a test expected every time that it met them."""
    groups = collections.defaultdict(list)
    for entry, test, count in meetings:
        if entry.kind is Kind.REFUSAL:
            places = frozenset(place for place in (entry.source, entry.library) if place[0])
            refusal = cause_of(f"{entry.operator}: {entry.detail}")
            groups[test, refusal, places].append((entry, count))
    return {
        (entry, test)
        for (test, refusal, places), met in groups.items()
        if sum(count for _, count in met) <= outcomes.times_expected(test, refusal, places)
        for entry, _ in met
    }


@dataclasses.dataclass
class _Journal:
    pid: int
    rank: int | None
    start: float
    chip: str
    capacity: int
    lenient: bool
    detected_races: bool
    entries: list[_Entry]
    tests: list[str]
    operators: collections.Counter[str]
    numbers: memoryview
    records: list[MemoryRecord]

    @property
    def is_whole(self) -> bool:
        """An entry is written before it is counted, so every count must have one."""
        return not any(self.numbers[len(self.entries) : _MAX_ENTRIES])

    def meetings(self) -> Iterator[tuple[_Entry, str, int]]:
        """How often each entry was met in each test. Outside any, the test is empty."""
        starts: dict[int, list[tuple[str, int]]] = collections.defaultdict(list)
        test = ""
        for field in self.tests:
            if field.startswith(":"):
                test = field[1:]
            else:
                index, count = map(int, field.split())
                starts[index].append((test, count))
        for index, entry in enumerate(self.entries):
            marks = [*(starts[index] or [("", 0)]), ("", self.numbers[index])]
            for (test, before), (_, after) in itertools.pairwise(marks):
                # A process can die between writing an entry and counting it.
                yield entry, test, max(after - before, 1)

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
    for path in _files(directory, ".numbers"):
        pid = path.stem.rpartition("-")[2]
        with contextlib.suppress(OSError):
            if os.fsencode(path.name) in Path("/proc", pid, "maps").read_bytes():
                writers.add(int(pid))
    return sorted(writers)


def _files(directory: str, suffix: str) -> list[Path]:
    names = (Path(folder, name) for folder, _, names in os.walk(directory) for name in names)
    return sorted(path for path in names if path.suffix == suffix)


def _fields(path: Path) -> list[str]:
    """Each ends in a zero byte. A file appears with its first field."""
    data = path.read_bytes() if path.exists() else b""
    return [os.fsdecode(field) for field in data.split(b"\0")[:-1]]


def _entry(fields: list[str]) -> _Entry:
    kind, operator, *lines, detail, fix, evidence, reference = fields
    source, library, other = ((lines[first], int(lines[first + 1])) for first in (0, 2, 4))
    return _Entry(
        list(Kind)[int(kind)], operator, source, library, other, detail, fix, evidence, reference
    )


def _read_journals(directory: str) -> Iterator[_Journal]:
    """Leaves out those that cannot be read. The ledger shows that they are missing."""
    for path in _files(directory, ".text"):
        with contextlib.suppress(OSError, ValueError):
            yield _read_journal(path)


def _read_journal(path: Path) -> _Journal:
    # A writer may be alive, or may have been killed. So the counts are read before their entries,
    # and whatever is unfinished is left out.
    numbers = path.with_suffix(".numbers").read_bytes()
    if len(numbers) != 8 * _NUMBERS:
        raise ValueError(f"{path} has the wrong size")
    counts, fields = memoryview(numbers).cast("q"), _fields(path)
    pid, rank, start, chip, capacity, lenient, races = fields[:_HEADER_FIELDS]
    firsts = range(_HEADER_FIELDS, len(fields) - _ENTRY_FIELDS + 1, _ENTRY_FIELDS)
    has_record = counts[_MAX_ENTRIES:_FIRST_CALLS]
    operators = collections.Counter[str]()
    for name, calls in zip(
        _fields(path.with_suffix(".operators")), counts[_FIRST_CALLS:], strict=False
    ):
        operators[name] += calls
    return _Journal(
        pid=int(pid),
        rank=int(rank) if rank.isdecimal() else None,
        start=int(start) / 1e9,
        chip=chip,
        capacity=int(capacity),
        lenient=lenient == "1",
        detected_races=races == "1",
        entries=[_entry(fields[first : first + _ENTRY_FIELDS]) for first in firsts],
        tests=_fields(path.with_suffix(".tests")),
        operators=operators,
        numbers=counts,
        records=[MemoryRecord(path, device) for device, has in enumerate(has_record) if has],
    )
