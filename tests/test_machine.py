"""What a card's machine has, and what single projects need, is there only while Foothill is on."""

import hashlib
import io
import os
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import torch
import torch_npu
from support import run, run_python

from foothill.projects.sources import Source, unpack


def smi(words, check=True, **settings):
    env = {"FOOTHILL_CHIP": "A2", "FOOTHILL_PYTHON": sys.executable} | settings
    return run(["npu-smi", *words.split()], env=env, check=check)


def fields(text):
    return dict(re.findall(r"(?m)^\s*(.+?)\s*: (.*)$", text))


def test_npu_smi_shows_the_virtual_devices():
    text = smi("info", FOOTHILL_CHIP="Ascend910B4", FOOTHILL_DEVICES="3").stdout
    assert re.findall(r"(?m)^\| (\d) +910B4 +\| OK", text) == ["0", "1", "2"]
    assert text.count("/ 32768") == 3
    assert fields(smi("info -l").stdout)["Total Count"] == "2"
    rows = smi("info -m", ASCEND_RT_VISIBLE_DEVICES="3").stdout.splitlines()
    assert rows[-1].split() == ["3", "0", "3", "3", "Ascend", "910B1"]


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend310P3", "Ascend910_9391"])
def test_the_boards_fields_spell_the_chip(chip):
    board = fields(smi("info -t board -i 1 -c 0", FOOTHILL_CHIP=chip).stdout)
    variant = "_" + board["NPU Name"] if "NPU Name" in board else ""
    assert board.get("Chip Type", "") + board["Chip Name"] + variant == chip


def test_npu_smi_offers_nothing_to_bind_or_change():
    assert not re.search(
        "Process id|PCIe|0000:", smi("info").stdout + smi("info -t board -i 0").stdout
    )
    for words in ("info -t topo", "set -t reset -i 0", "info -t board -i 2"):
        refused = smi(words, check=False)
        assert (refused.returncode, refused.stdout) == (2, "")
    assert smi("info", check=False, FOOTHILL_CHIP="").returncode == 127


def test_the_toolkit_has_the_reported_version():
    about = Path(os.environ["ASCEND_HOME_PATH"], "ascend_toolkit_install.info").read_text()
    assert f"version={torch_npu.utils.get_cann_version()}\n" in about


def test_acl_is_only_names():
    import acl
    import torch_npu._inductor  # noqa: F401
    from acl.rt import memcpy

    assert acl.get_soc_name() == "Ascend910B1"
    with pytest.raises(NotImplementedError, match=r"does not implement acl\.rt\.memcpy"):
        memcpy(0, 1, 0, 1, 0)


def test_nothing_is_there_while_foothill_is_off():
    path = [f for f in os.get_exec_path() if not shutil.which("npu-smi", path=f)]
    code = """
        import importlib.util, os, shutil, foothill, triton
        assert not importlib.util.find_spec("acl") and not shutil.which("npu-smi")
        assert not os.environ["ASCEND_HOME_PATH"] and "ascend" not in triton.backends.backends
        foothill.enable()
        import torch
        assert shutil.which("npu-smi") and "ascend" in triton.backends.backends
        assert not importlib.util.find_spec("fla_npu")
    """
    run_python(code, env={"PATH": os.pathsep.join(path), "ASCEND_HOME_PATH": ""})


def test_the_devices_offer_at_most_half_of_the_host():
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    totals = []
    for device in range(torch.npu.device_count()):
        free, total = torch.npu.mem_get_info(device)
        assert total - free == torch.npu.memory_reserved(device)
        totals.append(total)
    assert 0 < sum(totals) <= host / 2
    assert torch.npu.get_device_properties().total_memory == 64 << 30


def test_a_source_is_checked_and_unpacked_in_part(tmp_path):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name in ("setup.py", "csrc/a.cpp", "csrc.py", "own/closed.py"):
            archive.addfile(tarfile.TarInfo(f"a-1/{name}"))
    digest = hashlib.sha256(buffer.getvalue()).hexdigest()
    source = Source("a-1.tar.gz", digest, {}, left_out=("csrc", "own/closed.py"))
    with pytest.raises(OSError, match=f"must have the SHA-256 {digest}"):
        unpack(source, b"other", tmp_path)
    folder = unpack(source, buffer.getvalue(), tmp_path)
    assert sorted(path.name for path in folder.rglob("*")) == ["csrc.py", "setup.py"]
