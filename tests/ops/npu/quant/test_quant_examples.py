import re
import sys

import pytest
from support import ROOT, run


def test_digits_keep_their_accuracy_when_quantised():
    command = [sys.executable, ROOT / "examples/digits.py", "--epochs", 2]
    printed = run(command, env={"FOOTHILL_CHIP": "950", "OMP_NUM_THREADS": "1"}).stdout
    trained, int8, hifloat8 = map(float, re.findall(r"[Aa]ccuracy.*: ([\d.]+)%", printed))
    assert trained > 90 and min(int8, hifloat8) > trained - 2


@pytest.mark.slow
def test_resnet_keeps_most_of_its_top_five():
    printed = run([sys.executable, ROOT / "examples/quantized_resnet.py"]).stdout
    shared = [int(count) for count in re.findall(r"(\d) of the top five", printed)]
    assert len(shared) == 4 and min(shared) >= 3
    assert printed.count("<- worst") == 2
