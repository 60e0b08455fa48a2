"""Workflow commands, which GitHub Actions reads from a step's output."""

import os

from foothill.report.alerts import Alert, Repository, alerts_of
from foothill.report.model import Report

# GitHub shows ten of each level for a step, and fifty for a job.
_MAX_ANNOTATIONS = 50


def _is_watching() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def inert(text: str) -> str:
    """Whole lines that quote the user, made so that the runner takes none for a command."""
    if not _is_watching() or not text:
        return text
    token = os.urandom(16).hex()
    return f"\n::stop-commands::{token}\n{text}::{token}::\n"


def annotations(report: Report) -> str:
    if not _is_watching():
        return ""
    repository = Repository(report)
    new = [alert for alert in alerts_of(report) if not alert.finding.suppression]
    return "".join(_annotation(alert, repository) for alert in new[:_MAX_ANNOTATIONS])


def _annotation(alert: Alert, repository: Repository) -> str:
    properties = {"title": f"Foothill: {alert.title}"}
    if file := repository.name_of(alert.finding.source):
        properties |= {"file": file, "line": str(alert.finding.source.line)}
    listed = ",".join(
        f"{name}={_escape(value).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::{'error' if alert.fails_gate else 'warning'} {listed}::{_escape(alert.text)}\n"


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
