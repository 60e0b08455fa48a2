"""The `foothill` command. Most programs here do not import PyTorch, which takes seconds."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
import torch
from support import ROOT, run

import foothill
from foothill import _C

FOOTHILL = [sys.executable, "-m", "foothill"]
UNUSED = "foothill: Ascend910B1: the npu device was not used"

# Prints each signal that it gets, and ends on SIGUSR2.
LISTENER = """
import os, signal
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(os.getpid(), flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGUSR2:
    print(number.name, flush=True)
"""
SLEEPER = "import os, time; os.write(1, b'%d\\n' % os.getpid()); time.sleep(300)"


def foothill_run(*words, **options):
    return run([*FOOTHILL, "run", *words], check=False, **options)


@contextlib.contextmanager
def started(*words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*FOOTHILL, "run", *words]
    with subprocess.Popen(command, start_new_session=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def ends_soon(pid):
    for _ in range(600):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.05)
    return False


def script(folder, code):
    (folder / "program.py").write_text(textwrap.dedent(code))
    return "program.py"


def read_runs(folder):
    return json.loads((folder / "report.json").read_text())["runs"]


def test_info():
    text = run([*FOOTHILL, "info", "--chip", "310p", "--devices", "3", "--memory", "1GiB"]).stdout
    for fact in (foothill.__version__, torch.__version__, _C.current_isa(), "(310P)", "3 of 1 GiB"):
        assert fact in text
    assert "Ascend910B4" in text


def test_the_program_may_be_a_command(tmp_path):
    (tmp_path / "pytest").mkdir()  # Python could not run this folder.
    assert "pytest " in run([*FOOTHILL, "run", "pytest", "--version"], cwd=tmp_path).stdout
    assert "910B4" in run([*FOOTHILL, "run", "--chip", "910B4", "npu-smi", "info"]).stdout
    (tmp_path / "env").write_text("print('mine')")
    assert run([*FOOTHILL, "run", "env"], cwd=tmp_path).stdout == "mine\n"


@pytest.mark.parametrize(
    "name, fact",
    [
        ("npu_rms_norm", "npu_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06)"),
        ("torch.ops.npu.npu_rms_norm.default", "- Chips: 910A, 310P, A2, A3, 950"),
        ("torch_npu.atb.npu_ring_mla", "atb::npu_ring_mla.out("),
        ("torch_npu.npu_hans_encode", "its compressed format is unpublished"),
    ],
)
def test_info_of_an_operator(name, fact):
    assert fact in run([*FOOTHILL, "info", name]).stdout


def test_info_suggests_a_name():
    result = run([*FOOTHILL, "info", "rms_norm"], check=False)
    assert result.returncode == 2
    assert "no operator 'rms_norm'; did you mean npu_rms_norm" in result.stderr


def test_the_program_keeps_its_arguments_streams_and_status(tmp_path):
    program = script(
        tmp_path,
        """
        import sys
        print(sys.argv, sys.stdin.read(), __name__, "torch" in sys.modules)
        print("trouble", file=sys.stderr)
        sys.exit(7)
        """,
    )
    words = ["--chip", "x", "--", "-h", "a b", ""]
    result = foothill_run("--devices", "1", program, *words, input="in", cwd=tmp_path)
    assert result.stdout == f"{[program, *words]} in __main__ False\n"
    assert result.stderr == f"trouble\n{UNUSED}; exit status 7\n"
    assert result.returncode == 7


def test_modules_code_and_standard_input_are_programs_too():
    assert foothill_run("-m", "json.tool", "--compact", input="[1, 2]").stdout == "[1,2]\n"
    assert foothill_run("--", "-c", "print(6 * 7)").stdout == "42\n"
    assert foothill_run("-", input="print(6 * 7)").stdout == "42\n"


def test_the_launcher_imports_nothing_heavy_and_leaves_no_files(tmp_path):
    code = (
        "import sys, foothill.cli; foothill.cli.main(['run', '-c', 'pass']);"
        "print({'torch', 'numpy', 'rich'} & set(sys.modules))"
    )
    assert run([sys.executable, "-c", code], env={"TMPDIR": str(tmp_path)}).stdout == "set()\n"
    assert list(tmp_path.iterdir()) == []


def test_the_program_inherits_descriptors_and_signal_settings():
    def ignore_some():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    with open(__file__) as file:
        code = (
            "import os; print([x for x in open('/proc/self/status') if x[3:6] in ('Blk', 'Ign')],"
            f"os.fstat({file.fileno()}).st_size)"
        )
        options = {"pass_fds": [file.fileno()], "preexec_fn": ignore_some}
        direct = run([sys.executable, "-c", code], **options)
        assert foothill_run("-c", code, **options).stdout == direct.stdout


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--fail-on", "refusal,refused"], "unknown kind 'refused'; choose from refusal, race"),
        (["--fail-on", " , "], "unknown kind"),
        (["--chip", "Ascend950PR,Ascend310X"], "unknown chip 'Ascend310X'"),
        (["--report", "missing/r.json"], "cannot write 'missing/r.json': No such file"),
        (["--report", "r.txt"], "must end in .json, .html or .sarif"),
        (["--report", "r.json", "--chip", "A2", "--chip", "A9"], "A9"),
        (["--nproc", "0"], "--nproc must be at least 1"),
        (["--chip", "A2", "--chip", "A3", "-"], "can run only once"),
    ],
)
def test_mistakes_are_caught_before_the_program_runs(tmp_path, words, complaint):
    result = foothill_run(*words, "-c", "print('ran')", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_report_that_cannot_be_written_at_the_end_fails_the_run(tmp_path):
    (tmp_path / "out").mkdir()
    result = foothill_run(
        "--report", "out/r.json", "-c", "import os; os.rmdir('out')", cwd=tmp_path
    )
    assert result.returncode == 1
    assert "cannot write" in result.stderr


def test_a_closed_stderr_changes_nothing_else(tmp_path):
    options = {"cwd": tmp_path, "preexec_fn": lambda: os.close(2)}
    assert foothill_run("--report", "report.json", "-c", "exit(5)", **options).returncode == 5
    assert read_runs(tmp_path)[0]["exit_status"] == 5


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_death_by_a_signal_is_reproduced(name):
    result = foothill_run("-c", f"import signal; signal.raise_signal(signal.{name})")
    assert result.returncode == -getattr(signal, name)
    assert result.stderr.endswith(f"{UNUSED}; killed by {name}\n")


@pytest.mark.parametrize(("name", "status"), [("SIGKILL", 137), ("SIGTERM", 143)])
def test_a_containers_first_process_gives_a_shells_status(name, status):
    container = ["unshare", "--map-root-user", "--pid", "--fork"]
    if run([*container, "true"], check=False).returncode:
        pytest.skip("needs user namespaces")
    code = f"import signal; signal.raise_signal(signal.{name})"
    assert run([*container, *FOOTHILL, "run", "-c", code], check=False).returncode == status


def test_the_variable_may_list_chips_too():
    code = "import os; print(os.environ['FOOTHILL_CHIP'])"
    result = foothill_run("-c", code, env={"FOOTHILL_CHIP": "Ascend950PR\N{FULLWIDTH COMMA}310P"})
    assert result.stdout.split() == ["Ascend950PR", "Ascend310P3"]


def test_a_gate_fails_over_a_program_that_never_used_the_device():
    result = foothill_run("--fail-on", "refusal", "-c", "pass")
    assert result.returncode == 1
    assert "put no tensor on the npu, so nothing was checked on Ascend910B1" in result.stderr
    result = foothill_run("--fail-on=sync", "-c", "pass", env={"ASCEND_RT_VISIBLE_DEVICES": ""})
    assert "ASCEND_RT_VISIBLE_DEVICES hides every device" in result.stderr


def test_a_gate_fails_if_a_rank_loses_its_findings():
    code = """if True:
        import os, resource, torch
        x = torch.ones(1, device="npu")
        if os.environ["RANK"] == "1":
            resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
            x.item()
            os._exit(0)
    """
    env = {"ASCEND_RT_VISIBLE_DEVICES": "6,7"}
    result = foothill_run("--nproc=2", "--fail-on=refusal", "-c", code, env=env)
    assert result.returncode == 1
    assert "could not write its journal: Too many open files" in result.stderr
    assert result.stderr.endswith("foothill: failed on lost\n")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_program_once(send):
    with started("-c", LISTENER) as process:
        process.stdout.readline()
        for number in (signal.SIGINT, signal.SIGTERM):
            send(process.pid, number)
            assert process.stdout.readline() == f"{number.name}\n"
            time.sleep(0.1)
        process.send_signal(signal.SIGUSR2)
        assert process.communicate(timeout=60) == ("", f"{UNUSED}\n")
        assert process.returncode == 0


def test_ctrl_c_on_a_terminal_reaches_the_program_once():
    keyboard, terminal = pty.openpty()
    name = os.ttyname(terminal)
    with started("-c", LISTENER, preexec_fn=lambda: os.open(name, os.O_RDWR)) as process:
        process.stdout.readline()
        os.write(keyboard, b"\x03")
        assert process.stdout.readline() == "SIGINT\n"
        process.send_signal(signal.SIGUSR2)
        assert process.communicate(timeout=60)[0] == ""
    os.close(keyboard)
    os.close(terminal)


def test_the_program_does_not_outlive_a_killed_launcher(tmp_path):
    with started("-c", SLEEPER, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        pid = int(process.stdout.readline())
    assert ends_soon(pid)


def test_a_child_that_goes_on_using_the_device_fails_any_gate():
    launcher = "from foothill import cli; cli.run._TEARDOWN_SECONDS = 0; exit(cli.main())"
    program = """
import os, time, torch
done, say_done = os.pipe()
if pid := os.fork():
    os.read(done, 1)
    print(pid)
else:
    torch.ones(1).npu()
    os.closerange(0, 3)
    os.write(say_done, b"x")
    time.sleep(300)
"""
    command = [sys.executable, "-c", launcher, "run", "--fail-on=refusal"]
    result = run([*command, "-c", program], check=False)
    os.kill(int(result.stdout), signal.SIGKILL)
    assert result.returncode == 1
    assert "outlived the program" in result.stderr and "failed on lost" in result.stderr


def test_every_chip_runs_though_one_fails(tmp_path):
    (tmp_path / "input").write_text("same")
    code = "import os; chip = os.environ['FOOTHILL_CHIP']; print(chip, input()); exit('B1' in chip)"
    with (tmp_path / "input").open() as stdin:
        chips = ["--chip=A2", "--chip=Ascend910B1, ascend310p,"]
        result = foothill_run(*chips, "-c", code, stdin=stdin)
    assert (result.stdout, result.returncode) == ("Ascend910B1 same\nAscend310P3 same\n", 1)


def test_an_interrupt_stops_the_remaining_chips():
    with started("--chip", "A2", "--chip", "A3", "-c", LISTENER) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.stdout.readline() == "SIGTERM\n"
        process.send_signal(signal.SIGUSR2)
        assert process.communicate(timeout=60)[0] == ""
        assert process.returncode == -signal.SIGTERM


def test_the_report_covers_children_and_survives_a_kill(tmp_path):
    program = script(
        tmp_path,
        """
        import multiprocessing, os, signal, torch

        def work(times):
            for _ in range(times):
                torch.ones(1, device="npu").item()

        if __name__ == "__main__":
            if os.fork() == 0:
                work(10)
                os._exit(0)
            os.wait()
            for method, times in (("fork", 100), ("spawn", 1000)):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.apply(work, [times])
            work(1)
            torch.empty(3 << 20, dtype=torch.uint8, device="npu:1")
            os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    reports = ["--report", "report.json", "--report", "report.html"]
    result = foothill_run(*reports, "--memory", "30MiB", program, cwd=tmp_path)

    assert result.returncode == -signal.SIGKILL
    assert "no portability findings; killed by SIGKILL" in result.stderr
    assert '1,111  program.py:6  torch.ones(1, device="npu").item()' in result.stderr
    assert "Peak memory on npu:1: 3 MiB of 30 MiB (10%)" in result.stderr
    (only,) = read_runs(tmp_path)
    assert [finding["count"] for finding in only["findings"]] == [1111]
    assert len({use["pid"] for use in only["memory"]}) == 4
    assert "program.py:6" in (tmp_path / "report.html").read_text()


def test_chips_are_compared_and_findings_fail_the_run(tmp_path):
    program = script(
        tmp_path,
        """
        import torch
        x = torch.ones(2, dtype=torch.bfloat16).npu()
        print((x + x).dtype)
        """,
    )
    words = ["--chip", "A2", "--chip", "Ascend310P3", "--lenient", "--fail-on", "fallback,refusal"]
    result = foothill_run(*words, program, cwd=tmp_path)

    assert (result.returncode, result.stdout) == (1, "torch.bfloat16\n" * 2)
    assert [line.split() for line in result.stderr.splitlines()[-4:]] == [
        ["Kind", "Operator", "First", "line", "Ascend910B1", "Ascend310P3"],
        ["refusal", "add", "program.py:4", "-", "1"],
        ["Exit", "status", "0", "0"],
        ["foothill:", "failed", "on", "refusal"],
    ]


def test_ranks_are_merged_into_one_report(tmp_path):
    program = script(
        tmp_path,
        """
        import os, sys, torch
        rank = int(os.environ["LOCAL_RANK"])
        x = torch.ones(1, device=f"npu:{rank}")
        x.item()
        if rank == 1:
            x.cpu()
            print(sys.argv[1:], os.environ["WORLD_SIZE"], os.environ["MASTER_ADDR"])
        """,
    )
    words = ["--nproc", "2", "--fail-on", "refusal", "--report", "report.json"]
    result = foothill_run(*words, program, "--n", "-m", cwd=tmp_path)

    assert (result.returncode, result.stdout) == (0, "['--n', '-m'] 2 127.0.0.1\n")
    (only,) = read_runs(tmp_path)
    found = [(it["source"]["line"], it["count"], it["ranks"]) for it in only["findings"]]
    assert found == [(5, 2, [0, 1]), (7, 1, [1])]
    assert sorted((use["rank"], use["device"]) for use in only["memory"]) == [(0, 0), (1, 1)]


def test_a_failed_rank_is_named_by_its_script(tmp_path):
    result = foothill_run("--nproc=1", script(tmp_path, "exit(3)"), cwd=tmp_path)
    assert "program.py FAILED" in result.stderr


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGKILL)]
)
def test_no_rank_is_left_behind(tmp_path, send, number):
    code = "import os; assert os.environ['FOOTHILL_DEVICES'] == '3'; " + SLEEPER
    with started("--nproc", "3", "-c", code, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        ranks = [int(process.stdout.readline()) for _ in range(3)]
        send(process.pid, number)
        assert process.wait(timeout=60) == -number
    assert all(map(ends_soon, ranks))


def test_the_example_yields_its_five_faults_at_their_lines(tmp_path):
    example = ROOT / "examples" / "portability_faults.py"
    result = foothill_run("--lenient", "--report", "report.json", example, cwd=tmp_path)
    assert result.returncode == 0, result.stderr

    lines = example.read_text().splitlines()
    planted = [number for number, text in enumerate(lines, start=1) if "# Fault" in text]
    kinds = ["refusal", "precision", "refusal", "fallback", "precision"]
    (only,) = read_runs(tmp_path)
    found = [(it["source"]["line"], it["kind"]) for it in only["findings"] if it["kind"] != "sync"]
    assert found == list(zip(planted, kinds, strict=True))
    assert all(finding["fix"] for finding in only["findings"])
    assert "2 refusals, 1 CPU fallback, 2 precision changes" in result.stderr
