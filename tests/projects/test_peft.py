"""docs/guide/gate.md, followed on peft's own tests. `scripts/check peft` sets it up."""

import os
import re
import shutil
from pathlib import Path

import pytest
from support import ROOT, run

pytestmark = pytest.mark.slow

GUIDE = (ROOT / "docs/guide/gate.md").read_text()


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", GUIDE)


def test_from_a_failing_run_to_a_gate_that_catches_a_planted_fault(tmp_path):
    if "PEFT_SOURCE" not in os.environ:
        pytest.skip("run scripts/check peft")
    project = shutil.copytree(os.environ["PEFT_SOURCE"], tmp_path / "peft")
    (project / "tests/__init__.py").touch()  # The sdist leaves it out.
    (_, selection, first_run), (update, gate) = (block.splitlines() for block in blocks("sh"))
    plugins = "foothill.pytest_plugin,pytest_cov.plugin"
    env = {"PYTHONPATH": str(project / "src"), "HF_HUB_OFFLINE": "1", "PYTEST_PLUGINS": plugins}

    def shell(command):
        result = run(
            ["sh", "-c", f"{selection}; {command} 2>&1"], cwd=project, env=env, check=False
        )
        return result.returncode, result.stdout

    status, text = shell(first_run)
    summary = text.partition(" npu findings ")[2].splitlines()
    assert status == 1 and "foothill: failed on refusal" in summary and len(summary) <= 50

    with Path(project, "pyproject.toml").open("a") as settings:
        settings.write("\n" + blocks("toml")[0])
    assert shell(update)[0] == 0
    status, text = shell(gate)
    assert status == 0 and text.count("no new findings") == 2

    layer = project / "src/peft/tuners/lora/layer.py"
    fault = re.search(r"Add `(.*?)`", GUIDE)[1]
    start = r"(?s)\nclass Linear\(.*?def forward\(.*?:\n"
    layer.write_text(re.sub(start, rf"\g<0>        {fault}\n", layer.read_text(), count=1))
    status, text = shell(gate)
    assert status == 1 and "Ascend910B1 (lenient): 1 CPU fallback\n" in text
    assert "stale" not in text
