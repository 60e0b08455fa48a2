"""The report's account of memory: whether the job fits, and what holds the peak."""

import dataclasses
import gc
import inspect
import os
from pathlib import Path
from xml.etree.ElementTree import tostring

import pytest
import torch
from torch import nn

from foothill.report import files, fit, fit_page, recording, terminal
from foothill.report.breakdown import Failure, Use
from foothill.report.model import NOWHERE, Kind, Report

MIB = 2**20


@pytest.fixture(autouse=True)
def empty_cache():
    gc.collect()
    torch.npu.empty_cache()


def memory_of(run):
    (use,) = run.memory
    return use, use.breakdown


def near(mebibytes):
    return pytest.approx(mebibytes * MIB, abs=0.02 * MIB)


def this_line():
    return inspect.currentframe().f_back.f_lineno


def small_layers(**options):
    """Two MiB of weights, in blocks too small to be given a segment's remainder."""
    return nn.Sequential(*(nn.Linear(256, 256, bias=False, **options) for _ in range(8)))


@pytest.mark.parametrize(
    ("make_optimizer", "state"),
    [(torch.optim.AdamW, 4), (lambda each: torch.optim.SGD(each, 0.1, momentum=0.9), 2)],
)
def test_a_peak_in_the_step_is_split_by_use(so_far, make_optimizer, state):
    model, frozen = small_layers().npu(), small_layers(device="npu").requires_grad_(False)
    optimizer = make_optimizer(model.parameters())
    model(frozen(torch.ones(1, 256, device="npu"))).sum().backward()
    optimizer.step()
    use, breakdown = memory_of(so_far())
    assert [breakdown.at_peak[each] for each in list(Use)[:4]] == [
        near(4),
        near(2),
        near(state),
        near(0),
    ]
    assert sum(breakdown.at_peak.values()) == use.peak
    slot = use.peaks.index(use.peak)
    assert {each: sizes[slot] for each, sizes in breakdown.by_use.items()} == breakdown.at_peak


def test_a_peak_in_backward_names_the_lines_that_hold_it(so_far):
    model = small_layers().npu()
    hidden, forward = model(torch.ones(512, 256, device="npu")), this_line()
    loss, outside = hidden.exp().sum(), this_line()
    del hidden
    loss.backward()
    _, breakdown = memory_of(so_far())
    held = {(each.source.line, each.use): each.bytes for each in breakdown.holdings}
    assert next(iter(held)) == (forward, Use.ACTIVATIONS)
    assert held[forward, Use.ACTIVATIONS] == near(3.5)
    assert held[forward - 1, Use.PARAMETERS] == near(2)
    # The gradients of activations are no parameter's.
    assert breakdown.at_peak[Use.GRADIENTS] <= 0.26 * MIB
    assert outside + 2 in [line for line, use in held if use is Use.OTHER]


def test_a_loss_is_an_activation_and_an_odd_file_name_survives(so_far):
    name = "/größe\\n\udcff<b>.py"
    x = torch.ones(2**16, device="npu", requires_grad=True)
    eval(compile("x.exp()", name, "eval"), {"x": x})
    run = so_far()
    held = {each.source.file: each.use for each in memory_of(run)[1].holdings}
    assert held[name] is Use.ACTIVATIONS
    assert "<b>.py" not in "".join(tostring(it, "unicode") for it in fit_page.section(run))


def test_the_verdicts(so_far):
    torch.empty(30 * MIB - 32, dtype=torch.uint8, device="npu")
    reserved, run = torch.npu.memory_reserved(), so_far()
    use, breakdown = memory_of(run)

    def outcome(status=0, **changes):
        memory = [dataclasses.replace(use, breakdown=dataclasses.replace(breakdown, **changes))]
        changed = dataclasses.replace(run, status=status, memory=memory)
        (entry,) = files.to_json(Report([], "", [changed]))["runs"][0]["memory"]
        return entry["fits"], terminal.summary(changed, colour=False)

    assert breakdown.room == use.capacity - reserved
    assert "fits" not in outcome()[1]
    fits, text = outcome(limit=reserved + 8 * MIB)
    assert fits and "The job fits on npu:0 with 8 MiB to spare" in text and fit.NOT_COUNTED in text
    assert "had to empty its cache 2 times" in outcome(is_dry=True, retries=2)[1]
    fits, text = outcome(status=1, is_dry=True)
    assert fits is None and "Until it was cut short" in text
    fits, text = outcome(status=1, last_failure=Failure(MIB, 2**33, 0, 0, NOWHERE, NOWHERE))
    assert fits is None and "The host is full, not the card" in text


def test_a_full_card_is_reported_at_its_line(so_far):
    with pytest.raises(torch.OutOfMemoryError):
        line = this_line() + 1
        torch.empty(2**40, dtype=torch.uint8, device="npu")
    run = dataclasses.replace(so_far(), status=1)
    assert "The job does not fit on npu:0: a request for 1 TiB at" in terminal.summary(
        run, colour=False
    )
    (entry,) = files.to_json(Report([], "", [run]))["runs"][0]["memory"]
    failure = entry["last_failure"]
    assert (entry["fits"], failure["full"], failure["source"]["line"]) == (False, "card", line)
    manual = (Path(__file__).parents[2] / "docs/guide/reports.md").read_text()
    assert [
        name for name in [*entry, *failure, *entry["peak_by_use"]] if f"`{name}`" not in manual
    ] == []


def test_a_record_that_is_removed_is_a_loss(so_far):
    torch.empty(1, device="npu")
    (record,) = Path(os.environ[recording.VARIABLE]).glob("*.memory")
    record.unlink()
    assert [each.kind for each in so_far().findings] == [Kind.LOST]
