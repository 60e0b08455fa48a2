"""The tests run as an Ascend910B1 with two devices, whatever the environment says."""

import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import foothill

for variable in [name for name in os.environ if name.startswith(("FOOTHILL_", "ASCEND_"))]:
    del os.environ[variable]
os.environ.pop("GITHUB_ACTIONS", None)
foothill.enable("Ascend910B1")

# A background job or nohup starts with these ignored, which the programs under test would inherit.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.SIG_DFL)

import torch  # noqa: E402

from foothill import _C  # noqa: E402
from foothill.report.journal import Collector  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def pytest_collectstart():
    # Before each test module, since importing PyTorch's test helpers loads a profile of their own.
    settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def fresh_machine():
    """Each test starts from the same seed, and may change the chip, options and threads."""
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    _C.switch_chip("Ascend910B1", False)
    torch.npu.set_mm_bmm_format_nd(True)
    torch.set_num_threads(threads)


@pytest.fixture
def so_far():
    """Gives the report's run, as it has been since the test began."""
    collector = Collector()
    yield lambda: collector.read("Ascend910B1", False, 0)
    collector.finish()


@pytest.fixture(params=_C.available_isas())
def isa(request):
    """Runs the test once on each instruction set of this processor."""
    _C.cap_isa(request.param)
    yield request.param
    _C.cap_isa("")
