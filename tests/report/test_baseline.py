"""A baseline excuses the findings that it lists, wherever their lines move, and no others."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
from report.gating import gate
from support import ROOT, use_chip

pytestmark = pytest.mark.usefixtures("project")

OLD = """
def step():
    x.double()
    x.mode(0)
step()
"""
FILE = Path("known.json")


def update(code=None, **options):
    return gate(code, baseline=str(FILE), update_baseline=True, **options)


def check(code=None, **options):
    return gate(code, baseline=str(FILE), **options)


def test_it_makes_a_failing_gate_pass_and_reads_well():
    assert not gate(OLD, fail_on=["fallback"]).passed
    assert "known.json: added 2, kept 0, removed 0" in update().text
    result = check()
    assert result.passed and "no new findings" in result.text and "2 in the baseline" in result.text
    _, first, second, _ = FILE.read_text().splitlines()
    assert first.startswith('  {"file": "program.py", "function": "step", "code": "x.double()"')
    assert '"kind": "fallback"' in second and '"chips": ["A2"]' in second


@pytest.mark.parametrize(
    "edited",
    [
        "# A comment.\n\n\n" + OLD,
        OLD.replace("x.mode(0)", "x.mode(\n        0,  # Rows.\n    )"),
        OLD.replace(
            "    x.double()\n    x.mode(0)", "    x.mode(0)\n    if x.ndim:\n        x.double()"
        ),
        OLD.replace("\n", "\r\n"),
        "x = x.repeat(5)" + OLD,
    ],
    ids=["moved", "reformatted", "reordered", "crlf", "other sizes"],
)
def test_edits_that_change_no_fault_change_nothing(edited):
    update(OLD)
    before = FILE.read_bytes()
    result = check(edited)
    assert result.passed and "stale" not in result.text
    update()
    assert FILE.read_bytes() == before


def test_a_renamed_function_keeps_its_entries():
    update(OLD)
    result = check(OLD.replace("step", "train"))
    assert result.passed and "stale" not in result.text


@pytest.mark.parametrize(
    ("edited", "line"),
    [
        (OLD + "(x + 1).double()", 6),
        (OLD + "x.double()", 6),
        (OLD.replace("x.mode(0)", "x.mode(0)\n    x.double()"), 5),
    ],
    ids=["another line", "a copy elsewhere", "a copy beside it"],
)
def test_a_new_fault_fails(edited, line):
    update(OLD)
    result = check(edited)
    assert not result.passed and result.open == [(line, "precision")]


def test_only_the_gated_kinds_fail():
    update(OLD)
    assert check(OLD + "(x + 1).double()", fail_on=["refusal"]).passed


def test_a_fixed_fault_is_stale_and_an_update_drops_it():
    update(OLD)
    result = check(OLD.replace("x.double()", "x.float()"))
    assert result.passed
    assert "1 stale finding" in result.text and "program.py, in step: precision" in result.text
    assert "added 0, kept 1, removed 1" in update().text
    assert not check(OLD).passed


def test_a_run_that_ended_early_drops_nothing():
    update(OLD)
    before = FILE.read_bytes()
    result = update(OLD.replace("step()\n", "x + 1\n").replace("def x + 1", "def step()"), status=1)
    assert "keeps 2 findings" in result.text and FILE.read_bytes() == before


def test_each_chip_has_its_own_entries():
    update(OLD)
    use_chip("Ascend310P3")
    assert not check().passed
    update()
    use_chip("Ascend910B4")
    assert check().passed
    assert json.loads(FILE.read_text())["findings"][0]["chips"] == ["310P", "A2"]


def test_it_holds_in_another_checkout_and_from_a_subfolder(project, tmp_path_factory, monkeypatch):
    update(OLD, file="code/program.py")
    other = shutil.copytree(project, tmp_path_factory.mktemp("elsewhere") / "clone")
    monkeypatch.chdir(other / "code")
    assert gate(baseline="../known.json").passed


def test_it_never_holds_what_went_unchecked():
    code = """
        import contextlib, torch_npu
        with contextlib.suppress(NotImplementedError):
            torch_npu.npu_sub_sample()
    """
    result = update(code)
    assert not result.passed and "a baseline holds no gap" in result.text
    assert not check().passed


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(encoding):
    update(OLD)
    FILE.write_text(FILE.read_text(), encoding, newline="\r\n")
    assert check().passed


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "there is no baseline"),
        ("<<<<<<< HEAD\n{}\n=======\n{}\n>>>>>>> main\n", "merge conflict"),
        ('{"format": "foothill-report", "version": 1}', "foothill-baseline"),
        ('{"format": "foothill-baseline", "version": 1, "findings": [3]}', "cannot read"),
    ],
)
def test_a_file_that_is_no_baseline_is_refused_and_left_alone(text, complaint):
    if text:
        FILE.write_text(text)
    with pytest.raises(ValueError, match=complaint):
        (update if text else check)(OLD)
    with contextlib.suppress(FileNotFoundError):
        assert FILE.read_text() == text


def test_version_1_opens():
    shutil.copy(ROOT / "tests/fixtures/baseline-v1.json", FILE)
    result = check(OLD)
    assert result.passed and len(result.faults) == 2
