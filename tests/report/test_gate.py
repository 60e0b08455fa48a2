"""A gate passes only what was checked: gaps, lost findings and an unused device all fail it."""

import dataclasses
import multiprocessing
import os
import resource
import shutil
import tempfile
import threading
from pathlib import Path

import pytest
import torch
import torch_npu
from support import ROOT, in_fork

from foothill.npu._start import forget_fork
from foothill.report import gate, recording, terminal
from foothill.report.journal import Collector
from foothill.report.model import Kind, Report, parse_kinds


def complaints(run, chip=""):
    run = dataclasses.replace(run, required_chip=chip)
    return gate.complaints(Report([], "", [run]), [Kind.CONVERSION])


def use_device():
    torch.ones(1, device="npu").item()


def journals():
    return Path(os.environ[recording.VARIABLE])


def test_a_checked_run_passes_as_the_chip_that_it_was(so_far):
    use_device()
    in_fork(use_device)
    assert complaints(so_far(), "Ascend910B4") == []
    assert complaints(so_far(), "Ascend310P3") == [
        "failed: the program chose Ascend910B1, so Ascend310P3 was not checked"
    ]


def test_asking_about_the_device_is_not_using_it(so_far):
    if torch.npu.is_available():
        torch.npu.synchronize()
    (complaint,) = complaints(so_far())
    assert "put no tensor on the npu" in complaint
    assert gate.complaints(Report([], "", [so_far()]), []) == []


@pytest.mark.parametrize(
    ("action", "subject"),
    [
        (lambda: torch_npu.npu_sub_sample(), "torch_npu.npu_sub_sample"),
        (lambda: torch.ops.npu.npu_hans_encode.out(), "torch_npu.npu_hans_encode"),
        (lambda: torch.empty(2, 2, layout=torch.sparse_csr, device="npu"), "tensors on the npu"),
        (lambda: torch.Generator("npu").set_offset(4), "generator offsets (got 4)"),
    ],
)
def test_a_gap_that_is_caught_fails_any_gate(so_far, action, subject):
    with pytest.raises(NotImplementedError, match="Foothill does not implement"):
        action()
    (finding,) = so_far().findings
    assert (finding.kind, finding.source.line) == (Kind.GAP, action.__code__.co_firstlineno)
    assert subject in finding.operator
    assert complaints(so_far()) == ["failed on gap"]


def test_every_gap_goes_through_the_two_helpers():
    sources = [*ROOT.glob("src/**/*.py"), *ROOT.glob("csrc/**/*.cpp"), *ROOT.glob("csrc/**/*.h")]
    forms = "raise NotImplementedError", '"Foothill does not implement '
    raising = {path.stem for path in sources if any(form in path.read_text() for form in forms)}
    assert raising == {"errors", "findings"}


def test_looking_at_what_is_missing_is_no_gap(so_far):
    assert callable(torch_npu.npu_sub_sample.default)
    assert not hasattr(torch_npu.npu_sub_sample, "_schema")
    assert so_far().findings == []


def test_a_gap_in_tracing_alone_is_none_when_dynamo_runs_the_call_eagerly(so_far):
    def experts(x, weights, sizes):
        return torch_npu.npu_grouped_matmul([x], weights, group_list=sizes, group_type=0)

    x, weights = torch.ones(4, 16).half().npu(), [torch.ones(16, 16).half().npu()] * 2
    compiled = torch.compile(experts, backend="eager")
    assert [len(part) for part in compiled(x, weights, torch.tensor([1, 4]).npu())] == [1, 3]
    assert Kind.GAP not in {finding.kind for finding in so_far().findings}


def limit(kind):
    resource.setrlimit(kind, (0, 0))


@pytest.mark.parametrize("begun", [False, True], ids=["at first", "later"])
@pytest.mark.parametrize(
    "trouble",
    [
        lambda: limit(resource.RLIMIT_FSIZE),
        lambda: limit(resource.RLIMIT_NOFILE),
        lambda: shutil.rmtree(journals()),
    ],
    ids=["full disk", "no descriptors", "no folder"],
)
def test_a_child_that_cannot_write_fails_any_gate(so_far, trouble, begun):
    def child():
        x = torch.ones(1, device="npu") if begun else None
        trouble()
        torch.ones(1, device="npu").cpu() if x is None else x.cpu()
        os._exit(0)

    use_device()
    in_fork(child)
    assert complaints(so_far()) == ["failed on lost"]
    assert "could not write its journal" in terminal.summary(so_far(), colour=False)


@pytest.mark.parametrize("suffix", ["text", "numbers"])
@pytest.mark.parametrize(
    "damage",
    [
        os.unlink,
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, path.stat().st_size - 8),
    ],
    ids=["removed", "emptied", "cut off"],
)
def test_a_damaged_journal_fails_any_gate(so_far, suffix, damage):
    in_fork(use_device)
    damage(next(journals().glob(f"*.{suffix}")))
    use_device()
    assert complaints(so_far()) == ["failed on lost"]


@pytest.mark.parametrize(
    ("work", "seconds_left", "expected"),
    [(use_device, None, ["failed on lost"]), (use_device, 0.1, []), (lambda: None, None, [])],
    ids=["at work", "being torn down", "never used the device"],
)
def test_a_child_that_outlives_the_program(work, seconds_left, expected):
    def live_on():
        forget_fork()
        work()
        ready.set()
        threading.Event().wait(seconds_left)

    context = multiprocessing.get_context("fork")
    ready, child = context.Event(), context.Process(target=live_on)
    collector = Collector()
    try:
        in_fork(use_device)
        child.start()
        assert ready.wait(60)
        collector.expect_no_writers(60 if seconds_left else 0)
        run = collector.read("Ascend910B1", False, 0)
    finally:
        collector.finish()
        child.kill()
        child.join()
    assert complaints(run) == expected
    assert any(f"(pid {child.pid})" in it.detail for it in run.findings) == bool(expected)


def test_an_outer_report_learns_of_an_inner_loss(so_far):
    inner = Collector()
    in_fork(use_device)
    shutil.rmtree(journals())
    inner.finish()
    use_device()
    assert complaints(so_far()) == ["failed on lost"]


def test_no_temporary_folder_fails_any_gate(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    collector = Collector()
    use_device()
    run = collector.read("Ascend910B1", False, 0)
    collector.finish()
    assert complaints(run) == ["failed on lost"]


def test_a_finished_report_holds_no_shared_memory():
    collector = Collector()
    use_device()
    assert "/SYSV" in Path("/proc/self/maps").read_text()
    collector.finish()
    assert "/SYSV" not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(
    "text", ["Refusal,FALLBACK", " refusals , CPU fallbacks, ", "refusal fallback"]
)
def test_kinds_as_people_type_them(text):
    assert parse_kinds(text) == [Kind.REFUSAL, Kind.FALLBACK]
