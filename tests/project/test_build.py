import os
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import torch
from support import ROOT, make_pytorch, run

import foothill

RELEASE = torch.__version__.partition("+")[0]


def test_missing_highway_gets_the_command_that_fixes_it(tmp_path):
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON"]
    result = run(command, check=False)
    assert result.returncode != 0
    assert "apt-get install libhwy-dev" in result.stderr


def test_wheel_requires_the_pytorch_that_it_was_built_for(tmp_path):
    pip = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps"]
    run([*pip, "-C", "wheel.cmake=false", "-w", tmp_path, ROOT])
    (info,) = (
        path
        for path in zipfile.Path(next(tmp_path.glob("*.whl"))).iterdir()
        if path.name.endswith(".dist-info")
    )
    assert f"Requires-Dist: torch=={RELEASE}\n" in (info / "METADATA").read_text()


@pytest.mark.parametrize(
    ("installed", "expected"),
    [("2.10.0+cu128", "[] torch==2.10.0"), (None, "['torch==2.13.0'] torch==2.13.0")],
)
def test_isolated_build_takes_the_users_pytorch_or_fetches_one(tmp_path, installed, expected):
    venv.create(tmp_path)
    site = next(tmp_path.glob("lib/*/site-packages"))
    if installed:
        make_pytorch(site / "torch", installed)
    # This is how pip hides the environment's packages from a build.
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.path.remove({str(site)!r})")
    code = (
        "import users_torch; hooks = users_torch.Requirements(); "
        "print(hooks.get_requires_for_dynamic_metadata({}), "
        "*hooks.dynamic_metadata({'others': []}, {})['dependencies'])"
    )
    env = {"PYTHONPATH": f"{tmp_path}:{ROOT / 'cmake'}"}
    assert run([tmp_path / "bin/python", "-Bc", code], env=env).stdout.strip() == expected


def test_a_build_in_pips_own_venv_takes_the_users_pytorch(tmp_path):
    user, build = tmp_path / "user", tmp_path / "pip-build-env-x"
    for folder in (user, build):
        venv.create(folder, symlinks=True)
    make_pytorch(next(user.glob("lib/*/site-packages")) / "torch", "2.11.0")
    # pip starts the build, which starts CMake, which starts the script.
    starts = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    script = [build / "bin/python", ROOT / "cmake/users_torch.py"]
    hook = [build / "bin/python", "-c", starts, "sh", "-c", '"$@"; true', "sh", *script]
    for python in ("python", "user/bin/python", user / "bin/python"):
        env = {"PATH": f"{user}/bin:{os.defpath}"}
        found = run([python, "-c", starts, *hook], cwd=tmp_path, env=env)
        assert found.stdout.startswith("2.11.0;")


def test_highway_is_the_packages_own():
    assert "libhwy" not in Path("/proc/self/maps").read_text()


def configure_cpp_example(folder, *options):
    package = f"-Dfoothill_DIR={foothill.get_cmake_dir()}"
    return run(["cmake", "-S", ROOT / "examples/cpp", "-B", folder, package, *options], check=False)


def test_cpp_example(tmp_path):
    assert configure_cpp_example(tmp_path).stderr == ""
    run(["cmake", "--build", tmp_path])
    code = f"import subprocess; subprocess.run([{str(tmp_path / 'fit')!r}], check=True)"
    result = run([sys.executable, "-m", "foothill", "run", "-c", code])
    assert "1 refusal" in result.stderr
    fit, operator, refusal = result.stdout.splitlines()[:3]
    assert fit == "y = 3 x + 2 on npu:0"
    assert operator == "npu_group_norm_swish equals the CPU's: true"
    assert refusal.startswith("The card refuses:")
    result = run([tmp_path / "fit"], env={"FOOTHILL_CHIP": "A4"}, check=False)
    assert result.returncode == 1
    assert "unknown chip 'A4'" in result.stderr


def test_cmake_package_refuses_another_libtorch(tmp_path):
    make_pytorch(tmp_path / "libtorch", "2.0.1")
    result = configure_cpp_example(tmp_path, f"-DTORCH_INSTALL_PREFIX={tmp_path / 'libtorch'}")
    assert result.returncode != 0
    assert f"built for PyTorch {RELEASE}, but found 2.0.1" in " ".join(result.stderr.split())
