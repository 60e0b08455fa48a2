"""Installs Foothill in each way that a user can, outside the checkout. scripts/check runs this.

The sdist has the working tree, and the git URL the last commit.
"""

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KEPT = ROOT / "build/check/installs"
# With relative paths and no batches, ccache lets the builds share their objects.
CACHEABLE = ["-C", "build-dir=build/pip", "-C", "cmake.define.FOOTHILL_BATCHES=OFF"]


class Environment:
    """A Python whose commands run in an empty folder, which is also their home."""

    def __init__(self, python, scratch):
        self.python = Path(python)
        self.scratch = scratch
        self.home = Path(tempfile.mkdtemp(dir=scratch))

    @classmethod
    def new(cls, name, scratch):
        subprocess.run([sys.executable, "-m", "venv", scratch / name], check=True)
        return cls(scratch / name / "bin/python", scratch)

    def output(self, *arguments, check=True):
        home = dict.fromkeys(["HOME", "TMPDIR"], str(self.home))
        result = subprocess.run(
            [self.python, *arguments],
            cwd=self.home,
            env=os.environ | home,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        expect(result.returncode == (0 if check else 1), result.stdout)
        return result.stdout.strip()

    def pip(self, *arguments):
        building = dict.fromkeys(["TMPDIR", "CCACHE_BASEDIR"], str(self.scratch))
        command = [self.python, "-m", "pip", "-q", *arguments]
        subprocess.run(command, cwd=self.home, env=os.environ | building, check=True)

    def site_packages(self):
        return Path(self.output("-c", "import sysconfig; print(sysconfig.get_path('platlib'))"))

    def borrow_torch(self):
        """Links to this interpreter's PyTorch, as the one that the user already has."""
        site = Path(importlib.util.find_spec("torch").origin).parent.parent
        for pattern in ("torch", "torchgen", "functorch", "torch-*.dist-info"):
            for source in site.glob(pattern):
                (self.site_packages() / source.name).symlink_to(source)

    def files(self):
        return set(self.python.parent.parent.rglob("*"))


def expect(condition, message):
    if not condition:
        sys.exit(f"Failed: {message}")


def step(message):
    print(f"==> {message}", file=sys.stderr, flush=True)


def run_main_job(environment):
    examples = shutil.copytree(ROOT / "examples", tempfile.mkdtemp(dir=environment.scratch) + "/e")
    foothill = environment.python.with_name("foothill")
    output = environment.output(
        foothill, "run", "--fail-on", "refusal,fallback", f"{examples}/digits.py"
    )
    accuracy = re.search(r"Held-out accuracy: ([\d.]+)%", output)
    expect(accuracy and float(accuracy[1]) >= 97, output)
    print(accuracy[0], flush=True)


def expect_self_contained(environment):
    """Apart from the C and C++ runtimes, its libraries are its own or PyTorch's."""
    site = environment.site_packages()
    runtimes = r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so"
    for library in (site / "foothill").glob("*.so*"):
        listing = subprocess.check_output(["ldd", library], text=True)
        for name, path in re.findall(r"(\S+) => (\S+)", listing):
            expect(re.match(runtimes, name) or path.startswith(str(site)), f"{library}:\n{listing}")


def expect_cpp_example_runs(environment):
    folder = environment.output("-c", "import foothill; print(foothill.get_cmake_dir())")
    build = environment.scratch / "cpp"
    configure = ["cmake", "-S", ROOT / "examples/cpp", "-B", build, f"-Dfoothill_DIR={folder}"]
    for command in (configure, ["cmake", "--build", build]):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    subprocess.run([build / "fit"], check=True)


def expect_clean_uninstall(environment):
    environment.pip("uninstall", "-y", "foothill")
    left = [
        str(path)
        for path in environment.files() | set(environment.home.iterdir())
        if re.search("foothill|torch_npu", path.name)
    ]
    expect(not left, f"uninstalling left {left}")


def expect_other_torch_is_refused(environment, wheel):
    """pip would change PyTorch to suit the wheel. Told not to, it leaves a clear error."""
    environment.pip("install", "--no-deps", "--force-reinstall", wheel)
    for code in ("foothill.enable(); import torch", "import torch; foothill.enable()"):
        output = environment.output("-c", f"import foothill; {code}", check=False)
        expect(
            re.search(r"built for PyTorch \S+, but PyTorch 2\.10\S+ is installed", output), output
        )
    environment.pip("uninstall", "-y", "foothill")


def check(other_python, scratch):
    requirement = f"Requires-Dist: torch=={metadata.version('torch').partition('+')[0]}"
    dist = KEPT / "dist"
    shutil.rmtree(dist, ignore_errors=True)

    step("The sdist, beside the user's PyTorch")
    user = Environment.new("sdist", scratch)
    user.borrow_torch()
    user.pip("install", "build", "scikit-build-core>=1.2")
    user.output("-m", "build", "--sdist", "--no-isolation", "-x", "--outdir", dist, ROOT)
    (sdist,) = dist.glob("*.tar.gz")
    user.pip("install", "--upgrade", "pip")
    user.pip("wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", dist, sdist, *CACHEABLE)
    (wheel,) = dist.glob("*.whl")
    user.pip("install", "--no-compile", "scikit-learn", sdist, *CACHEABLE)
    run_main_job(user)

    step("The git URL, beside the user's PyTorch")
    user = Environment.new("git", scratch)
    user.borrow_torch()
    user.pip("install", "--no-compile", "scikit-learn", f"git+file://{ROOT}", *CACHEABLE)
    run_main_job(user)

    step("The wheel, in an empty environment")
    user = Environment.new("wheel", scratch)
    user.pip("install", "--no-compile", "scikit-learn", wheel)
    (description,) = user.site_packages().glob("foothill-*.dist-info/METADATA")
    expect(requirement in description.read_text(), f"the wheel lacks {requirement}")
    run_main_job(user)
    expect_self_contained(user)
    expect_cpp_example_runs(user)
    expect_clean_uninstall(user)

    step("The wheel, under another PyTorch")
    expect_other_torch_is_refused(Environment(other_python, scratch), wheel)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other-python", required=True, help="one that has PyTorch 2.10")
    with tempfile.TemporaryDirectory() as folder:
        check(parser.parse_args().other_python, Path(folder))
