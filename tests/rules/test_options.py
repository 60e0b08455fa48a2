import pytest
import torch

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
