"""Finds the PyTorch to build against, and makes the wheel require that release.

scikit-build-core calls the hooks below, and cmake/torch.cmake runs this as a script.
"""

import importlib.util
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

DEFAULT_RELEASE = "2.13.0"


class Torch(NamedTuple):
    version: str
    # The folder of include/ and lib/. In conda it is the environment, not the package.
    prefix: Path
    has_xpu: bool

    @classmethod
    def at(cls, package):
        facts = runpy.run_path(str(package / "version.py"))
        prefix = (package / "lib" / "libc10.so").resolve().parent.parent
        return cls(facts["__version__"], prefix, facts.get("xpu") is not None)


def users_python():
    """The interpreter that is installing Foothill.

    With pip's venv-isolation the build runs in a new virtual environment, which holds no trace of
    the user's. That one is pip's own: pip is the parent of the build's outermost process.
    """
    if not Path(sys.prefix).name.startswith("pip-build-env-"):
        return sys.executable
    ancestors, process = [], Path("/proc/self")
    while process.exists():
        program = os.fsdecode((process / "cmdline").read_bytes().partition(b"\0")[0])
        ancestors.append((process, program))
        process = Path(
            "/proc", (process / "stat").read_bytes().rpartition(b")")[2].split()[1].decode()
        )
    outermost = max(i for i, (_, each) in enumerate(ancestors) if each.startswith(sys.prefix))
    pip, program = ancestors[outermost + 1]
    if os.sep in program:
        return str((pip / "cwd").resolve() / program)
    folders = [each for each in os.get_exec_path() if not each.startswith(sys.prefix)]
    return shutil.which(program, path=os.pathsep.join(folders)) or sys.executable


def find_torch():
    """The user's PyTorch, even from inside pip's isolated build, or None."""
    # pip hides the user's packages with these two variables.
    hiding = ("PYTHONPATH", "PYTHONNOUSERSITE")
    unhidden = {name: value for name, value in os.environ.items() if name not in hiding}
    for python, environment in ((sys.executable, os.environ), (users_python(), unhidden)):
        command = [python, __file__, "--package"]
        package = subprocess.check_output(command, env=environment, text=True).strip()
        if package:
            return Torch.at(Path(package))
    return None


class Requirements:
    """A dynamic-metadata provider for `project.dependencies`."""

    def get_requires_for_dynamic_metadata(self, settings):
        return [] if find_torch() else [f"torch=={DEFAULT_RELEASE}"]

    def dynamic_metadata(self, settings, project):
        torch = find_torch()
        # CPU and CUDA builds of a release differ after the plus sign, and either will do.
        release = torch.version.partition("+")[0] if torch else DEFAULT_RELEASE
        return {"dependencies": [f"torch=={release}", *settings["others"]]}

    def dynamic_wheel(self, settings):
        return {"dependencies": True}


if __name__ == "__main__":
    if sys.argv[1:] == ["--package"]:
        spec = importlib.util.find_spec("torch")
        print(Path(spec.origin).parent if spec and spec.origin else "")
    elif torch := find_torch():
        print(*torch, sep=";")
