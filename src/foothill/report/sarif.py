"""The report as SARIF 2.1.0. It has one run for all chips, since GitHub takes no more."""

import os
import re
from urllib.parse import quote

import foothill
from foothill.report.alerts import Alert, Repository, alerts_of
from foothill.report.model import UNCHECKED, Kind, Report, SourceLine

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_ERRORS = Kind.REFUSAL, Kind.RACE, *UNCHECKED


def to_sarif(report: Report) -> dict[str, object]:
    repository = Repository(report)
    rules = [
        {
            "id": kind.value,
            "shortDescription": {"text": kind.noun[0].upper() + kind.noun[1:]},
            "defaultConfiguration": {"level": "error" if kind in _ERRORS else "warning"},
        }
        for kind in Kind
    ]
    invocations = [
        {"executionSuccessful": run.status == 0, "properties": {"chip": run.chip}}
        for run in report.runs
    ]
    run = {
        "tool": {"driver": {"name": "Foothill", "version": foothill.__version__, "rules": rules}},
        "invocations": invocations,
        "originalUriBaseIds": {
            "SRCROOT": {"uri": repository.top.absolute().as_uri().rstrip("/") + "/"}
        },
        "results": [_result(alert, report, repository) for alert in alerts_of(report)],
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _result(alert: Alert, report: Report, repository: Repository) -> dict[str, object]:
    finding = alert.finding
    is_error = alert.fails_gate if report.fail_on else finding.kind in _ERRORS
    result: dict[str, object] = {
        "ruleId": finding.kind.value,
        "ruleIndex": finding.kind.order,
        "level": "error" if is_error else "warning",
        "message": {"text": _literal(f"On {', '.join(alert.chips)}, {alert.text}")},
        # GitHub rejects a whole file in which one result has no place.
        "locations": [_location(finding.source, repository) or _in_file(".")],
        "partialFingerprints": {"foothill/v1": finding.fingerprint},
        "properties": {"chips": alert.chips, "tests": sorted(alert.tests)},
    }
    if other := _location(finding.other, repository):
        result["relatedLocations"] = [other | {"message": {"text": "The earlier access"}}]
    if finding.suppression:
        known = {"kind": "external", "justification": finding.suppression.phrase}
        result |= {"level": "note", "suppressions": [known]}
    elif any(it.suppression for run in report.runs for it in run.findings):
        result["suppressions"] = []  # Either all results have the field, or none has.
    return result


def _location(source: SourceLine, repository: Repository) -> dict[str, object] | None:
    if (name := repository.name_of(source)) is None:
        return None
    return _in_file(
        name, region={"startLine": max(source.line, 1), "snippet": {"text": source.code}}
    )


def _in_file(name: str, **region: object) -> dict[str, object]:
    file = {"uri": quote(os.fsencode(name)), "uriBaseId": "SRCROOT"}
    return {"physicalLocation": {"artifactLocation": file, **region}}


def _literal(text: str) -> str:
    """In a message, {0} is a placeholder and [a](b) a link (sections 3.11.5 and 3.11.6)."""
    if "](" in text:
        text = re.sub(r"[][\\]", r"\\\g<0>", text)
    return text.replace("{", "{{").replace("}", "}}")
