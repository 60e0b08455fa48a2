"""Findings, from the operator that meets one to the finished report."""

import importlib.util
import inspect
import io
import json
import os
import threading
import time
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch
from support import ROOT

from foothill import _C
from foothill.report import files, page, recording, terminal
from foothill.report.journal import Collector
from foothill.report.model import NOWHERE, DeviceMemory, Finding, Kind, Report, Run, SourceLine


def record(kind=Kind.FALLBACK, detail="planted"):
    _C.record_finding(kind.order, "op", detail, "")


def previous_line():
    return inspect.currentframe().f_back.f_lineno - 1


def journal_bytes():
    return sum(path.stat().st_size for path in Path(os.environ[recording.VARIABLE]).iterdir())


def test_findings_are_counted_by_line(so_far):
    x = torch.ones((), device="npu")
    for _ in range(3):
        x.item()
    in_loop = previous_line()
    x.item()
    after_loop = previous_line()

    findings = so_far().findings
    assert [(it.source.line, it.count) for it in findings] == [(in_loop, 3), (after_loop, 1)]
    assert Path(findings[0].source.file).samefile(__file__)
    assert (findings[0].source.code, findings[0].library) == ("x.item()", NOWHERE)


def test_kinds_keep_their_meaning_through_the_journal(so_far):
    for kind in Kind:
        record(kind, kind.value)
    assert [(it.kind, it.detail) for it in so_far().findings] == [(k, k.value) for k in Kind]
    with pytest.raises(ValueError, match="unknown kind"):
        _C.record_finding(len(Kind), "", "", "")


@pytest.mark.parametrize(
    ("action", "operator"),
    [
        (lambda x: bool(x[0]), "item"),
        (lambda x: x.cpu(), "copy_"),
        (lambda x: x.tolist(), "copy_"),
        (lambda x: x.nonzero(), "nonzero"),
        (lambda x: x[x > 0], "index"),
        (lambda x: torch.equal(x, x), "equal"),
        (lambda x: x.repeat_interleave(x), "repeat_interleave"),
        (lambda x: torch.npu.synchronize(), "synchronize"),
        (lambda x: torch.npu.current_stream().synchronize(), "Stream.synchronize"),
        (lambda x: x[x], None),
        (lambda x: x.repeat_interleave(x, output_size=3), None),
        (lambda x: x.to("cpu", non_blocking=True), None),
        (lambda x: x.to("npu:1"), None),
        (lambda x: torch.npu.init(), None),
    ],
)
def test_host_synchronisations(so_far, action, operator):
    action(torch.arange(3).npu())
    syncs = [(it.operator, it.count) for it in so_far().findings if it.kind is Kind.SYNC]
    assert syncs == ([(operator, 1)] if operator else [])


def test_a_finding_in_a_library_belongs_to_the_line_that_called_it(so_far, tmp_path):
    source = tmp_path / "site-packages" / "metrics.py"
    source.parent.mkdir()
    source.write_text("def outer(x):\n    return inner(x)\ndef inner(x):\n    return str(x)\n")
    spec = importlib.util.spec_from_file_location("metrics", source)
    spec.loader.exec_module(metrics := importlib.util.module_from_spec(spec))
    metrics.outer(torch.ones(1, dtype=torch.int32, device="npu"))
    line = previous_line()

    found = {(it.source.line, it.library) for it in so_far().findings}
    assert found == {(line, SourceLine("metrics.py", 4, "return str(x)"))}


def test_a_finding_in_backward_belongs_to_the_call_of_backward(so_far):
    x = torch.ones(3, device="npu", requires_grad=True)
    loss = x.prod()  # Its gradient looks for zeros.
    loss.backward()
    line = previous_line()
    assert {it.source.line for it in so_far().findings} == {line}


def test_threads_lose_no_counts(so_far):
    x = torch.ones((), device="npu")

    def work():
        for _ in range(500):
            x.item()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [(it.source.code, it.count) for it in so_far().findings] == [("x.item()", 2000)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_thread_without_python_frames_is_counted(so_far):
    unit = torch.jit.CompilationUnit(
        "def count(x):\n  return x.nonzero()\n"
        "def forked(x):\n  return torch.jit.wait(torch.jit.fork(count, x))\n"
    )
    unit.forked(torch.ones(2, device="npu"))
    assert [(it.operator, it.source) for it in so_far().findings] == [("nonzero", NOWHERE)]


def test_nothing_is_recorded_after_the_end():
    collector = Collector()
    directory = Path(os.environ[recording.VARIABLE])
    collector.finish()
    record()
    assert recording.VARIABLE not in os.environ
    assert not directory.exists()


def test_an_outer_collector_sees_what_an_inner_one_does(so_far):
    inner = Collector()
    record(detail="inside")
    assert [it.detail for it in inner.read("", False, 0).findings] == ["inside"]
    inner.finish()
    record(detail="outside")
    assert [it.detail for it in so_far().findings] == ["inside", "outside"]


def test_the_journal_does_not_grow_with_the_steps(so_far):
    def steps(numbers):
        for step in numbers:
            torch.empty(step + 1, device="npu")
            record(detail=f"size {step}")

    steps(range(100))
    early = journal_bytes()
    steps(range(100, 10_000))
    assert journal_bytes() == early
    assert sum(it.count for it in so_far().findings) == 10_000


def test_findings_from_too_many_lines_keep_their_kind(so_far):
    exec(
        compile(f"f({Kind.FALLBACK.order}, 'op', '', '')\n" * 9000, "/many.py", "exec"),
        {"f": _C.record_finding},
    )
    record(Kind.REFUSAL)
    findings = so_far().findings
    assert len(findings) <= 8192
    assert sum(it.count for it in findings if it.kind is Kind.FALLBACK) == 9000
    assert [it.count for it in findings if it.kind is Kind.REFUSAL] == [1]


def test_the_timeline_thins_itself_and_keeps_the_peak(so_far):
    base = torch.npu.memory_allocated(1)
    torch.empty(2**20, dtype=torch.uint8, device="npu:1")
    held = torch.empty(4096, dtype=torch.uint8, device="npu:1")
    while_held = torch.npu.memory_allocated(1)
    torch.npu.reset_peak_memory_stats(1)
    time.sleep(0.6)
    del held

    (use,) = (use for use in so_far().memory if use.device == 1)
    assert 256 <= len(use.peaks) <= 512
    assert use.step_seconds * len(use.peaks) >= 0.6
    assert base + 2**20 <= use.peak <= base + 2**20 + 1024
    assert use.peaks[len(use.peaks) * 3 // 4] == while_held
    assert use.capacity == torch.npu.get_device_properties(1).total_memory


def test_a_request_that_does_not_fit_is_reported(so_far):
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(2**40, dtype=torch.uint8, device="npu")
    assert "a request for 1 TiB did not fit" in terminal.summary(so_far(), colour=False)


def resnet(transformers):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2])
    inputs = torch.randn(2, 3, 32, 32), torch.tensor([0, 1])
    return transformers.ResNetForImageClassification(config), inputs


def gpt2(transformers):
    config = transformers.GPT2Config(n_embd=16, n_layer=2, n_head=2)
    return transformers.GPT2LMHeadModel(config), [torch.arange(12).view(2, 6)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("make", [resnet, gpt2])
def test_ordinary_models_yield_no_refusal_and_no_fallback(so_far, make):
    model, (inputs, labels) = make(pytest.importorskip("transformers"))
    optimizer = torch.optim.AdamW(model.npu().parameters())
    model(inputs.npu(), labels=labels.npu()).loss.backward()
    optimizer.step()
    if model.can_generate():
        model.eval().generate(inputs.npu(), max_new_tokens=2)
    run = so_far()
    assert run.memory
    assert [it for it in run.findings if it.kind in (Kind.REFUSAL, Kind.FALLBACK)] == []


def sample_report(text="y = x.double()"):
    line = SourceLine("train.py", 12, text)
    library = SourceLine("library/model.py", 7, "return x[index]")
    sync = Finding(Kind.SYNC, "item", "the host waits", "Read it later.", NOWHERE, NOWHERE, 40, ())
    refusal = Finding(Kind.REFUSAL, "index", text, text, line, library, 2, (0, 1))
    memory = DeviceMemory(0, 4321, 1, 2**36, 0, 1.5, 0.002, [512, 2**20, 1024])
    runs = [
        Run("Ascend910B1", True, 0, 2.25, [sync], [memory]),
        Run("Ascend310P3", True, -9, 1.0, [refusal], []),
    ]
    return Report(["train.py", text], "/project", runs)


def test_json_still_holds_everything_that_version_1_promised():
    def assert_holds(now, promised):
        if isinstance(promised, dict):
            for key, value in promised.items():
                assert_holds(now[key], value)
        elif isinstance(promised, list):
            for each, value in zip(now, promised, strict=True):
                assert_holds(each, value)
        else:
            assert (type(now), now) == (type(promised), promised)

    promised = json.loads((ROOT / "tests" / "fixtures" / "report-v1.json").read_text())
    now = files.to_json(sample_report())
    assert_holds(now, promised | {"foothill": now["foothill"]})


def test_the_manual_names_every_json_field_and_kind():
    manual = (ROOT / "docs" / "guide" / "reports.md").read_text()
    names = {kind.value for kind in Kind}
    json.load(io.StringIO(json.dumps(files.to_json(sample_report()))), object_hook=names.update)
    assert [name for name in sorted(names) if f"`{name}`" not in manual] == []


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, attributes))

    def handle_data(self, data):
        self.text.append(data)


def test_users_text_stays_text_in_the_page():
    awkward = "</title></code><b class='x'>a < b && c</b> &amp; <!-- \"{0}\""
    plain, other = Page(page.render(sample_report())), Page(page.render(sample_report(awkward)))
    assert other.tags == plain.tags
    assert sum(awkward in text for text in other.text) == 3


def test_the_page_fetches_nothing():
    html = page.render(sample_report())
    tags = Page(html).tags
    links = [value for _, pairs in tags for name, value in pairs if name in ("href", "src")]
    assert links == ["#run-0", "#run-1"]
    assert {tag for tag, _ in tags} >= {"svg", "table"}
    assert not any(word in html for word in ("<script", "url(", "@import"))


def test_users_text_stays_text_in_the_terminal():
    text = terminal.summary(sample_report("x[bold] :cat: \x1b[2J").runs[1], colour=False)
    assert "x[bold] :cat:  [2J" in text
    assert "\x1b" not in text


def test_summary():
    clean, killed = (terminal.summary(run, colour=False) for run in sample_report().runs)
    assert clean.splitlines() == [
        "foothill: Ascend910B1 (lenient): no portability findings",
        "Host synchronisations: 40 from 1 line",
        "  40  (no Python source)",
        "    fix: Read it later.",
        "Ascend operators: none",
        "Peak memory on npu:0 (rank 1): 1 MiB of 64 GiB (0%)",
    ]
    assert killed.strip().splitlines() == [
        "foothill: Ascend310P3 (lenient): 1 refusal; killed by SIGKILL",
        "",
        "In libraries",
        "refusal  index: y = x.double() (2 calls, ranks 0 1)",
        "  library/model.py:7  return x[index]",
        "    from train.py:12",
        "",
        "Ascend operators: none",
    ]
