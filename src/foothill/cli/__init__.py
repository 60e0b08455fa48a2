"""The `foothill` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import foothill
from foothill._activation import chips_named
from foothill.cli import conformance, dry, info, run, setup
from foothill.report import config
from foothill.report.gate import Gate

_DEFAULT_DEVICES = 2


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="foothill", description="Run PyTorch programs written for Ascend cards on the CPU."
    )
    parser.add_argument("--version", action="version", version=f"foothill {foothill.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    run_parser = commands.add_parser(
        "run",
        help="run a Python program with the npu device",
        usage="foothill run [options] (script.py | command | -m module | -c code) [argument ...]",
        description="Run a Python program with the npu device. Options come before the program; "
        "all that follows it is the program's own.",
        allow_abbrev=False,
    )
    info_parser = commands.add_parser(
        "info", help="show the chips, the instruction set in use and the versions, or an operator"
    )
    info_parser.add_argument("name", nargs="?", help="an operator, such as npu_rms_norm")
    conformance_parser = commands.add_parser(
        "conformance",
        help="let a card check Foothill's rules",
        description="Write a script that tries each of Foothill's rules on a real card. Given that "
        "script's output, show where the card and Foothill disagree.",
    )
    conformance.add_options(conformance_parser)
    setup_parser = commands.add_parser(
        "setup",
        help="install a project whose own requirements need a card",
        description="Install a project into this environment, without the vendor's packages that "
        "Foothill stands in for.",
    )
    setup.add_options(setup_parser)
    for command in (run_parser, info_parser):
        _add_settings(command)
    run.add_options(run_parser)

    own, program = run.split_command_line(
        run_parser, sys.argv[1:] if arguments is None else arguments
    )
    options, unknown = parser.parse_known_args(own)
    command = commands.choices[options.command]
    try:
        if unknown:
            flags = (flag for action in command._actions for flag in action.option_strings)
            choices = ", ".join(flag for flag in flags if flag.startswith("--"))
            raise ValueError(f"unrecognized arguments: {' '.join(unknown)}; choose from {choices}")
        if command is conformance_parser:
            return conformance.run(options)
        if command is setup_parser:
            return setup.run(options)
        settings = config.load([Path.cwd()], options.config, ignored=options.isolated)
        if command is run_parser:
            run.fill_options(options, settings)
        chips = _switch_on(options, settings)
        if command is run_parser:
            run.check(options, chips, program)
            gate = Gate(options, settings)
        elif len(chips) > 1:
            raise ValueError("name one chip")
        elif options.name is not None:
            return info.show_operator(options.name)
    except ValueError as error:
        command.error(str(error))
    return run.run(options, gate, chips, program) if command is run_parser else info.show()


def _switch_on(options: argparse.Namespace, settings: config.Config) -> list[str]:
    """Checks the settings, and returns the distinct chips."""
    is_flagged = options.chip is not None
    settings.fill(options, config.DEVICE_OPTIONS)
    if options.command == "info" and not is_flagged and options.chip:
        options.chip = options.chip[:1]
    devices = options.devices
    world = min(getattr(options, "world", None) or 0, dry.DEVICES_OF_A_MACHINE)
    ranks = getattr(options, "nproc", None) or world
    if devices is None and not os.environ.get("FOOTHILL_DEVICES") and ranks > _DEFAULT_DEVICES:
        devices = ranks
    chips = chips_named(options.chip or [])
    # A lone chip in the environment is a default, which the program may overrule.
    options.requires_chips = bool(options.chip) or len(chips) > 1
    foothill.enable(
        chips[0], devices=devices, memory=options.memory, lenient=options.lenient, isa=options.isa
    )
    return chips


def _add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--chip",
        action="append",
        help="A2 (the default), A3, 910A, 310P, 310B, 950, or a SoC name: Ascend910B4. "
        "With run it may be a list such as A2,310P, or repeat, to compare chips",
    )
    parser.add_argument(
        "--devices",
        type=int,
        metavar="N",
        help="how many devices (default: 2, or one for each rank)",
    )
    parser.add_argument(
        "--memory", metavar="SIZE", help="capacity of each, such as 1GiB (default: the card's)"
    )
    parser.add_argument(
        "--lenient",
        action=argparse.BooleanOptionalAction,
        help="warn and go on where the card would refuse",
    )
    parser.add_argument("--isa", help="the best instruction set to use, such as avx2")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--config",
        metavar="FILE",
        help="take [tool.foothill] from this file, and not from the nearest pyproject.toml",
    )
    source.add_argument("--isolated", action="store_true", help="ignore [tool.foothill]")
