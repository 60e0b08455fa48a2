"""The contents of a report."""

import dataclasses
import enum
import functools
import hashlib
import itertools
import re
import signal
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from foothill import _chips
from foothill._activation import split_list
from foothill.report.breakdown import Breakdown


class Kind(enum.Enum):
    """Gravest first, in the order of FindingKind in csrc/runtime/report/findings.h."""

    REFUSAL = "refusal"
    RACE = "race"
    GAP = "gap"
    LOST = "lost"
    FALLBACK = "fallback"
    DOUBT = "doubt"
    UNDOCUMENTED = "undocumented"
    PRECISION = "precision"
    DEFECT = "defect"
    CONVERSION = "conversion"
    SYNC = "sync"

    @property
    def order(self) -> int:
        return list(Kind).index(self)

    @property
    def noun(self) -> str:
        return _NOUNS[self]


_NOUNS = {
    Kind.REFUSAL: "refusal",
    Kind.RACE: "race",
    Kind.GAP: "gap",
    Kind.LOST: "lost record",
    Kind.FALLBACK: "CPU fallback",
    Kind.DOUBT: "doubt",
    Kind.UNDOCUMENTED: "undocumented dtype",
    Kind.PRECISION: "precision change",
    Kind.DEFECT: "upstream defect",
    Kind.CONVERSION: "format conversion",
    Kind.SYNC: "host synchronisation",
}


# What went unchecked could have been of any kind, so these fail every gate.
UNCHECKED = Kind.GAP, Kind.LOST


def parse_kinds(text: str) -> list[Kind]:
    """Reads a list such as "refusal,fallback", or "Refusals, CPU fallbacks"."""

    def fold(name: str) -> str:
        return "".join(filter(str.isalnum, name)).lower().removesuffix("s")

    names = {fold(name): kind for kind in Kind for name in (kind.value, kind.noun)}
    kinds = []
    for item in split_list(text) or [text]:
        for name in [item] if fold(item) in names else item.split() or [item]:
            if fold(name) not in names:
                choices = ", ".join(kind.value for kind in Kind)
                raise ValueError(f"unknown kind '{name}'; choose from {choices}")
            kinds.append(names[fold(name)])
    return kinds


class Suppression(enum.Enum):
    """Why a finding does not fail a gate."""

    TEST = "test"
    COMMENT = "comment"
    CONFIG = "config"
    BASELINE = "baseline"

    @property
    def phrase(self) -> str:
        return {
            Suppression.TEST: "expected by tests",
            Suppression.COMMENT: "waived by comments",
            Suppression.CONFIG: "waived in pyproject.toml",
            Suppression.BASELINE: "in the baseline",
        }[self]


@dataclasses.dataclass(frozen=True)
class Statement:
    """A place in terms that outlast edits elsewhere, and are the same in every checkout."""

    file: str  # Relative to the project's root.
    function: str  # Such as "Model.forward". Empty at the top level.
    code: str  # All of it, on one line and without comments.
    occurrence: int = 1  # Among the function's equal statements. The line, if it has no source.

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> "Statement":
        file, function, code = (str(fields.get(name, "")) for name in ("file", "function", "code"))
        return Statement(file, function, code, int(fields.get("occurrence", 1)))

    @functools.cached_property
    def key(self) -> tuple[str, str, str, int]:
        """Leaves out what a formatter changes."""
        code = re.sub(r",(?=[)\]}])", "", "".join(self.code.split())).replace("'", '"')
        return self.file, self.function, code, self.occurrence


@dataclasses.dataclass(frozen=True, order=True)
class SourceLine:
    file: str
    line: int
    code: str = ""
    # In site-packages, which `file` is then relative to.
    installed: bool = dataclasses.field(default=False, compare=False)
    known_statement: Statement | None = dataclasses.field(default=None, compare=False)

    @property
    def statement(self) -> Statement:
        return self.known_statement or Statement(self.file, "", self.code, self.line or 1)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.file else "(no Python source)"


NOWHERE = SourceLine("", 0)


@dataclasses.dataclass(frozen=True)
class Finding:
    kind: Kind
    operator: str
    detail: str
    fix: str
    source: SourceLine
    library: SourceLine  # Where the call left the library that it went through.
    count: int
    ranks: tuple[int, ...]
    evidence: str = ""  # How Foothill knows that a card does so. Empty for its own gaps and losses.
    reference: str = ""  # Where that evidence is.
    other: SourceLine = NOWHERE  # A race's earlier access, which `detail` ends with.
    tests: tuple[str, ...] = ()  # The pytest node IDs of those that met it.
    suppression: Suppression | None = None
    reason: str = ""  # A waiver's own, or why a comment that tries to waive it does not.

    @property
    def in_library(self) -> bool:
        """Whether a library made the call, rather than the user's own code."""
        return self.library != NOWHERE or self.source.installed

    @property
    def caller(self) -> SourceLine:
        """The line that made the call, whoever wrote it."""
        return self.source if self.library == NOWHERE else self.library

    @property
    def advice(self) -> str:
        """The fix, if the reader can apply it. Only a setting reaches into a library."""
        return "" if self.in_library and not _SETTING.search(self.fix) else self.fix

    @property
    def bare_detail(self) -> str:
        return self.detail.removesuffix(f" at {self.other}")

    @property
    def cause(self) -> str:
        return cause_of(self.bare_detail)

    @property
    def rule(self) -> tuple[Kind, str, str]:
        """What findings on any line and of any operator share when they say the same thing."""
        return self.kind, self.cause.partition(", but got ")[0], self.fix

    @property
    def fingerprint(self) -> str:
        """The same in every checkout, and after lines move."""
        places = *self.source.statement.key, self.library.file, *self.other.statement.key
        text = "\0".join([self.kind.value, self.operator, self.cause, *map(str, places)])
        return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


_SETTING = re.compile(r"\b[A-Z]+(_[A-Z]+)+=|\btorch(_npu)?\.npu\.(set_|config\.|conv\.|matmul\.)")
_OTHER_CHIPS = re.compile(r"; chips (that do|without this limit): .*")
# Digits within a word, as in float64 or 310P, are not a number.
_NUMBER = r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?!\w)"
_NUMBERS = re.compile(rf"{_NUMBER}(?:, {_NUMBER})*")


def without_other_chips(detail: str) -> str:
    return _OTHER_CHIPS.sub("", detail)


@functools.lru_cache(4096)
def cause_of(detail: str) -> str:
    """A finding's text, without the sizes and the chips' names that vary from run to run."""
    text = re.sub(r"\bAscend\d\w+", "this chip", without_other_chips(detail))
    return _NUMBERS.sub("N", text)


@dataclasses.dataclass(frozen=True)
class DeviceMemory:
    """One process's use of one device, in bytes."""

    device: int
    pid: int
    rank: int | None
    capacity: int
    largest_failed: int  # The largest request that did not fit, or 0.
    start_seconds: float  # Since the run began.
    step_seconds: float
    peaks: Sequence[int]  # The most that was allocated during each step.
    breakdown: Breakdown | None = None

    @property
    def peak(self) -> int:
        return max(self.peaks, default=0)

    @property
    def name(self) -> str:
        return f"npu:{self.device}" + ("" if self.rank is None else f" (rank {self.rank})")

    def describe(self) -> str:
        text = f"{size(self.peak)} of {size(self.capacity)} ({self.peak / self.capacity:.0%})"
        if self.largest_failed:
            text += f", and a request for {size(self.largest_failed)} did not fit"
        return text


@dataclasses.dataclass(frozen=True)
class DryRun:
    world: int | None  # These two are None without --world.
    rank: int | None
    steps: int
    stopped_before: str  # What the program was about to do, such as "remove last.pt". May be empty.
    stopped_at: SourceLine
    placeholders: Sequence[Finding]
    bounds: Sequence[Finding]
    kept_files: Sequence[str]
    removed_files: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Run:
    """One run of the program, as one chip, with all of its processes."""

    chip: str
    lenient: bool
    status: int  # Negative for the signal that ended it.
    seconds: float
    findings: Sequence[Finding]
    memory: Sequence[DeviceMemory]
    dry: DryRun | None = None
    operators: Mapping[str, int] = dataclasses.field(default_factory=dict)  # Ascend's, with calls.
    required_chip: str = ""  # What it was told to be, if that was more than a default.
    detected_races: bool = True
    program: str = ""  # Names the command, alike in every checkout. Empty for a pytest session.
    passed_tests: frozenset[str] = frozenset()

    @functools.cached_property
    def family(self) -> str:
        """A list, if the program's processes chose chips of several families."""
        return ", ".join(sorted(set(map(family_of, split_list(self.chip)))))

    def finished(self, kind: Kind) -> frozenset[str]:
        """The tests, or the program, that would have shown each of their findings of a kind."""
        is_blind = self.dry or not self.used_device or self.number_of(Kind.LOST)
        if is_blind or (kind is Kind.RACE and not self.detected_races):
            return frozenset()
        return frozenset([self.program]) if self.program and not self.status else self.passed_tests

    @property
    def open_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.suppression]

    @property
    def used_device(self) -> bool:
        # A program that stays on the CPU can meet these two.
        idle = Kind.SYNC, Kind.DEFECT
        return bool(self.memory) or any(finding.kind not in idle for finding in self.findings)

    def number_of(self, kind: Kind) -> int:
        """How many distinct open findings there are, however often each came up."""
        return sum(finding.kind is kind for finding in self.open_findings)

    def verdict(self) -> str:
        numbers = {kind: self.number_of(kind) for kind in Kind if kind is not Kind.SYNC}
        found = [plural(number, kind.noun) for kind, number in numbers.items() if number]
        if not self.used_device:
            found.append("the npu device was not used")
        known = any(it.suppression and it.kind is not Kind.SYNC for it in self.findings)
        return ", ".join(found) or f"no {'new' if known else 'portability'} findings"

    def headline(self) -> str:
        text = f"{self.chip}{' (lenient)' if self.lenient else ''}: {self.verdict()}"
        return f"{text}; {self.ending()}" if self.status else text

    def ending(self) -> str:
        if self.status >= 0:
            return f"exit status {self.status}"
        names = {number.value: number.name for number in signal.Signals}
        return f"killed by {names.get(-self.status, f'signal {-self.status}')}"

    def fullest_devices(self) -> list[DeviceMemory]:
        """For each device, the process that came nearest to its capacity."""
        by_need = sorted(self.memory, key=lambda use: (use.device, use.largest_failed, use.peak))
        return list({use.device: use for use in by_need}.values())


@dataclasses.dataclass(frozen=True)
class Report:
    command: Sequence[str]
    directory: str  # What relative file names are relative to.
    runs: Sequence[Run]
    fail_on: Sequence[Kind] = ()  # With any, an open finding of these or of UNCHECKED fails it.

    def kinds_among(self, kinds: Iterable[Kind]) -> list[Kind]:
        found = {finding.kind for run in self.runs for finding in run.open_findings}
        return sorted(found.intersection(kinds), key=lambda kind: kind.order)

    def counts_by_chip(self) -> list[tuple[list[Finding], list[int]]]:
        """Each cause's open findings, and their calls in every run."""
        faults = [[it for it in run.open_findings if it.kind is not Kind.SYNC] for run in self.runs]
        calls = [{it[0].rule: sum(each.count for each in it) for it in by_cause(f)} for f in faults]
        return [
            (cause, [each.get(cause[0].rule, 0) for each in calls])
            for cause in by_cause(itertools.chain(*faults))
        ]


def family_of(chip: str) -> str:
    return _chips.find_chip(chip).family


def by_line(findings: Iterable[Finding]) -> list[tuple[SourceLine, list[Finding]]]:
    ordered = sorted(findings, key=lambda finding: (finding.source, finding.kind.order))
    return [
        (source, list(group))
        for source, group in itertools.groupby(ordered, key=lambda finding: finding.source)
    ]


def by_caller(findings: Iterable[Finding]) -> list[tuple[SourceLine, list[Finding]]]:
    lines: dict[SourceLine, list[Finding]] = {}
    for finding in findings:
        lines.setdefault(finding.caller, []).append(finding)
    return sorted(lines.items(), key=lambda row: row[0])


def by_cause(findings: Iterable[Finding]) -> list[list[Finding]]:
    """The gravest kind first, and within it the cause with the most findings."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.rule, []).append(finding)
    return sorted(groups.values(), key=lambda group: (group[0].kind.order, -len(group)))


def some_of(names: Iterable[str], most: int | None) -> str:
    """The first distinct ones, as in "add, mul and 3 more"."""
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - len(shown := distinct[:most])
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"):  # noqa: B007
        if number < 1024:
            break
        number /= 1024
    return f"{number:.1f}".removesuffix(".0") + f" {unit}"
