"""Report files. docs/guide/reports.md defines the JSON format: add fields, but never change one."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import foothill
from foothill._files import check_writable, write_whole
from foothill.report import dry, fit, sarif
from foothill.report.model import NOWHERE, DeviceMemory, Finding, Report, Run, SourceLine

FORMAT_VERSION = 1


def check_path(name: str) -> Path:
    """Raises ValueError now, rather than after a long run, if no report can be written there."""
    path = Path(os.path.expanduser(name)).absolute()
    if path.suffix.lower() not in (".json", ".html", ".sarif"):
        raise ValueError(f"a report's name must end in .json, .html or .sarif, but got '{name}'")
    try:
        check_writable(path)
    except OSError as error:
        raise ValueError(f"cannot write '{name}': {error.strerror}") from None
    return path


def write_all(report: Report, paths: Iterable[Path]) -> list[str]:
    """Returns what went wrong."""
    complaints = []
    for path in paths:
        try:
            write(report, path)
        except OSError as error:
            complaints.append(f"cannot write '{path}': {error.strerror}")
    return complaints


def write(report: Report, path: Path) -> None:
    if path.suffix.lower() == ".json":
        text = json.dumps(to_json(report), indent=1) + "\n"
    elif path.suffix.lower() == ".sarif":
        text = json.dumps(sarif.to_sarif(report), indent=1, ensure_ascii=False) + "\n"
    else:
        from foothill.report import page

        text = page.render(report)
    # File names need not be valid text.
    write_whole(path, text.encode(errors="replace"))


def to_json(report: Report) -> dict[str, object]:
    return {
        "format": "foothill-report",
        "version": FORMAT_VERSION,
        "foothill": foothill.__version__,
        "command": list(report.command),
        "directory": report.directory,
        "runs": [_run(run) for run in report.runs],
    }


def _run(run: Run) -> dict[str, object]:
    return {
        "chip": run.chip,
        "lenient": run.lenient,
        "exit_status": run.status,
        "seconds": round(run.seconds, 3),
        "findings": [_finding(finding) for finding in run.findings],
        "operators": dict(run.operators),
        "memory": [_memory(use, run) for use in run.memory],
        **({"dry": dry.to_json(run.dry)} if run.dry else {}),
    }


def _finding(finding: Finding) -> dict[str, object]:
    return {
        "kind": finding.kind.value,
        "operator": finding.operator,
        "detail": finding.detail,
        "fix": finding.fix,
        "evidence": finding.evidence or None,
        "reference": finding.reference or None,
        "source": _source(finding.source),
        "library": _source(finding.library),
        "count": finding.count,
        "ranks": list(finding.ranks),
        "tests": list(finding.tests),
        "accepted": finding.suppression and finding.suppression.value,
        "reason": finding.reason or None,
        "fingerprint": finding.fingerprint,
    }


def _source(source: SourceLine) -> dict[str, object] | None:
    if source == NOWHERE:
        return None
    return {"file": source.file, "line": source.line, "code": source.code}


def _memory(use: DeviceMemory, run: Run) -> dict[str, object]:
    return {
        "device": use.device,
        "pid": use.pid,
        "rank": use.rank,
        "capacity_bytes": use.capacity,
        "peak_bytes": use.peak,
        "largest_failed_bytes": use.largest_failed,
        "timeline": {
            "start_seconds": round(use.start_seconds, 3),
            "step_seconds": use.step_seconds,
            "peak_bytes": list(use.peaks),
        },
        **(fit.to_json(use.breakdown, run, _source) if use.breakdown else {}),
    }
