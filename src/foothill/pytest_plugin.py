"""`pytest --npu-chip CHIP`: the device, findings in the summary, and the `npu_chip` marker.

pytest loads this wherever Foothill is installed, whatever its own version. So it imports little
until it is asked for, and uses nothing that is newer than pytest 6.
"""

from __future__ import annotations

import os
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

import foothill
from foothill._activation import chips_named, split_list
from foothill.report import recording

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from foothill.report.gate import Gate

_VALUED_OPTIONS = tuple(
    f"--npu-{name}"
    for name in ("chip", "devices", "memory", "fail-on", "report", "baseline", "config")
)
_REPORTER = "foothill-reporter"
# Set while `foothill run` gives each chip of a list its own session, and reports for them all.
_TAKING_TURNS = "FOOTHILL_PYTEST_REQUEST"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("foothill", "Foothill's npu device").addoption

    def switch(flag: str, text: str, value: bool = True, **dest: str) -> None:
        add(flag, action="store_const", const=value, help=text, **dest)

    switch("--npu", "give the tests an npu device, as [tool.foothill] in pyproject.toml has it")
    add(
        "--npu-chip",
        metavar="CHIP",
        help="give the tests an npu device that acts as this chip, or as each of a list: A2,310P",
    )
    add("--npu-devices", metavar="N", type=int, help="how many devices (default: 2)")
    add("--npu-memory", metavar="SIZE", help="capacity of each, such as 1GiB")
    switch("--npu-lenient", "go on past a chip's refusals")
    switch("--npu-no-lenient", "raise them", False, dest="npu_lenient")
    switch("--npu-no-races", "do not look for races")
    switch("--npu-races", "look for them", False, dest="npu_no_races")
    add(
        "--npu-fail-on",
        metavar="KINDS",
        action="append",
        help="fail the session on findings of these kinds, such as refusal,fallback, "
        "and if anything went unchecked",
    )
    add(
        "--npu-report",
        metavar="FILE",
        action="append",
        help="also write the findings to a .json, .html or .sarif file",
    )
    add("--npu-baseline", metavar="FILE", help="fail only on findings that this file does not list")
    switch("--npu-no-baseline", "use none", False, dest="npu_baseline")
    switch("--npu-update-baseline", "write this session's findings to the baseline")
    switch("--npu-full", "leave nothing out of the summary")
    add("--npu-config", metavar="FILE", help="take [tool.foothill] from this file")
    switch("--npu-isolated", "ignore [tool.foothill]")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Iterator[None]:
    """Switches Foothill on before any conftest.py or test is imported."""
    options = early_config.known_args_namespace
    instead = _restart_if_misread(early_config) or _start(early_config, options)
    if instead:
        early_config.pluginmanager.register(_Instead(instead))
        # This session will not run, so no plugin may set anything up for it.
        args[:] = ["--noconftest", "--capture=no"]
        early_config.known_args_namespace = parser.parse_known_args(args)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "npu_chip(*chips): run only with an npu device, and only on these chips if given"
    )
    # A conftest.py may be what loads this plugin, or what sets its options.
    late = _is_asked_for(config.option) and not config.pluginmanager.has_plugin(_REPORTER)
    if late and _start(config, config.option):
        raise pytest.UsageError(
            "a list of chips needs the plugin sooner: -p foothill.pytest_plugin"
        )
    if os.environ.get(recording.VARIABLE):
        from foothill.report.tracker import Tracker

        config.pluginmanager.register(Tracker(config))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    for marker in item.iter_markers("npu_chip"):
        from foothill import _chips

        if marker.kwargs:
            raise TypeError(f"npu_chip takes only chip names, but got {', '.join(marker.kwargs)}")
        words = [word for text in map(str, marker.args) for word in split_list(text) or [text]]
        wanted = {word: _chips.find_chip(word) for word in words}
        name = _device_name()
        if name is None:
            pytest.skip("needs an npu device: pass --npu-chip")
        # Any name that a real 950 gives is of that family.
        chip = _chips.find_chip("950" if name.startswith("Ascend950") else name)
        if wanted and not any(
            each.family == chip.family if _chips.names_a_family(word) else each.name == name
            for word, each in wanted.items()
        ):
            pytest.skip(f"runs only on {', '.join(wanted)}, and this is {name}")


def _device_name() -> str | None:
    """Asks the device, so that the marker also works with the real `torch_npu`."""
    if not foothill.is_enabled() and "torch_npu" not in sys.modules:
        return None
    import torch_npu

    return torch_npu.npu.get_device_name(0) if torch_npu.npu.is_available() else None


def _flags(options: Namespace) -> Namespace:
    """The plugin's options, under the names that `foothill run` has for them."""
    names = ["chip", "devices", "memory", "lenient", "no_races", "fail_on", "report", "baseline"]
    names += ["update_baseline", "full", "config", "isolated"]
    return Namespace(isa=None, **{name: getattr(options, f"npu_{name}") for name in names})


def _is_asked_for(options: Namespace) -> bool:
    return bool(options.npu) or any(value is not None for value in vars(_flags(options)).values())


def _start(config: pytest.Config, options: Namespace) -> Callable[[], int] | None:
    """Switches Foothill on for this session, or returns what must run in the session's place."""
    # With FOOTHILL_CHIP alone there is a summary too, unless `foothill run` will print one.
    summary_is_ours = foothill.is_enabled() and recording.VARIABLE not in os.environ
    # In a turn, `foothill run` has put all the settings in the environment.
    is_turn = os.environ.get(_TAKING_TURNS) == _request(options)
    if is_turn or not (_is_asked_for(options) or summary_is_ours):
        return None
    from foothill.report import config as settings_file
    from foothill.report.gate import Gate

    flags = _flags(options)
    flags.chip = None if flags.chip is None else [flags.chip]
    try:
        starts = [Path(config.invocation_params.dir), Path(config.rootpath)]
        settings = settings_file.load(starts, flags.config, ignored=flags.isolated)
        settings.fill(flags, [*settings_file.DEVICE_OPTIONS, *Gate.OPTIONS])
        chips = chips_named(flags.chip or [])
        gate = Gate(flags, settings)
        if len(chips) > 1 and _runs_tests(options):
            return lambda: _run_as_each(chips, config, options, settings.file)
        foothill.enable(
            chips[0],
            devices=flags.devices,
            memory=flags.memory,
            lenient=flags.lenient,
            isa=flags.isa,
        )
    except (ValueError, RuntimeError) as error:
        raise pytest.UsageError(f"cannot start the npu device: {error}") from None
    config.pluginmanager.register(_Reporter(config, gate, bool(flags.chip)), _REPORTER)
    return None


def _request(options: Namespace) -> str:
    """Tells the sessions of `_run_as_each` from any other that their tests may start."""
    return repr([options.npu, _flags(options)])


def _runs_tests(options: Namespace) -> bool:
    queries = ["help", "markers", "cacheshow", "collectonly", "setuponly", "setupplan"]
    queries += ["showfixtures", "show_fixtures_per_test"]
    return not any(getattr(options, name, None) for name in queries)


def _run_as_each(
    chips: Sequence[str], config: pytest.Config, options: Namespace, file: Path | None
) -> int:
    """A process has one chip, so `foothill run` starts one for each."""
    import signal
    import subprocess

    from foothill.cli import tether

    command = [sys.executable, "-m", "foothill", "run", "--no-dry", "--no-nproc"]
    flags = vars(_flags(options)) | {
        "chip": ",".join(chips),
        "config": file,
        "isolated": None if file else True,
    }
    for name, value in flags.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            command.append(f"--{flag}" if value else f"--no-{flag}".replace("no-no-", ""))
        elif value is not None:
            command += [f"--{flag}={it}" for it in (value if isinstance(value, list) else [value])]
    command += ["-m", "pytest", *map(os.fspath, config.invocation_params.args)]
    parent = os.getpid()
    with subprocess.Popen(
        command,
        env=os.environ | {_TAKING_TURNS: _request(options)},
        preexec_fn=lambda: tether.end_with_parent(parent, signal.SIGTERM),
    ) as launcher:
        try:
            status = launcher.wait()
        except KeyboardInterrupt:  # Ctrl-C has reached the session too.
            status = launcher.wait()
    return status if status >= 0 else 128 - status


def _restart_if_misread(config: pytest.Config) -> Callable[[], int] | None:
    """pytest looks for its configuration before it knows a plugin's options.

    It takes any of their values that names a file for a test, and looks beside that. Only the form
    `--option=value` is safe, so the session starts again with it.
    """
    given = [os.fspath(word) for word in config.invocation_params.args]
    added = shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    if _join_paths(given) == given and _join_paths(added) == added:
        return None

    def restart() -> int:
        if added:
            os.environ["PYTEST_ADDOPTS"] = shlex.join(_join_paths(added))
        return pytest.main(_join_paths(given), config.invocation_params.plugins)

    return restart


def _join_paths(words: Sequence[str]) -> list[str]:
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in _VALUED_OPTIONS and os.path.exists(word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


class _Instead:
    """Runs something else in the session's place."""

    def __init__(self, action: Callable[[], int]) -> None:
        self._action = action

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self) -> int:
        return self._action()


class _Reporter:
    def __init__(self, config: pytest.Config, gate: Gate, requires_chip: bool) -> None:
        from foothill import _chips
        from foothill.report import journal

        self._gate, self._requires_chip = gate, requires_chip
        self._settings = _chips.read_settings()
        self._text = ""
        self._collector = journal.Collector(gate.root)
        config.add_cleanup(self._collector.finish)

    def pytest_report_header(self) -> str:
        return f"npu: Foothill {foothill.__version__} as {self._settings.chip.name}"

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        import dataclasses

        from foothill.report.model import Report

        config, chip = session.config, self._settings.chip.name
        # pytest-xdist's workers keep journals, and their controller reports.
        if hasattr(config, "workerinput"):
            return
        run = self._collector.read(chip, self._settings.lenient, int(session.exitstatus))
        run = dataclasses.replace(run, required_chip=chip if self._requires_chip else "")
        started = config.invocation_params
        report = Report(["pytest", *map(os.fspath, started.args)], str(started.dir), [run])
        colour = getattr(config.pluginmanager.get_plugin("terminalreporter"), "hasmarkup", False)
        summary = self._gate.summary(run, colour=colour)
        verdict = self._gate.conclude(report, ran=_runs_tests(config.option))
        self._text = summary + verdict.text
        if not verdict.passed and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._text:
            terminalreporter.section("npu findings")
            terminalreporter.write(self._text)
