"""`pytest --npu-chip CHIP` switches Foothill on before any conftest.py or test is imported."""

import pytest

import foothill


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("foothill").addoption(
        "--npu-chip", metavar="CHIP", help="give the tests an npu device that acts as this chip"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    chip = early_config.known_args_namespace.npu_chip
    if chip is not None:
        try:
            foothill.enable(chip)
        except (ValueError, RuntimeError) as error:
            raise pytest.UsageError(f"--npu-chip: {error}") from None
