"""`pytest --npu-chip CHIP`: the device, findings in the summary, and the `npu_chip` marker.

pytest loads this wherever Foothill is installed, so it imports little until it is asked for.
"""

import os
import sys
from typing import TYPE_CHECKING

import pytest

import foothill
from foothill.report import recording

if TYPE_CHECKING:
    from argparse import Namespace

    from foothill.report.model import Run

_REPORTER = pytest.StashKey["_Reporter"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("foothill", "Foothill's npu device").addoption
    add("--npu-chip", metavar="CHIP", help="give the tests an npu device that acts as this chip")
    add("--npu-devices", metavar="N", type=int, help="how many devices (default: 2)")
    add("--npu-memory", metavar="SIZE", help="capacity of each, such as 1GiB")
    add("--npu-lenient", action="store_true", default=None, help="go on past a chip's refusals")
    add(
        "--npu-fail-on",
        metavar="KINDS",
        action="append",
        help="fail the session on findings of these kinds, such as refusal,fallback",
    )
    add(
        "--npu-report",
        metavar="FILE",
        action="append",
        help="also write the findings to a .json or .html file",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Switches Foothill on before any conftest.py or test is imported."""
    options = early_config.known_args_namespace
    names = ("chip", "devices", "memory", "lenient", "fail_on", "report")
    asked = any(getattr(options, f"npu_{name}") is not None for name in names)
    # With FOOTHILL_CHIP alone there is a summary too, unless `foothill run` will print one.
    if not asked and (not foothill.is_enabled() or recording.VARIABLE in os.environ):
        return
    try:
        foothill.enable(
            options.npu_chip,
            devices=options.npu_devices,
            memory=options.npu_memory,
            lenient=options.npu_lenient,
        )
    except (ValueError, RuntimeError) as error:
        raise pytest.UsageError(f"cannot start the npu device: {error}") from None
    early_config.stash[_REPORTER] = _Reporter(early_config, options)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "npu_chip(*chips): run only with an npu device, and only on these chips if given"
    )
    # pytest-xdist's workers keep journals, and their controller reports.
    if _REPORTER in config.stash and not hasattr(config, "workerinput"):
        config.pluginmanager.register(config.stash[_REPORTER], "foothill-reporter")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    for marker in item.iter_markers("npu_chip"):
        from foothill import _chips

        if marker.kwargs:
            raise TypeError(f"npu_chip takes only chip names, but got {', '.join(marker.kwargs)}")
        wanted = {str(name): _chips.find_chip(str(name)) for name in marker.args}
        name = _device_name()
        if name is None:
            pytest.skip("needs an npu device: pass --npu-chip")
        chip = _chips.find_chip(name)
        if wanted and not any(
            word.upper() == chip.family if word.upper() == each.family else each.name == chip.name
            for word, each in wanted.items()
        ):
            pytest.skip(f"runs only on {', '.join(wanted)}, and this is {name}")


def _device_name() -> str | None:
    """Asks the device, so that the marker also works with the real `torch_npu`."""
    if not foothill.is_enabled() and "torch_npu" not in sys.modules:
        return None
    import torch_npu

    return torch_npu.npu.get_device_name(0) if torch_npu.npu.is_available() else None


class _Reporter:
    def __init__(self, config: pytest.Config, options: "Namespace") -> None:
        from foothill import _chips
        from foothill.report import files, journal, model

        try:
            self._paths = [files.check_path(name) for name in options.npu_report or ()]
        except ValueError as error:
            raise pytest.UsageError(f"--npu-report: {error}") from None
        try:
            lists = options.npu_fail_on or ()
            self._fail_on = [kind for text in lists for kind in model.parse_kinds(text)]
        except ValueError as error:
            raise pytest.UsageError(f"--npu-fail-on: {error}") from None
        self._settings = _chips.read_settings()
        self._run: Run | None = None
        self._complaints: list[str] = []
        self._collector = journal.Collector()
        config.add_cleanup(self._collector.finish)

    def pytest_report_header(self) -> str:
        return f"npu: Foothill {foothill.__version__} as {self._settings.chip.name}"

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from foothill.report import files, model

        settings, started = self._settings, session.config.invocation_params
        self._run = self._collector.read(
            settings.chip.name, settings.lenient, int(session.exitstatus)
        )
        command = ["pytest", *map(os.fspath, started.args)]
        report = model.Report(command, str(started.dir), [self._run])
        self._complaints = files.conclude(report, self._paths, self._fail_on)
        if self._complaints and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        from foothill.report import terminal

        if self._run is not None:
            terminalreporter.section("npu findings")
            terminalreporter.write(terminal.summary(self._run, colour=terminalreporter.hasmarkup))
        for complaint in self._complaints:
            terminalreporter.write_line(f"foothill: {complaint}", red=True, bold=True)
