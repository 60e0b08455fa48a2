"""Gates small programs inside the test's own process, which has PyTorch loaded already."""

import argparse
import json
import runpy
import textwrap
import types
from pathlib import Path

import torch

from foothill import _C
from foothill.report import config
from foothill.report.gate import Gate
from foothill.report.journal import Collector
from foothill.report.model import Report


def gate(code=None, *, status=0, file="program.py", **flags):
    """Runs `code` in the current folder, with an npu tensor `x`."""
    if code is not None:
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).write_text(textwrap.dedent(code))
    options = argparse.Namespace(**dict.fromkeys([*Gate.OPTIONS, "update_baseline"]) | flags)
    settings = config.load([Path.cwd()])
    settings.fill(options, Gate.OPTIONS)
    options.report = [*(options.report or ()), "report.json"]
    judge, collector = Gate(options, settings), Collector(settings.root)
    try:
        runpy.run_path(str(Path(file).absolute()), {"x": torch.ones(2, device="npu")})
        run = collector.read(_C.chip_name(), False, status, "program")
    finally:
        collector.finish()
    summary = judge.summary(run, colour=False)
    verdict = judge.conclude(Report([file], str(Path.cwd()), [run]))
    (saved,) = json.loads(Path("report.json").read_text())["runs"]
    faults = [it for it in saved["findings"] if it["kind"] != "sync"]
    return types.SimpleNamespace(
        passed=verdict.passed,
        text=summary + verdict.text,
        run=saved,
        faults=faults,
        open=[(it["source"]["line"], it["kind"]) for it in faults if not it["accepted"]],
    )
