"""The manual's commands and snippets, run as a reader would.

scripts/check has those that build, install or need another project, and tests/distributed/ those
that need several hosts.
"""

import os
import re
import sys
from pathlib import Path

import pytest
from support import ROOT, run, run_python

pytestmark = pytest.mark.slow

PAGES = {
    page: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
COMMAND = re.compile(
    r"([A-Z_]+=\w+ )*(foothill (info|run .)|pytest --\S+ .|torchrun --nproc|python examples)"
)

# What the reader is supposed to have.
FILES = {
    "train.py": "import torch, torch_npu; print(torch.ones(2).npu().sum().item())",
    "package/__main__.py": "import torch_npu",
    "your_tests/test_sum.py": "import torch\ndef test_sum(): assert torch.ones(2).npu().sum() == 2",
}
NAMES = """
import copy, pytest, torch, torch_npu
x, gate_and_up, images = torch.randn(3, 2, 8, 16, device="npu")
gamma, weight, bias = torch.ones(16).npu(), torch.ones(8).npu(), torch.ones(8).npu()
num_groups = group = 2
q, cos, sin = torch.randn(3, 1, 1, 4, 64, device="npu")
float_model = torch.nn.Sequential(torch.nn.Linear(16, 4))
quantised_model = copy.deepcopy(float_model)
batches, train = [x] * 3, torch.sum
"""


def blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def commands():
    found = set()
    for page, text in PAGES.items():
        if page.name == "gate.md":  # tests/projects/test_peft.py follows it.
            continue
        lines = "".join(blocks(text, "sh")).splitlines() + re.findall(r"`([^`\n]+)`", text)
        found |= {line.partition("#")[0].strip() for line in lines if COMMAND.match(line)}
    own = [line for line in found if not re.search("examples/recipes|vllm", line)]
    return sorted(line.replace("NAME", "npu_rms_norm") for line in own)


def snippets():
    for page, text in PAGES.items():
        for number, code in enumerate(blocks(text, "python")):
            if "dist." not in code:
                yield pytest.param(code, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("command", commands())
def test_command(command, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run(["sh", "-c", command], cwd=tmp_path, env={"PATH": path}, timeout=900)


@pytest.mark.parametrize("code", list(snippets()))
def test_snippet(code, tmp_path):
    chip = "950" if "hifloat8" in code else "A2"
    run_python(NAMES + code, cwd=tmp_path, env={"FOOTHILL_CHIP": chip})
