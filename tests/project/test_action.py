"""action.yml's steps, run as GitHub's runner would, on a project that builds at once."""

import re
import shutil
import tempfile
import venv
from pathlib import Path

import pytest
import yaml
from support import ROOT, make_pytorch, run

PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["tools"]
"""
BACKEND = """
import pathlib, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    name, info = "foothill-1-py3-none-any.whl", "foothill-1.dist-info/"
    with zipfile.ZipFile(pathlib.Path(folder, name), "w") as wheel:
        wheel.write("src/built.py", "built.py")
        wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\\nName: foothill\\nVersion: 1\\n")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(info + "RECORD", "")
    return name
"""


class Runner:
    """Knows the expressions and the two actions that action.yml uses."""

    def __init__(self, action, home):
        self.action, self.home = action, home
        self.definition = yaml.safe_load((action / "action.yml").read_text())

    def run(self, python, steps=None, **options):
        """Gives the action's outputs, and each step's under names such as `steps.x.outputs.y`."""
        self.values = {"inputs.python": str(python)}
        shutil.rmtree(self.home / "temp", ignore_errors=True)
        (self.home / "temp").mkdir()
        for step in self.definition["runs"]["steps"][:steps]:
            if "if" not in step or self._evaluate(step["if"]) == "true":
                outputs = self._use(step) if "uses" in step else self._shell(step, options)
                for name, value in outputs.items():
                    self.values[f"steps.{step['id']}.outputs.{name}"] = value
        outputs = self.definition["outputs"].items()
        return self.values | {name: self._expand(each["value"]) for name, each in outputs}

    def _evaluate(self, expression):
        name, operator, text = re.fullmatch(r"(\S+)(?: ([!=]=) '(.*)')?", expression).groups()
        value = self.values.get(name, "")
        return str((value == text) == (operator == "==")).lower() if operator else value

    def _expand(self, text):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: self._evaluate(match[1]), text)

    def _use(self, step):
        path, key = (self._expand(step["with"][name]) for name in ("path", "key"))
        kept = self.home / "cache" / key
        if step["uses"].startswith("actions/cache/save@"):
            shutil.copytree(path, kept)
        elif kept.exists():
            shutil.copytree(kept, path)
            return {"cache-hit": "true"}
        return {}

    def _shell(self, step, options):
        assert "${{" not in step["run"], "an input must reach the shell as data"
        with tempfile.NamedTemporaryFile() as outputs:
            env = {name: self._expand(value) for name, value in step["env"].items()} | {
                "GITHUB_ACTION_PATH": str(self.action),
                "GITHUB_OUTPUT": outputs.name,
                "RUNNER_TEMP": str(self.home / "temp"),
            }
            run(["bash", "-eo", "pipefail", "-c", step["run"]], env=env, cwd=self.home, **options)
            return dict(line.split("=", 1) for line in Path(outputs.name).read_text().splitlines())


@pytest.fixture
def runner(tmp_path):
    action = tmp_path / "the action"
    for folder in ("scripts", "cmake"):
        shutil.copytree(ROOT / folder, action / folder)
    shutil.copy(ROOT / "action.yml", action)
    files = {"pyproject.toml": PYPROJECT, "tools/backend.py": BACKEND, "src/built.py": "print(1)"}
    for name, text in files.items():
        (action / name).parent.mkdir(exist_ok=True)
        (action / name).write_text(text)
    return Runner(action, tmp_path)


def python_with(folder, torch):
    """Like uv's environments, it has no pip."""
    venv.create(folder, symlinks=True)
    if torch:
        make_pytorch(next(folder.glob("lib/*/site-packages")) / "torch", torch)
    return folder / "bin/python"


def test_it_builds_once_for_both_builds_of_a_release(runner, tmp_path):
    for build, hit in (("cu130", "false"), ("cpu", "true")):
        python = python_with(tmp_path / f"$with {build}", f"2.13.0+{build}")
        outputs = runner.run(python.relative_to(tmp_path))
        assert outputs["cache-hit"] == hit
        assert Path(outputs["wheel"]).is_file()
        assert run([python, "-m", "built"]).stdout == "1\n"


@pytest.mark.slow
def test_a_reused_environment_gets_the_new_build(runner, tmp_path):
    python = python_with(tmp_path / "user", "2.13.0")
    runner.run(python)
    (runner.action / "src/built.py").write_text("print(22)")
    runner.run(python)
    assert run([python, "-m", "built"]).stdout == "22\n"


def test_the_key_follows_pytorch_and_the_sources(runner, tmp_path):
    def key(python):
        return runner.run(python, steps=1)["steps.name.outputs.key"]

    python = python_with(tmp_path / "user", "2.12.0")
    first = key(python)
    assert key(python_with(tmp_path / "patched", "2.12.1")) != first
    (runner.action / "README.md").write_text("Words that no wheel runs.")
    assert key(python) == first
    (runner.action / "src/built.py").rename(runner.action / "src/moved.py")
    assert key(python) != first


def test_without_pytorch_it_says_what_to_do(runner, tmp_path):
    with pytest.raises(AssertionError, match=r"has none\. Install it in an earlier step"):
        runner.run(python_with(tmp_path / "user", None))
