"""Findings for code review: SARIF, and GitHub's annotations."""

import dataclasses
import json
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from report.gating import gate

from foothill.report import github, sarif
from foothill.report.model import NOWHERE, Finding, Kind, Report, Run, SourceLine

pytestmark = pytest.mark.usefixtures("project")

AWKWARD = "50% {0} [a](b)\r\n::error::x ##[error]y"
FILE = "a, b: 100%.py"


def awkward_report():
    finding = Finding(Kind.REFUSAL, "op", AWKWARD, "", SourceLine(FILE, 3), NOWHERE, 1, ())
    nowhere = dataclasses.replace(finding, kind=Kind.DOUBT, detail="", source=NOWHERE)
    runs = [Run(chip, False, 0, 0, [finding, nowhere], []) for chip in ("A2", "A3")]
    return Report([], str(Path.cwd() / "below"), runs, [Kind.REFUSAL])


def test_sarif_names_lines_from_the_top_of_the_repository(project, monkeypatch):
    (project / "code").mkdir()
    monkeypatch.chdir("code")
    code = "x.double()\nx.mode()\nx.cpu()\nx.mode()  # foothill: ignore[fallback]"
    gate(code, report=["r.sarif"], fail_on=["fallback"])
    log = json.loads(Path("r.sarif").read_text())
    (run,) = log["runs"]
    assert log["version"] == "2.1.0"
    assert run["originalUriBaseIds"]["SRCROOT"]["uri"] == project.as_uri() + "/"
    found = []
    for result in run["results"]:
        assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
        place = result["locations"][0]["physicalLocation"]
        assert place["artifactLocation"]["uri"] == "code/program.py"
        found.append((result["ruleId"], result["level"], place["region"]["startLine"]))
    assert found == [("fallback", "error", 2), ("precision", "warning", 1)]


def test_fingerprints_outlast_moved_lines():
    def fingerprints(code):
        return [it["fingerprint"] for it in gate(code).faults]

    first = fingerprints("x.double()\nx.double()")
    assert len(set(first)) == 2 and fingerprints("\n\nx.double()\n\nx.double()") == first


def test_users_text_stays_text_in_sarif():
    result, nowhere = sarif.to_sarif(awkward_report())["runs"][0]["results"]
    text = result["message"]["text"]
    assert text == "On A2, A3, op: 50% {{0}} \\[a\\](b)\r\n::error::x ##\\[error\\]y"
    uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
    assert re.fullmatch(r"[\w/%.]+", uri) and unquote(uri) == f"below/{FILE}"
    assert nowhere["locations"]


def test_users_text_stays_text_in_annotations(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    first, second = github.annotations(awkward_report()).splitlines()
    level, properties, message = re.fullmatch(r"::(\w+) (.*?)::(.*)", first).groups()
    assert (level, unquote(message)) == ("error", f"op: {AWKWARD}")
    assert dict(map(unquote, each.split("=")) for each in properties.split(",")) == {
        "title": "Foothill: refusal on A2, A3",
        "file": f"below/{FILE}",
        "line": "3",
    }
    assert second.startswith("::warning title=") and "file=" not in second


def test_the_runner_takes_nothing_in_a_summary_for_a_command(monkeypatch):
    code = "x.double(); '##[error]mine'\nx.mode()  # foothill: ignore[fallback]"
    assert "::" not in gate(code).text
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    text = gate(code, fail_on=["precision"]).text
    (obeyed,) = re.sub(r"(?s)::stop-commands::(\w+)\n.*?\n::\1::", "", text).split("\n\n")[-1:]
    assert "mine" in text and "mine" not in obeyed
    assert re.fullmatch(r"\n?::error title=.*,file=program.py,line=1::to: .*\n", obeyed)
