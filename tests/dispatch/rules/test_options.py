import pytest
import torch
import torch_npu
from support import findings

from foothill.npu import limits


def test_checked_options_refuse_bad_values_and_the_others_take_any():
    with pytest.raises(ValueError, match=r"(?s)value of ACL_AICORE_NUM should be in.*ERR00001"):
        torch.npu.set_option({"ACL_AICORE_NUM": 33})
    with pytest.raises(RuntimeError, match="invalid npu option name:speed"):
        torch.npu.set_option({"speed": "enable"})
    option = {"jitCompile": "enable", "autotune": False}
    torch.npu.set_option(option)
    assert (option["autotune"], torch.npu.is_jit_compile_false()) == ("False", False)


def test_implementation_modes_are_to_be_deprecated():
    with pytest.warns(UserWarning, match="deprecated"):
        torch.npu.set_option({"ACL_OP_SELECT_IMPL_MODE": "high_precision"})


def test_a_dump_needs_its_configuration(tmp_path):
    torch.npu.init_dump()
    with pytest.raises(AssertionError, match="ERR00008"):
        torch.npu.set_dump(str(tmp_path / "dump.json"))
    (tmp_path / "dump.json").touch()
    torch.npu.set_dump(str(tmp_path / "dump.json"))
    torch.npu.finalize_dump()


@pytest.mark.parametrize(
    ("ask", "missing"),
    [
        (torch.npu.init_dump, "dumps"),
        (lambda: torch.npu.set_dump(__file__), "dumps"),
        (torch.npu.finalize_dump, "dumps"),
        (lambda: torch.npu.set_aoe("graphs"), "AOE"),
        (lambda: torch.npu.set_option({"mdldumpswitch": "enable"}), "dumps"),
        (lambda: torch.npu.set_option({"mdldumpconfigpath": __file__}), "dumps"),
        (lambda: torch.npu.set_option({"autotune": "enable"}), "AOE"),
        (lambda: torch.npu.set_option({"ACL_OP_DEBUG_LEVEL": 3}), "debug files"),
        (lambda: torch.npu.set_option({"ACL_OP_DEBUG_OPTION": "dump_cce"}), "debug files"),
    ],
)
def test_asking_for_a_cards_files_is_a_gap(ask, missing):
    with findings() as found:
        ask()
    assert [(it.kind.value, missing in it.operator) for it in found] == [("gap", True)]


def test_options_that_ask_for_no_files_are_no_gap():
    with findings() as found:
        torch.npu.set_option({"ACL_OP_DEBUG_LEVEL": 0, "autotune": "disable", "ACL_DEBUG_DIR": "."})
    assert found == []


def test_a_stream_limit_overrides_its_devices(monkeypatch):
    monkeypatch.setattr(limits, "_of_device", {})
    stream = torch.npu.Stream()
    torch.npu.set_device_limit(0, cube_num=12, vector_num=20)
    with pytest.raises(RuntimeError, match="only once"):
        torch.npu.set_device_limit(0, cube_num=6)
    torch.npu.set_stream_limit(stream, vector_num=4)
    assert torch.npu.get_stream_limit(stream) == {"cube_core_num": 12, "vector_core_num": 4}
    torch.npu.reset_stream_limit(stream)
    assert torch.npu.get_stream_limit(stream) == torch.npu.get_device_limit(0)
    assert torch.npu.get_device_limit(1) != torch.npu.get_device_limit(0)
    with pytest.raises(ValueError, match="-2"):
        torch.npu.set_stream_limit(stream, cube_num=-2)


def test_options_can_be_read_back():
    assert torch_npu._C._npu_getOption("NO_SUCH_OPTION") is None
    for allowed, text in ((False, b"disable"), (True, b"enable")):
        torch.npu.config.allow_internal_format = allowed
        assert torch_npu._C._npu_getOption("ALLOW_INTERNAL_FORMAT") == text


def test_the_private_bindings_serve_or_are_gaps():
    assert torch_npu._C._npu_getDeviceCount() == torch.npu.device_count()
    assert torch_npu._C._npu_getDevice() == torch.empty(1, device="npu").device.index
    with pytest.raises(NotImplementedError, match="_npu_restart_device"):
        torch_npu._C._npu_restart_device(0)
