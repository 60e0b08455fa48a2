"""What a report knows of pytest's tests: their names, and the refusals that they expect."""

import json
import sys

import pytest
from support import run

TESTS = """
import contextlib, unittest, pytest, torch

def refused():
    return torch.ones(1, 1, 2, 2).npu().to(memory_format=torch.channels_last)

def swallowed():
    with contextlib.suppress(RuntimeError):
        refused()

def test_raises():
    with pytest.raises(RuntimeError, match="contiguous_format"):
        refused()

def test_raises_by_call():
    pytest.raises(RuntimeError, refused)

@pytest.mark.xfail(strict=True)
def test_xfail():
    refused()

class Case(unittest.TestCase):
    def test_unittest(self):
        with self.assertRaises(RuntimeError):
            refused()

def test_wrapped():
    with pytest.raises(KeyError):
        try:
            swallowed()
        finally:
            raise KeyError

@pytest.mark.xfail
def test_xfail_for_another_reason():
    swallowed()
    assert False

def test_once_of_twice():
    with pytest.raises(RuntimeError):
        refused()
    swallowed()

@pytest.mark.parametrize("case", ["a", "b c"])
def test_widens(case):
    torch.ones(1).npu().double()
"""
EXPECTING = ["Case::test_unittest", "test_raises", "test_raises_by_call", "test_xfail"]
PYTEST = ["-m", "pytest", "-p", "foothill.pytest_plugin", "-p", "xdist", "-p", "no:cacheprovider"]


def session(*words, launcher=()):
    command = [sys.executable, *launcher, *PYTEST, *words]
    return run(command, check=False, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})


@pytest.mark.parametrize(
    ("launcher", "words"),
    [
        ((), ["--npu-report=r.json", "-n1"]),
        (("-m", "foothill", "run", "--lenient", "--report=r.json"), []),
    ],
    ids=["plugin and worker", "launcher and lenient"],
)
def test_only_a_refusal_that_reaches_the_test_is_expected(project, launcher, words):
    (project / "test_it.py").write_text(TESTS)
    result = session(*words, launcher=launcher)
    assert "7 passed, 2 xfailed" in result.stdout, result.stdout

    met = {}
    for finding in json.loads((project / "r.json").read_text())["runs"][0]["findings"]:
        names = [test.removeprefix("test_it.py::") for test in finding["tests"]]
        met[finding["kind"], finding["accepted"]] = names
    assert met == {
        ("refusal", "test"): EXPECTING,
        ("refusal", None): ["test_once_of_twice", "test_wrapped", "test_xfail_for_another_reason"],
        ("precision", None): ["test_widens[a]", "test_widens[b c]"],
    }
    assert "in test_it.py::test_widens[a] and 1 more" in result.stdout + result.stderr


def test_from_a_failing_gate_to_a_green_one_that_catches_a_new_fault(project):
    (project / "pyproject.toml").write_text(
        "[tool.foothill]\nchip = ['A2', 'A3']\nbaseline = 'known.json'\nreport = 'r.sarif'"
    )
    (project / "test_it.py").write_text(TESTS)
    assert "there is no baseline" in session("--npu").stderr
    assert session("--npu-update-baseline").returncode == 0
    assert (project / "known.json").read_text().count('"chips": ["A2", "A3"]') == 2

    planted = "import torch\ndef test_new(): torch.ones(2).npu().mode()\n"
    (project / "test_it.py").write_text(planted + TESTS)
    result = session("--npu-chip=A3", "-k", "new or raises or widens")
    assert result.returncode == 1 and "failed on fallback" in result.stdout
    assert "test_it.py:2" in result.stdout and "stale" not in result.stdout
    assert "keeps 1 finding whose test" in result.stdout
    results = json.loads((project / "r.sarif").read_text())["runs"][0]["results"]
    assert [(it["ruleId"], it["level"]) for it in results] == [
        ("fallback", "error"),
        ("precision", "note"),
    ]
