"""Comments that waive a line, and `[tool.foothill]`."""

import json
import sys
from pathlib import Path

import pytest
from report.gating import gate
from support import run

from foothill.report import config

pytestmark = pytest.mark.usefixtures("project")

GATED = {"fail_on": ["precision,fallback"]}
GAP = (
    "import contextlib, torch_npu\nwith contextlib.suppress(Exception): torch_npu.npu_sub_sample()"
)


def configure(text, encoding="utf-8", **options):
    Path("pyproject.toml").write_text(text, encoding, **options)


@pytest.mark.parametrize(
    ("code", "is_waived"),
    [
        ("x.double()  # foothill: ignore[precision]", True),
        ("x.double()  # noqa: B018  #Foothill : Ignore[ Fallback, precision ] - a sum", True),
        ("print(\n  x.double(),\n)  # foothill: ignore[precision]", True),
        ("print(  # foothill: ignore[precision]\n  x.double(),\n)", True),
        ("x.double()  # foothill: ignore[fallback]", False),
        ("x.double(); '# foothill: ignore[precision]'", False),
        ("x + 1  # foothill: ignore[precision]\nx.double()", False),
        ("if x.ndim:  # foothill: ignore[precision]\n  x.double()", False),
    ],
)
def test_a_comment_waives_its_kinds_in_its_statement(code, is_waived):
    result = gate(code, **GATED)
    assert result.passed == is_waived
    assert [it["accepted"] for it in result.faults] == ["comment" if is_waived else None]


@pytest.mark.parametrize(
    ("comment", "complaint"),
    [("ignore", "it must name a kind"), ("ignore[precison]", "unknown kind 'precison'")],
)
def test_a_comment_with_a_mistake_waives_nothing_and_says_why(comment, complaint):
    result = gate(f"x.double()  # foothill: {comment}", **GATED)
    assert not result.passed and complaint in result.text


@pytest.mark.parametrize(
    ("waiver", "left"),
    [
        ('path = "code"', []),
        ("path = '.\\code\\*.py'", []),
        ('path = ["other", "**/program.py"]', []),
        ('path = "cod"', ["precision", "fallback"]),
        ('kind = "precision"', ["fallback"]),
        ('operator = "aten::mo*"', ["precision"]),
        ('evidence = "source"\nkind = "fallback"', ["precision"]),
        ('evidence = ["inferred", "manual"]', ["precision", "fallback"]),
        ('path = "code"\nchip = "310P"', ["precision", "fallback"]),
    ],
)
def test_a_waiver_takes_what_fits_all_its_keys(waiver, left):
    configure(f"[[tool.foothill.ignore]]\n{waiver}\nreason = 'old'")
    result = gate("x.double()\nx.mode()", file="code/program.py", **GATED)
    assert [kind for _, kind in result.open] == left
    assert result.passed == (not left)
    assert all(it["reason"] == "old" for it in result.faults if it["accepted"])


def test_only_a_waiver_that_names_the_kind_takes_a_gap():
    configure("[[tool.foothill.ignore]]\npath = '*'")
    assert not gate(GAP, **GATED).passed
    result = gate(GAP + "  # foothill: ignore[gap]", **GATED)
    assert result.passed and "not checked: torch_npu.npu_sub_sample" in result.text


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[tool.foothill]\nchips = 'A2'", "unknown key 'chips'; did you mean 'chip'"),
        ("[tool.foothill]\nfail_on = 'race'", "did you mean 'fail-on'"),
        ("[tool.foothill]\nlenient = 'false'", "lenient: expected true or false, but got 'false'"),
        ("[tool.foothill]\nchip = 'A9'", "unknown chip 'A9'"),
        ("[tool.foothill]\nfail-on = ['refused']", "unknown kind 'refused'"),
        ("[tool.Foothill]", r"must be \[tool.foothill\]"),
        ("[tool.foothill]\nchip = A2", "line 2"),
        ("[[tool.foothill.ignore]]\npaths = 'a'", "waiver 1: unknown key 'paths'; did you mean"),
        ("[[tool.foothill.ignore]]\nreason = 'all'", "must name a path, kind"),
        ("[[tool.foothill.ignore]]\nkind = 'lost'", "cannot be waived"),
        ("[[tool.foothill.ignore]]\npath = []", "expected some text"),
        ("[tool.foothill.ignore]\npath = 'a'", r"write \[\[tool.foothill.ignore\]\]"),
    ],
)
def test_a_mistake_is_named(text, complaint):
    configure(text)
    with pytest.raises(ValueError, match=f"pyproject.toml: .*{complaint}"):
        config.load([Path.cwd()])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_as_windows_saves_it(encoding):
    text = "# Caf\N{LATIN SMALL LETTER E WITH ACUTE}\n[tool.foothill]\nchip = [950, '310p']\n"
    configure(text, encoding, newline="\r\n")
    assert config.load([Path.cwd()]).options == {"chip": ["Ascend950DT", "Ascend310P3"]}


def test_flags_beat_variables_which_beat_the_file(project):
    configure(
        "[tool.foothill]\nchip = '310P'\ndevices = 3\nlenient = true\nmemory = '1GiB'\nsteps = 2\n"
        "report = 'out.json'\nfail-on = 'refusal'"
    )
    (project / "deep").mkdir()
    names = [f"FOOTHILL_{name}" for name in ("CHIP", "DEVICES", "LENIENT", "MEMORY")]
    code = f"import os; print(*map(os.environ.get, {names}))"

    def settings(*words, **env):
        command = [sys.executable, "-m", "foothill", "run", *words, "-c", code]
        result = run(command, cwd=project / "deep", env=env, check=False)
        return result.stdout.split(), result.returncode

    assert settings() == (["Ascend310P3", "3", "True", "1GiB"], 1)
    assert json.loads(Path("out.json").read_text())["runs"][0]["chip"] == "Ascend310P3"
    flags = "--chip=A2", "--no-lenient"
    assert settings(*flags, FOOTHILL_CHIP="950", FOOTHILL_DEVICES="4")[0] == [
        *("Ascend910B1", "4", "False", "1GiB")
    ]
    assert settings("--isolated") == (["Ascend910B1", "None", "None", "None"], 0)
