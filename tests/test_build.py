import sys
import zipfile

from support import ROOT, run, run_python


def test_missing_highway_gets_the_command_that_fixes_it(tmp_path):
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON"]
    result = run(command, check=False)
    assert result.returncode != 0
    assert "apt-get install libhwy-dev" in result.stderr


def test_wheel_carries_the_metadata_of_torch_npu(tmp_path):
    """An editable install reads it from the checkout, and so would hide its loss."""
    pip = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps"]
    run([*pip, "-C", "wheel.cmake=false", "-w", tmp_path, ROOT])
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
    code = f"""
        from importlib.metadata import distributions
        (found,) = distributions(path=[{str(tmp_path / "foothill/compat")!r}])
        print(found.name, found.version, *found.entry_points.groups)
    """
    assert run_python(code).stdout == "torch_npu 2.13.0 torch.backends\n"
