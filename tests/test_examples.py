import re
import sys

import pytest
from support import ROOT, run


def run_example(name, *options):
    return run([sys.executable, "-m", "foothill", "run", *options, ROOT / "examples" / name])


def test_digits_is_an_ordinary_ascend_program_that_learns():
    assert "foothill" not in (ROOT / "examples/digits.py").read_text().lower()
    output = run_example("digits.py", "--fail-on", "refusal,fallback").stdout
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", output)[1]) >= 97


@pytest.mark.slow
def test_pretrained_models_give_the_cpus_answers():
    output = run_example("pretrained.py", "--fail-on", "refusal,fallback").stdout
    assert output.count("equal the CPU's: True") == 2
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert losses[-1] < losses[0]
