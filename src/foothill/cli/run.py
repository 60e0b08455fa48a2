"""`foothill run`."""

import argparse
import contextlib
import dataclasses
import functools
import hashlib
import os
import shutil
import signal
import sys
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path

import foothill
from foothill import _chips
from foothill.cli import dry, process, tether
from foothill.report.config import Config
from foothill.report.gate import Gate
from foothill.report.journal import Collector
from foothill.report.model import Kind, Report, Run

# A DataLoader's worker looks every five seconds whether its parent has gone.
_TEARDOWN_SECONDS = 7.0


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--nproc", type=int, metavar="N", help="start N ranks on this machine, through torchrun"
    )
    parser.add_argument(
        "--no-nproc", dest="nproc", action="store_const", const=False, help="start it directly"
    )
    add = parser.add_argument_group("the report and the gate").add_argument
    add(
        "--fail-on",
        action="append",
        metavar="KINDS",
        help="exit with status 1 on findings of these kinds, separated by commas: "
        + ", ".join(kind.value for kind in Kind)
        + "; and also if anything went unchecked",
    )
    add("--baseline", metavar="FILE", help="fail only on findings that this file does not list")
    add("--no-baseline", dest="baseline", action="store_const", const=False, help="use none")
    add("--update-baseline", action="store_true", help="write this run's findings to the baseline")
    add("--no-races", action="store_const", const=True, help="do not look for races")
    add("--races", dest="no_races", action="store_const", const=False, help="look for them")
    add(
        "--report",
        action="append",
        metavar="FILE",
        help="also write the report to a .json, .html or .sarif file (may repeat)",
    )
    add("--full", action=argparse.BooleanOptionalAction, help="leave nothing out of the summary")
    dry.add_options(parser)


def fill_options(options: argparse.Namespace, config: Config) -> None:
    """The file's settings apply only where they do not contradict a flag."""
    config.fill(options, [*Gate.OPTIONS, "dry"])
    if options.dry:
        config.fill(options, ["steps"] if options.nproc else ["steps", "world"])
    config.fill(options, ["rank"] if options.world else ["nproc"])
    if options.nproc is False:
        options.nproc = None


def split_command_line(
    parser: argparse.ArgumentParser, arguments: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Separates Foothill's words from the program's, which argparse would try to understand."""
    words = list(arguments)
    if words[:1] != ["run"]:
        return words, []
    takes_value = {
        flag for action in parser._actions if action.nargs != 0 for flag in action.option_strings
    }
    position = 1
    while position < len(words):
        word = words[position]
        if word == "--":
            return words[:position], words[position + 1 :]
        if word == "-" or word.startswith(("-m", "-c")) or not word.startswith("-"):
            break
        position += 2 if word in takes_value else 1
    return words[:position], words[position:]


def check(options: argparse.Namespace, chips: Sequence[str], program: Sequence[str]) -> None:
    """Raises ValueError if the runs cannot be what was asked for."""
    if not program:
        raise ValueError("name a script or a command, or a module with -m")
    if options.nproc is not None and options.nproc < 1:
        raise ValueError(f"--nproc must be at least 1, but got {options.nproc}")
    dry.check(options)
    if program[0] == "-" and (options.nproc or len(chips) > 1):
        raise ValueError("a program on standard input can run only once; put it in a file")


def run(
    options: argparse.Namespace, gate: Gate, chips: Sequence[str], program: Sequence[str]
) -> int:
    """Runs the program as each chip in turn, and returns the exit status."""
    runs = []
    with process.Supervisor() as supervisor:
        rewind_input = _mark_input()
        for index, chip in enumerate(chips):
            if index:
                rewind_input()
            foothill.enable(chip)
            once = functools.partial(_run_once, supervisor, program, options.nproc, gate.root)
            result = dry.run_dry(options, once) if options.dry else once()
            runs.append(
                dataclasses.replace(result, required_chip=chip if options.requires_chips else "")
            )
            _write(gate.summary(runs[-1], colour=os.isatty(2)))
            if supervisor.interrupted_by:
                break
        verdict = gate.conclude(Report(program, os.getcwd(), runs), colour=os.isatty(2))
        _write(verdict.text)

    status = next((run.status for run in runs if run.status), 0 if verdict.passed else 1)
    if supervisor.interrupted_by and (len(runs) < len(chips) or options.nproc):
        # Chips that never ran must not pass, and torchrun turns a signal into a status.
        status = -supervisor.interrupted_by
    if status < 0:
        process.die_of(-status)
    return status


def _mark_input() -> Callable[[], object]:
    """If standard input is a file, every chip's run can read the same part of it."""
    try:
        position = os.lseek(0, 0, os.SEEK_CUR)
    except OSError:
        return lambda: None
    return lambda: os.lseek(0, position, os.SEEK_SET)


def _run_once(
    supervisor: process.Supervisor, program: Sequence[str], ranks: int | None, root: Path
) -> Run:
    settings = _chips.read_settings()
    collector = Collector(root)
    try:
        if ranks is None:
            status = supervisor.run(_command(program), if_orphaned=signal.SIGKILL)
        else:
            # On SIGTERM, torchrun ends each rank's whole process group.
            status = supervisor.run(_torchrun(program, ranks), if_orphaned=signal.SIGTERM)
        if status == 0:  # A program that failed or was killed cannot pass, so nothing need wait.
            collector.expect_no_writers(_TEARDOWN_SECONDS)
        return collector.read(settings.chip.name, settings.lenient, status, _identify(program))
    finally:
        collector.finish()


def _name_of(program: Sequence[str]) -> str:
    """Its script, command or module."""
    if program[0].startswith("-c") or program[0] == "-":
        return "the program"
    words = (word.removeprefix("-m") for word in program)
    return next((word for word in words if word and not word.startswith("-")), "the program")


def _identify(program: Sequence[str]) -> str:
    """For a baseline, which is committed: arguments may hold secrets, so it gets their digest."""
    words = [word.replace(os.path.join(os.getcwd(), ""), "") for word in program]
    digest = hashlib.sha256(os.fsencode("\0".join(words))).hexdigest()[:8]
    return os.path.basename(_name_of(program)) + (f" #{digest}" if len(words) > 1 else "")


def _command(program: Sequence[str], *python_options: str) -> list[str]:
    """A name that Python could not run may be a command, first of this Python's environment."""
    name = program[0]
    is_pythons = name.startswith("-") or os.sep in name or os.path.isfile(name)
    if not is_pythons and not os.path.isfile(os.path.join(name, "__main__.py")):
        folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        if command := shutil.which(name, path=folders):
            return [command, *program[1:]]
    return [sys.executable, *python_options, *program]


def _torchrun(program: Sequence[str], ranks: int) -> list[str]:
    python = sys.executable
    launcher = [python, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--no-python"]
    this_machine = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    # torchrun names a failed rank by the first argument that is no option.
    start = f"-cimport runpy; runpy.run_path({tether.__file__!r}, run_name='__main__')"
    rank = [python, "-I", "-S", start, _name_of(program), *_command(program, "-u")]
    return [*launcher, *this_machine, "--", *rank]


def _write(text: str) -> None:
    """A closed stderr must change neither the exit status nor the report files."""
    with contextlib.suppress(OSError), open(2, "w", errors="replace", closefd=False) as stderr:
        stderr.write(text)
