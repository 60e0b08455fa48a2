from support import ROOT, run


def test_missing_highway_gets_the_command_that_fixes_it(tmp_path):
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON"]
    result = run(command, check=False)
    assert result.returncode != 0
    assert "apt-get install libhwy-dev" in result.stderr
