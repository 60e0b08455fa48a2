"""`pytest --npu-chip CHIP`: the device, findings in the summary, and the `npu_chip` marker.

pytest loads this wherever Foothill is installed, whatever its own version. So it imports little
until it is asked for, and uses nothing that is newer than pytest 6.
"""

from __future__ import annotations

import os
import shlex
import sys
from typing import TYPE_CHECKING

import pytest

import foothill
from foothill._activation import chips_named, split_list
from foothill.report import recording

if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable, Iterator, Sequence
    from pathlib import Path

    from foothill.report.model import Kind, Run

_VALUED_OPTIONS = ("--npu-chip", "--npu-devices", "--npu-memory", "--npu-fail-on", "--npu-report")
_REPORTER = "foothill-reporter"
# Set while `foothill run` gives each chip of a list its own session, and reports for them all.
_TAKING_TURNS = "FOOTHILL_PYTEST_REQUEST"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("foothill", "Foothill's npu device").addoption
    add(
        "--npu-chip",
        metavar="CHIP",
        help="give the tests an npu device that acts as this chip, or as each of a list: A2,310P",
    )
    add("--npu-devices", metavar="N", type=int, help="how many devices (default: 2)")
    add("--npu-memory", metavar="SIZE", help="capacity of each, such as 1GiB")
    add("--npu-lenient", action="store_true", default=None, help="go on past a chip's refusals")
    add("--npu-no-races", action="store_true", default=None, help="do not look for races")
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
        help="also write the findings to a .json or .html file",
    )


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


def _is_asked_for(options: Namespace) -> bool:
    names = ("chip", "devices", "memory", "lenient", "no_races", "fail_on", "report")
    return any(getattr(options, f"npu_{name}") is not None for name in names)


def _start(config: pytest.Config, options: Namespace) -> Callable[[], int] | None:
    """Switches Foothill on for this session, or returns what must run in the session's place."""
    # With FOOTHILL_CHIP alone there is a summary too, unless `foothill run` will print one.
    summary_is_ours = foothill.is_enabled() and recording.VARIABLE not in os.environ
    if not _is_asked_for(options) and not summary_is_ours:
        return None
    try:
        chips = chips_named([] if options.npu_chip is None else [options.npu_chip])
        # If so, `foothill run` has put this turn's chip in FOOTHILL_CHIP.
        is_turn = os.environ.get(_TAKING_TURNS) == _request(options)
        if len(chips) > 1 and not is_turn and _runs_tests(options):
            _Reporter.read_options(options)
            return lambda: _run_as_each(chips, config, options)
        foothill.enable(
            None if is_turn else chips[0],
            devices=options.npu_devices,
            memory=options.npu_memory,
            lenient=options.npu_lenient,
        )
    except (ValueError, RuntimeError) as error:
        raise pytest.UsageError(f"cannot start the npu device: {error}") from None
    if not is_turn:
        config.pluginmanager.register(_Reporter(config, options), _REPORTER)
    return None


def _request(options: Namespace) -> str:
    """Tells the sessions of `_run_as_each` from any other that their tests may start."""
    return repr([options.npu_chip, options.npu_fail_on, options.npu_report])


def _runs_tests(options: Namespace) -> bool:
    queries = ["help", "markers", "cacheshow", "collectonly", "setuponly", "setupplan"]
    queries += ["showfixtures", "show_fixtures_per_test"]
    return not any(getattr(options, name, None) for name in queries)


def _run_as_each(chips: Sequence[str], config: pytest.Config, options: Namespace) -> int:
    """A process has one chip, so `foothill run` starts one for each."""
    import signal
    import subprocess

    from foothill.cli import tether

    command = [sys.executable, "-m", "foothill", "run", f"--chip={','.join(chips)}"]
    command += [f"--fail-on={kinds}" for kinds in options.npu_fail_on or ()]
    command += [f"--report={name}" for name in options.npu_report or ()]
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
    def __init__(self, config: pytest.Config, options: Namespace) -> None:
        from foothill import _chips
        from foothill.report import journal

        self._paths, self._fail_on = self.read_options(options)
        self._settings = _chips.read_settings()
        self._named = [self._settings.chip.name] if options.npu_chip else []
        self._run: Run | None = None
        self._complaints: list[str] = []
        self._collector = journal.Collector()
        config.add_cleanup(self._collector.finish)

    @staticmethod
    def read_options(options: Namespace) -> tuple[list[Path], list[Kind]]:
        from foothill.report import files, model

        try:
            paths = [files.check_path(name) for name in options.npu_report or ()]
        except ValueError as error:
            raise pytest.UsageError(f"--npu-report: {error}") from None
        try:
            lists = options.npu_fail_on or ()
            kinds = [kind for text in lists for kind in model.parse_kinds(text)]
            recording.choose_races(off=bool(options.npu_no_races), gated=model.Kind.RACE in kinds)
            return paths, kinds
        except ValueError as error:
            raise pytest.UsageError(f"--npu-fail-on: {error}") from None

    def pytest_report_header(self) -> str:
        return f"npu: Foothill {foothill.__version__} as {self._settings.chip.name}"

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from foothill.report import files, gate, model

        # pytest-xdist's workers keep journals, and their controller reports.
        if hasattr(session.config, "workerinput"):
            return
        settings, started = self._settings, session.config.invocation_params
        self._run = self._collector.read(
            settings.chip.name, settings.lenient, int(session.exitstatus)
        )
        command = ["pytest", *map(os.fspath, started.args)]
        report = model.Report(command, str(started.dir), [self._run])
        self._complaints = files.write_all(report, self._paths)
        if _runs_tests(session.config.option):
            self._complaints += gate.complaints(report, self._fail_on, self._named)
        if self._complaints and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        from foothill.report import terminal

        if self._run is not None:
            terminalreporter.section("npu findings")
            terminalreporter.write(terminal.summary(self._run, colour=terminalreporter.hasmarkup))
        for complaint in self._complaints:
            terminalreporter.write_line(f"foothill: {complaint}", red=True, bold=True)
