"""Foothill, as another chip, stands in for the card."""

import ast
import json
import sys

import pytest
from rule_table.rule import read_rules
from samples import TABLE
from support import run

from foothill import conformance
from foothill.conformance import script


def command(*arguments):
    return run([sys.executable, "-m", "foothill", "conformance", *arguments], check=False)


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    """The whole script's output on a 310P."""
    folder = tmp_path_factory.mktemp("card")
    assert command("-o", folder / "probe.py").returncode == 0
    output = run([sys.executable, folder / "probe.py"], env={"FOOTHILL_CHIP": "310P"}).stdout
    (folder / "card.txt").write_text(output)
    return folder / "card.txt"


def test_the_script_needs_only_pytorch_and_torch_npu():
    nodes = list(ast.walk(ast.parse(command().stdout)))
    modules = [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    packages = {module.partition(".")[0] for module in modules}
    assert packages - sys.stdlib_module_names == {"torch", "torch_npu"}


def test_it_tries_each_rule_and_each_sample(card):
    outcomes = conformance.Output.parse(card.read_text()).outcomes
    titles = {name.rpartition(" ")[0]: outcome for name, outcome in outcomes.items()}
    for rule in read_rules():
        assert f"{rule.name}, kept" in titles
        if rule.finding == "refusal" and "310P" in rule.met_on and not rule.hangs:
            assert "error" in titles[f"{rule.name}, broken"], rule.name
    sampled = [e.name.removeprefix("npu::") for e in TABLE if e.is_public and e.sample]
    assert all(f"{name}, sample 1" in titles for name in sampled)
    faults = "NameError", "SyntaxError", "a crash or a hang"
    assert [name for name, outcome in titles.items() if outcome.get("error") in faults] == []


def test_the_same_chip_agrees(card):
    done = command(card)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"disagree on 0 of {len(conformance.all_probes()):,} probes" in done.stdout


def test_another_chip_disagrees_where_the_chips_differ(card, tmp_path):
    # As a Windows editor saves a log that has other lines and prefixes.
    lines = [f"[0] {line}" for line in ["Warning: noise", *card.read_text().splitlines()]]
    (tmp_path / "log.txt").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    done = command(tmp_path / "log.txt", "--chip", "A2", "-k", "npu_fusion_attention, sample")
    assert done.returncode == 1
    assert (
        "card:     RuntimeError ERR00100 npu_fusion_attention: Ascend310P3 does not" in done.stdout
    )
    assert "Foothill: gives float16" in done.stdout


@pytest.mark.parametrize(
    ("change", "agrees"),
    [
        ({"norm": 10.1}, True),
        ({"norm": 11}, False),
        ({"norm": float("nan")}, False),
        ({"results": ["float32 [2]"]}, False),
        ({"error": "RuntimeError", "code": "", "message": ""}, False),
    ],
)
def test_what_counts_as_a_disagreement(change, agrees):
    probe, outcome = conformance.all_probes()[0], {"results": ["float16 [2]"], "norm": 10}
    sides = [conformance.Output("", 1, {probe["id"]: it}) for it in (outcome | change, outcome)]
    assert (not list(conformance.disagreements([probe], *sides))) == agrees


def test_a_crash_is_blamed_on_its_probe_and_the_rest_go_on():
    model = conformance.all_probes()[0] | {"needs": "", "generation": ""}
    codes = ["f(2)", "import os; os._exit(3)", "h(3, 2).t()"]
    probes = [model | {"id": code, "code": code} for code in codes]
    outcomes = conformance.run_here(probes, "A2").outcomes
    assert [it.get("results") or it["error"] for it in outcomes.values()] == [
        ["float32 [2]"],
        "a crash or a hang",
        ["float16 [2, 3] with strides [1, 2]"],
    ]


def test_an_output_that_was_cut_short_fails(card, tmp_path):
    lines = [line for line in card.read_text().splitlines() if script.MARK in line]
    (tmp_path / "short.txt").write_text("\n".join(lines[:2]))
    done = command(tmp_path / "short.txt")
    assert done.returncode == 1 and f"it lacks {len(lines) - 2:,} probes" in done.stdout


HEAD = script.MARK + json.dumps({"chip": "Ascend910B1", "probes": 1})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "No such file"),
        (b"", "holds 0 runs"),
        (HEAD.encode("utf-16"), "UTF-8"),
        (f"{HEAD}\n{HEAD}".encode(), "holds 2 runs"),
        (HEAD[:-3].encode(), "line 1 is cut off"),
        (f'{HEAD}\n{script.MARK}{{"id": 1}}'.encode(), "line 2 is cut off or damaged"),
        (HEAD.encode(), "none of these probes"),
    ],
)
def test_a_file_that_is_no_output_is_explained(tmp_path, data, message):
    if data is not None:
        (tmp_path / "card.txt").write_bytes(data)
    done = command(tmp_path / "card.txt")
    assert done.returncode == 2 and message in done.stderr
