"""A gate passes only a run that was checked, and had no new finding of the kinds that it names."""

import argparse
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from foothill import _chips
from foothill._files import check_writable
from foothill.report import files, github, recording
from foothill.report.baseline import Baseline, Entry, Review
from foothill.report.config import Config
from foothill.report.model import (
    UNCHECKED,
    Kind,
    Report,
    Run,
    Suppression,
    family_of,
    parse_kinds,
    plural,
    printable,
)

_MAX_LISTED = 5
# Every program waits for its results somewhere.
_FAULTS: list[Kind] = [kind for kind in Kind if kind is not Kind.SYNC]


@dataclasses.dataclass(frozen=True)
class Verdict:
    text: str  # Whole lines, to be shown.
    passed: bool


class Gate:
    """All that `foothill run` and the pytest plugin do with finished runs."""

    # The options that it reads, which pyproject.toml may fill in.
    OPTIONS = "fail_on", "baseline", "report", "full", "no_races"

    def __init__(self, options: argparse.Namespace, config: Config) -> None:
        """Raises ValueError now, rather than after a long run, if an option has a mistake."""
        self.root, self._waivers = config.root, config.waivers
        self._updates, self._full = bool(options.update_baseline), bool(options.full)
        self._paths = [files.check_path(name) for name in options.report or ()]
        self._kinds = [kind for text in options.fail_on or () for kind in parse_kinds(text)]
        self._needs_races = Kind.RACE in self._kinds
        recording.choose_races(off=options.no_races, gated=self._needs_races)
        self._baseline = None
        if options.baseline not in (None, False):
            self._baseline = self._open_baseline(options.baseline)
            self._kinds = self._kinds or _FAULTS
        elif self._updates:
            raise ValueError("there is no baseline to update: name its file too")

    def summary(self, run: Run, *, colour: bool) -> str:
        if not (run.findings or run.memory or run.dry):  # Then rich need not be imported.
            return f"foothill: {run.headline()}\n"
        from foothill.report import terminal

        text = terminal.summary(self._judge(run), self._kinds, colour=colour, full=self._full)
        return github.inert(text)

    def conclude(self, report: Report, *, colour: bool = False, ran: bool = True) -> Verdict:
        """Updates the baseline if it should, compares the chips, and writes the report's files."""
        notes: list[str] = []
        troubles = []
        if self._baseline and ran:
            waived = dataclasses.replace(report, runs=[self._waive(run) for run in report.runs])
            review = self._baseline.review(waived, {*_FAULTS, *self._kinds})
            try:
                if self._updates:
                    self._baseline.write([*review.met, *review.new, *review.unchecked])
                notes += self._describe(review, waived, self._baseline.path.name)
            except OSError as error:
                troubles.append(f"cannot write '{self._baseline.path}': {error.strerror}")
        runs = [self._judge(run) for run in report.runs]
        report = dataclasses.replace(report, runs=runs, fail_on=self._kinds)
        troubles += files.write_all(report, self._paths)
        if ran:
            troubles += complaints(report, self._kinds)
            troubles += [
                f"failed: race detection was off on {run.chip}"
                for run in runs
                if self._needs_races and not run.detected_races
            ]
        if self._baseline and report.kinds_among([Kind.GAP]):
            notes.append(
                "a baseline holds no gap: skip what meets it, or waive it with ignore[gap]"
            )
        text = "".join(f"foothill: {printable(line)}\n" for line in (*notes, *troubles))
        if len(runs) > 1:
            from foothill.report import terminal

            text = terminal.comparison(report, colour=colour, full=self._full) + text
        return Verdict(github.inert(text) + github.annotations(report), passed=not troubles)

    def _open_baseline(self, name: str) -> Baseline:
        path = Path(os.path.expanduser(name)).absolute()
        if os.path.realpath(path) in map(os.path.realpath, self._paths):
            raise ValueError(f"'{name}' cannot be both the baseline and a report")
        baseline = Baseline(path, self.root, may_be_missing=self._updates)
        try:
            if self._updates:
                check_writable(path)
        except OSError as error:
            raise ValueError(f"cannot write '{name}': {error.strerror}") from None
        return baseline

    def _judge(self, run: Run) -> Run:
        """Marks the findings that are waived or known."""
        run = self._waive(run)
        return self._baseline.apply(run) if self._baseline else run

    def _waive(self, run: Run) -> Run:
        findings = []
        for finding in run.findings:
            covering = (each for each in self._waivers if each.covers(finding, run.family))
            if not finding.suppression and (waiver := next(covering, None)):
                finding = dataclasses.replace(
                    finding, suppression=Suppression.CONFIG, reason=waiver.reason
                )
            findings.append(finding)
        return dataclasses.replace(run, findings=findings)

    def _describe(self, review: Review, report: Report, name: str) -> Iterator[str]:
        families = {run.family for run in report.runs}
        missed = [entry for entry in review.unchecked if entry.chip in families]
        if self._updates:
            kept = len(review.met) + len(review.unchecked)
            yield f"{name}: added {len(review.new):,}, kept {kept:,}, removed {len(review.stale):,}"
        elif review.stale:
            yield f"{name} has {plural(len(review.stale), 'stale finding')}; update it to drop them"
        yield from self._list(review.stale)
        if missed:
            yield (
                f"{name} keeps {plural(len(missed), 'finding')} whose test or command did not "
                "run to its end this time"
            )
            yield from self._list(missed if self._full else ())
        if self._updates and any(run.status for run in report.runs):
            yield f"the program failed, so {name} may lack what it would have met next"

    def _list(self, entries: Sequence[Entry]) -> Iterator[str]:
        listed = entries if self._full else entries[:_MAX_LISTED]
        yield from (f"  {entry}" for entry in listed)
        if len(listed) < len(entries):
            yield f"  ... and {len(entries) - len(listed):,} more"


def complaints(report: Report, fail_on: Sequence[Kind]) -> list[str]:
    """The reasons to fail."""
    if not fail_on:
        return []
    reasons = []
    if found := report.kinds_among([*fail_on, *UNCHECKED]):
        reasons.append(f"failed on {', '.join(kind.value for kind in found)}")
    for run in report.runs:
        if run.dry and run.dry.stopped_before and not run.dry.steps:
            reasons.append(f"failed: the dry run on {run.chip} was stopped before its first step")
        if not run.used_device:
            why = "the program put no tensor on the npu"
            if _chips.visible_devices() == 0:
                why = "ASCEND_RT_VISIBLE_DEVICES hides every device"
            reasons.append(f"failed: {why}, so nothing was checked on {run.chip}")
        if (chip := run.required_chip) and family_of(chip) not in run.family.split(", "):
            reasons.append(f"failed: the program chose {run.chip}, so {chip} was not checked")
    return reasons
