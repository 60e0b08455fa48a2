"""`foothill run --dry`, on the command's side."""

import argparse
import dataclasses
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from foothill import _chips, dry
from foothill.dry import files
from foothill.report.dry import set_apart
from foothill.report.model import DryRun, Run
from foothill.report.sources import Sources

_DEFAULT_STEPS = 3
DEVICES_OF_A_MACHINE = 8


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("dry runs")
    group.add_argument(
        "--dry",
        action=argparse.BooleanOptionalAction,
        help="run at full size, with shapes and no values",
    )
    group.add_argument(
        "--steps",
        type=int,
        metavar="N",
        help=f"end after N optimizer steps (default: {_DEFAULT_STEPS})",
    )
    group.add_argument("--world", type=int, metavar="N", help="let one process be one rank of N")
    group.add_argument("--rank", type=int, metavar="R", help="which of them (default: 0)")


def check(options: argparse.Namespace) -> None:
    for name, least in (("steps", 1), ("world", 1), ("rank", 0)):
        value = getattr(options, name)
        if value is not None and not options.dry:
            raise ValueError(f"--{name} needs --dry")
        if value is not None and value < least:
            raise ValueError(f"--{name} must be at least {least}, but got {value}")
    if options.world and options.nproc:
        raise ValueError("--world starts one process and --nproc several, so choose one of them")
    if options.rank is not None and options.world is None:
        raise ValueError("--rank needs --world")
    if options.rank is not None and options.rank >= options.world:
        raise ValueError(f"--rank must be below --world ({options.world}), but got {options.rank}")


def run_dry(options: argparse.Namespace, run_program: Callable[[], Run]) -> Run:
    with tempfile.TemporaryDirectory(prefix="foothill-dry-") as folder:
        before = dict(os.environ)
        os.environ.update(_variables(options, folder))
        try:
            run = run_program()
        finally:
            os.environ.clear()
            os.environ.update(before)
            log = dry.read_log(folder)
            removed = files.clean_up(log, dry.made_up_since(folder))

    def shown(path: str) -> str:
        return path.removeprefix(os.path.join(os.getcwd(), ""))

    findings, placeholders, bounds = set_apart(run.findings)
    action, path, file, line = next((it[1:] for it in log if it[0] == "stop"), ("", "", "", 0))
    outcome = DryRun(
        world=options.world,
        rank=None if options.world is None else options.rank or 0,
        steps=max((entry[1] for entry in log if entry[0] == "step"), default=0),
        stopped_before=f"{action} {shown(path)}".strip(),
        stopped_at=Sources(Path.cwd(), Path.cwd()).line(file, line),
        placeholders=placeholders,
        bounds=bounds,
        kept_files=sorted({shown(entry[1]) for entry in log if entry[0] == "kept"}),
        removed_files=[shown(each) for each in removed],
    )
    # A program that begins by clearing its output folder has not been rehearsed at all.
    is_unanswered = action and not action.startswith("save") and outcome.steps == 0
    status = run.status or int(bool(is_unanswered))
    return dataclasses.replace(run, status=status, findings=findings, dry=outcome)


def _variables(options: argparse.Namespace, folder: str) -> dict[str, str]:
    found = {dry.SWITCH: 1, dry.FOLDER: folder, dry.STEPS: options.steps or _DEFAULT_STEPS}
    if options.world:
        rank = options.rank or 0
        on_a_machine = min(options.world, _chips.visible_devices() or 1)
        # What torchrun would set. Nothing listens at the address.
        found |= {
            dry.ALONE: 1,
            "RANK": rank,
            "WORLD_SIZE": options.world,
            "LOCAL_RANK": rank % on_a_machine,
            "LOCAL_WORLD_SIZE": on_a_machine,
            "GROUP_RANK": rank // on_a_machine,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": 29500,
        }
    return {name: str(value) for name, value in found.items()}
