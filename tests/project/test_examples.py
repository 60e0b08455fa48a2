import re
import sys

import pytest
from support import ROOT, run


def run_example(name, *options):
    return run([sys.executable, "-m", "foothill", "run", *options, ROOT / "examples" / name])


def test_digits_is_an_ordinary_ascend_program_that_learns():
    assert "foothill" not in (ROOT / "examples/digits.py").read_text().lower()
    output = run_example("digits.py", "--fail-on", "refusal,race,fallback").stdout
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", output)[1]) >= 97


def test_the_mixture_of_experts_follows_its_plain_twin():
    output = run_example("mixture_of_experts.py", "--fail-on", "refusal,race,fallback").stdout
    fused, plain = (
        [float(x) for x in re.findall(f"{n} loss (\\S+)", output)] for n in ("npu", "plain")
    )
    assert fused[0] == pytest.approx(plain[0], abs=2e-4)
    assert fused == pytest.approx(plain, rel=0.01)  # Rounding may send a token to another expert.
    assert len(fused) == 7 and fused[-1] < fused[0] / 2


@pytest.mark.slow
def test_pretrained_models_give_the_cpus_answers():
    output = run_example("pretrained.py", "--fail-on", "refusal,race,fallback").stdout
    assert output.count("equal the CPU's: True") == 2
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert losses[-1] < losses[0]


def test_each_planted_race_is_found_and_the_guide_shows_them():
    command = [sys.executable, "-m", "foothill", "run", "--fail-on", "race", "examples/races.py"]
    done = run(command, cwd=ROOT, check=False)
    assert done.returncode == 1 and re.findall(r"# Race (\d)", done.stderr) == ["1", "2", "3"]
    summary = done.stderr[done.stderr.index("foothill:") : done.stderr.index("\nHost sync")]
    assert summary in (ROOT / "docs/guide/streams.md").read_text()
    assert "race" not in run_example("races.py", "--no-races").stderr.replace("races.py", "")
    done = run([*command[:4], "--no-races", *command[4:]], cwd=ROOT, check=False)
    assert done.returncode == 2 and "a gate on races needs their detection" in done.stderr
