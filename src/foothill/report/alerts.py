"""Findings as code review shows them: once for all chips, at a line of the repository."""

import dataclasses
import os
from collections.abc import Collection
from pathlib import Path

from foothill.report import project
from foothill.report.model import (
    NOWHERE,
    UNCHECKED,
    Finding,
    Kind,
    Report,
    SourceLine,
    Suppression,
    some_of,
)


@dataclasses.dataclass(frozen=True)
class Alert:
    finding: Finding
    chips: Collection[str]
    tests: Collection[str]
    fails_gate: bool

    @property
    def title(self) -> str:
        return f"{self.finding.kind.noun} on {', '.join(self.chips)}"

    @property
    def text(self) -> str:
        finding = self.finding
        lines = [f"{finding.operator}: {finding.detail}"]
        if finding.library != NOWHERE:
            lines.append(f"Through {finding.library}")
        if self.tests:
            lines.append(f"In {some_of(sorted(self.tests), 3)}")
        if finding.evidence:
            lines.append(f"Evidence: {finding.evidence} ({finding.reference})")
        if finding.advice:
            lines.append(f"Fix: {finding.advice}")
        return "\n".join(lines)


def alerts_of(report: Report) -> list[Alert]:
    """Those that fail the gate come first. What is waived or expected is no alert."""
    gated = {*report.fail_on, *UNCHECKED} if report.fail_on else set()
    groups: dict[object, list[tuple[str, Finding]]] = {}
    for run in report.runs:
        for it in run.findings:
            is_fault = it.kind is not Kind.SYNC or it.kind in gated
            if is_fault and it.suppression in (None, Suppression.BASELINE):
                key = it.source, it.fingerprint, it.suppression
                groups.setdefault(key, []).append((run.chip, it))
    alerts = [
        Alert(
            first := group[0][1],
            chips=list(dict.fromkeys(chip for chip, _ in group)),
            tests={test for _, finding in group for test in finding.tests},
            fails_gate=first.kind in gated and not first.suppression,
        )
        for group in groups.values()
    ]
    return sorted(alerts, key=lambda it: (not it.fails_gate, it.finding.kind.order))


class Repository:
    """Review tools name files from the top of the checkout, wherever the program ran."""

    def __init__(self, report: Report) -> None:
        self._directory = Path(report.directory)
        *_, top = project.folders_above([self._directory])
        self.top = top if os.path.exists(top / ".git") else self._directory

    def name_of(self, source: SourceLine) -> str | None:
        """None if the line is in no file of it."""
        if source == NOWHERE or source.installed or source.file.startswith("<"):
            return None
        path = self._directory / source.file
        return str(path.relative_to(self.top)) if path.is_relative_to(self.top) else None
