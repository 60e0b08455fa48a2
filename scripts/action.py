"""The steps of action.yml. Each runs in the user's Python, with only the standard library."""

import argparse
import hashlib
import importlib.util
import os
import platform
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ("pyproject.toml", "CMakeLists.txt", "cmake", "csrc", "src", "tools")


def cache_key():
    """Names all that a wheel is tied to. A release's CPU and CUDA builds share one wheel."""
    torch = runpy.run_path(str(ROOT / "cmake/users_torch.py"))["find_torch"]()
    if torch is None:
        sys.exit(
            f"Foothill is built for the PyTorch that you use, and {sys.executable} has none. "
            "Install it in an earlier step, or name an interpreter that has it as `python`."
        )
    system = platform.freedesktop_os_release()
    parts = [
        "foothill",
        "torch" + torch.version.partition("+")[0],
        "xpu" if torch.has_xpu else "",
        "conda" if (torch.prefix / "conda-meta").exists() else "",
        sysconfig.get_config_var("SOABI"),
        system["ID"] + system.get("VERSION_ID", ""),
        "".join(platform.libc_ver()),
        digest_of_sources(),
    ]
    return "-".join(filter(None, parts))


def digest_of_sources():
    """A workflow's own hashFiles() cannot see an action's files."""
    digest = hashlib.sha256()
    for source in SOURCES:
        for path in [ROOT / source, *sorted((ROOT / source).rglob("*"))]:
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(os.fsencode(path.relative_to(ROOT)) + b"\0")
                digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def pip(*arguments):
    # uv's environments have no pip of their own.
    has_pip = importlib.util.find_spec("pip")
    command = [sys.executable, "-m", "pip"] if has_pip else ["pip", "--python", sys.executable]
    if status := subprocess.call([*command, *arguments]):
        sys.exit(status)


def set_outputs(**values):
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as outputs:
        outputs.writelines(f"{name}={value}\n" for name, value in values.items())


def name():
    if sys.platform != "linux" or sys.version_info < (3, 10):
        found = f"{platform.system()} with Python {platform.python_version()}"
        sys.exit(f"Foothill needs Linux and Python 3.10 or later, but this is {found}.")
    key = cache_key()
    set_outputs(key=key, folder=Path(os.environ["RUNNER_TEMP"], key))


def build(folder):
    # Ninja's default is two more jobs than cores, and each may take gigabytes.
    os.environ.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    pip("wheel", "--verbose", "--no-deps", "--wheel-dir", folder, ROOT)


def install(folder):
    (wheel,) = folder.glob("foothill-*.whl")
    # pip would keep another build of the same version, which a runner that is reused may have.
    pip("install", "--no-deps", "--force-reinstall", wheel)
    pip("install", wheel)
    set_outputs(wheel=wheel)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["name", "build", "install"])
    parser.add_argument("folder", nargs="*", type=Path, help="where the wheel is kept")
    options = parser.parse_args()
    {"name": name, "build": build, "install": install}[options.step](*options.folder)
