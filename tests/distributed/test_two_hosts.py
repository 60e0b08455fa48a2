"""The documented run on two hosts. Two network namespaces, joined by a cable, stand in for them."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from support import ROOT, run

ADDRESSES = ["198.51.100.1", "198.51.100.2"]


def ip(arguments, **options):
    return run(["ip", *arguments.split()], timeout=30, **options)


def remove_host(name):
    """torchrun's workers have sessions of their own, so only the namespace knows them all."""
    left = ip(f"netns pids {name}").stdout.split()
    for pid in left:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    ip(f"netns delete {name}")


@pytest.fixture
def hosts():
    if shutil.which("ip") is None:
        pytest.skip("needs iproute2")
    names = [f"foothill-{os.getpid()}-{index}" for index in range(2)]

    def make(arguments):
        if (result := ip(arguments, check=False)).returncode != 0:
            pytest.skip(f"may not run `ip {arguments}`: {result.stderr.strip()}")

    with contextlib.ExitStack() as cleanup:
        for name in names:
            make(f"netns add {name}")
            cleanup.callback(remove_host, name)
        make(f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip(f"-n {name} address add {address}/24 dev cable")
            ip(f"-n {name} link set cable up")
            ip(f"-n {name} link set lo up")
        yield names


def test_the_example_trains_across_two_hosts(hosts, tmp_path):
    environment = {name: value for name, value in os.environ.items() if "GLOO" not in name}
    environment |= {"FOOTHILL_CHIP": "A2", "OMP_NUM_THREADS": "1"}
    logs = [tmp_path / host for host in hosts]
    launchers = []
    for node, (host, log) in enumerate(zip(hosts, logs, strict=True)):
        command = ["ip", "netns", "exec", host, sys.executable, "-m", "torch.distributed.run"]
        command += ["--nnodes=2", f"--node-rank={node}", f"--master-addr={ADDRESSES[0]}"]
        command += [ROOT / "examples" / "distributed_training.py"]
        with log.open("w") as output:
            launchers.append(
                subprocess.Popen(command, env=environment, stdout=output, stderr=output)
            )
    codes = [launcher.wait(240) for launcher in launchers]

    output = "".join(log.read_text() for log in logs)
    assert codes == [0, 0], output
    first, second = re.findall(r"rank [01] of 2: accuracy (\S+)", output)
    assert float(first) == float(second) > 0.9
    assert [ip(f"netns pids {host}").stdout for host in hosts] == ["", ""]
