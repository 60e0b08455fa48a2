"""The summary that ends a run."""

import dataclasses

import pytest
import torch
import torch_npu
from report.gating import gate

from foothill.report import terminal
from foothill.report.model import NOWHERE, Finding, Kind, Run, SourceLine


def finding(line, kind=Kind.REFUSAL, detail="it is refused", **fields):
    found = Finding(kind, "op", detail, "", SourceLine("a.py", line), NOWHERE, 1, ())
    return dataclasses.replace(found, **fields)


def summary(findings, *gated, **options):
    return terminal.summary(Run("A2", False, 0, 0, findings, []), gated, colour=False, **options)


def test_it_groups_by_cause_and_sets_libraries_apart():
    library = SourceLine("lib/model.py", 7, "return x[index]", installed=True)
    findings = [
        finding(
            1, detail="no bfloat16, but got self [2]", fix="Use float16.", tests=("t::a", "t::b")
        ),
        finding(2, detail="no bfloat16, but got other [3]", fix="Use float16.", operator="mul"),
        finding(3, fix="Rewrite it.", library=library, ranks=(0, 1)),
        finding(4, Kind.PRECISION, "tanh", fix="Set TORCH_NPU_IMPL=1.", library=library),
    ]
    assert summary(findings).strip().splitlines() == [
        "foothill: A2: 3 refusals, 1 precision change",
        "",
        "In your code",
        "refusal  op, mul: no bfloat16, but got self [2] (2 calls from 2 lines)",
        "  a.py:1",
        "    in t::a and 1 more",
        "  a.py:2",
        "  fix: Use float16.",
        "",
        "In libraries",
        "refusal  op: it is refused (1 call, ranks 0 1)",
        "  lib/model.py:7  return x[index]",
        "    from a.py:3",
        "precision  op: tanh (1 call)",
        "  lib/model.py:7  return x[index]",
        "    from a.py:4",
        "  fix: Set TORCH_NPU_IMPL=1.",
        "",
        "Ascend operators: none",
    ]


def test_it_fits_on_a_screen_and_keeps_what_fails_the_gate():
    findings = [
        *(finding(n, detail=f"cause_{n % 50}", tests=(f"t::{n}",)) for n in range(1000)),
        finding(2000, Kind.CONVERSION, "the gated one"),
    ]
    text = summary(findings, Kind.CONVERSION)
    assert len(text.splitlines()) <= 45
    assert "the gated one" in text and "a.py:2000" in text and "and 31 more causes" in text
    assert summary(findings, full=True).count("  a.py:") == 1001


def test_a_synchronisation_inside_a_framework_shows_its_line(so_far):
    weight = torch.ones(2, device="npu", requires_grad=True)
    weight.sum().backward()
    for _ in range(10):
        torch.nn.utils.clip_grad_norm_([weight], 1, error_if_nonfinite=True)
    (sync,) = so_far().findings
    assert sync.source.code.startswith("torch.nn.utils.clip_grad_norm_")
    text = terminal.summary(so_far(), colour=False)
    assert "  10  torch/nn/utils/clip_grad.py:" in text and "fix:" not in text


@pytest.mark.usefixtures("project")
def test_it_counts_the_ascend_operators_that_the_program_called():
    result = gate(
        """
        import torch, torch_npu
        x.requires_grad_()
        for _ in range(3):
            y = torch_npu.npu_rms_norm(x, torch.ones_like(x))[0]
        torch_npu.npu_swiglu(y).sum().backward()
        """
    )
    assert result.run["operators"] == {
        "npu_rms_norm": 3,
        "npu_rms_norm_backward": 1,
        "npu_swiglu": 1,
        "npu_swiglu_backward": 1,
    }
    assert "Ascend operators: npu_rms_norm (3), " in result.text


def test_a_graph_counts_its_operators_at_each_replay(so_far):
    x, graph = torch.ones(4, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        torch_npu.npu_swiglu(x)
    for _ in range(3):
        graph.replay()
    assert so_far().operators == {"npu_swiglu": 3}
