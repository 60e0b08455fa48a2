"""`torch_npu.testing`."""

import os
import unittest
import warnings
from collections import OrderedDict
from math import inf, nan
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
import torch_npu
from support import run_python, use_chip
from torch import tensor

# The import points PyTorch's own tests at the device, which other files here must not inherit.
with mock.patch.dict(os.environ):
    from torch_npu.testing import common_distributed, common_utils, decorator, testcase

    RETARGETED = os.environ["PYTORCH_TESTING_DEVICE_FOR_CUSTOM"]

case = testcase.TestCase()


def outcome(assertion, *args, **kwargs):
    try:
        assertion(*args, **kwargs)
    except AssertionError as error:
        return str(error)
    return "passes"


def ones_but(wrong, size, value=2.0, dtype=np.float32):
    return np.array([value] * wrong + [1] * (size - wrong), dtype), np.ones(size, dtype)


def bf16(*values):
    return tensor(values, dtype=torch.bfloat16)


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (*ones_but(2, 20_000), "passes"),
        (*ones_but(3, 20_000), "result error"),
        (*ones_but(2, 2000, dtype=np.float16), "passes"),
        (*ones_but(3, 2000, dtype=np.float16), "result error"),
        (np.array([1e6]), np.array([1e6 + 50]), "passes"),
        (np.array([1e-6]), np.array([5e-5]), "passes"),
        # Each element passes one of the two tests, but neither test passes for all.
        (np.array([1e6, 1e-6]), np.array([1e6 + 50, 5e-5]), "result error"),
        (np.array([nan, 1]), np.array([nan, 1]), "passes"),
        (np.array([nan, 1]), np.array([1, nan]), "result error"),
        (np.array([inf]), np.array([inf]), "result error"),
        (*ones_but(1, 20_000, 0, bool), "result error"),
        (np.ones(2), np.ones(3, np.float32), "shape error"),
        (np.ones(2), np.ones(2, np.float32), "dtype error"),
        (np.ones(2, np.complex64), np.ones(2, np.complex64), "dtype error"),
        (np.ones(0), np.ones(0), "passes"),
        (np.float32(1), np.array(1, np.float32), "passes"),
        (1.0, 1.00001, "passes"),
        (1, 1.0, "dtype error"),
        ([1.0, 2.0], (1.0,), "passes"),
        ([1.0, 2.0], [1.0, 3.0], "result error"),
        ([1, 2], tensor([1.0, 2.0]), "passes"),
        (tensor([1.0]), np.ones(1, np.float32), "cannot compare"),
        (bf16(1, inf), bf16(1, inf), "passes"),
        (bf16(1), bf16(1.01), "result error!"),
        (bf16(nan), bf16(nan), "result error!"),
        (bf16(1), bf16(1, 1), "shape error!"),
        (bf16(1), tensor([1.0]), "dtype error"),
    ],
)
def test_assert_rtol_equal(x, y, expected):
    assert outcome(case.assertRtolEqual, x, y).startswith(expected)


def test_assert_rtol_equal_options():
    x, y = tensor([1.0], requires_grad=True).npu(), tensor([1.05]).half()
    assert outcome(case.assertRtolEqual, x, y, message="why").endswith("why")
    assert outcome(case.assertRtolEqual, x, y, 0.1, auto_trans_dtype=True) != "passes"
    assert outcome(case.assertRtolEqual, x, y, prec16=0.1, auto_trans_dtype=True) == "passes"


def int8(value):
    return tensor([value], dtype=torch.int8)


@pytest.mark.parametrize(
    ("x", "y", "options", "passes"),
    [
        (1, 1 + 5e-6, {}, True),
        (1e6, 1e6 + 1e-4, {}, False),
        (tensor([2.0]), 2.05, {"prec": 0.1}, True),
        (1, None, {}, False),
        (nan, nan, {}, False),
        (inf, inf, {}, False),
        (inf, inf, {"allow_inf": True}, True),
        (inf, -inf, {"allow_inf": True}, False),
        (np.True_, tensor(True), {}, True),
        (np.True_, np.False_, {"prec": 2}, False),
        (tensor([1, 2]), tensor([1.0, 2.0]), {}, True),
        (tensor([1, 2]), tensor([1.0, 2.0]), {"exact_dtype": True}, False),
        (tensor([1, 2]), tensor([[1, 2]]), {}, False),
        (tensor(1), tensor(2), {}, False),
        (tensor([nan, 1]), tensor([nan, 1]), {}, True),
        (tensor([nan, 1]), tensor([1, 1.0]), {}, False),
        (tensor([inf]), tensor([inf]), {}, False),
        (tensor([inf, 1]), tensor([-inf, 1]), {"allow_inf": True}, True),
        (tensor([inf, 1]), tensor([1, inf]), {"allow_inf": True}, False),
        (tensor([1j]), tensor([1.1j]), {}, False),
        (tensor([False]), tensor([True]), {}, False),
        (tensor([1.0]).half(), tensor([1.0002]), {}, False),
        (tensor([1.0]).half().npu(), tensor([1.0002]), {}, True),
        (int8(2), int8(1), {}, False),
        (int8(1), int8(2), {}, True),
        (int8(1).byte(), int8(2).byte(), {"prec": 1}, False),
        (torch.eye(2).to_sparse(), torch.eye(2).to_sparse(), {}, True),
        (torch.eye(2).to_sparse(), torch.eye(2).flip(0).to_sparse(), {}, False),
        (torch.eye(2).to_sparse(), torch.eye(2), {}, False),
        ("ab", ["a", "b"], {}, False),
        ({1.0}, {1.000001}, {}, False),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1.000001}, {}, True),
        ({"a": 1}, {"b": 1}, {}, False),
        (OrderedDict(a=1, b=1), OrderedDict(b=1, a=1), {}, False),
        (np.eye(2), [[1, 0], (0, 1.000001)], {}, True),
        ([1], [1, 2], {}, False),
        (torch.float32, torch.float32, {}, True),
    ],
)
def test_assert_equal(x, y, options, passes):
    assert (outcome(case.assertEqual, x, y, **options) == "passes") == passes


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_quantised_tensors_compare_their_parts():
    def quantised(value, scale):
        return torch.quantize_per_tensor(tensor([value]), scale, 0, torch.qint8)

    assert outcome(case.assertEqual, quantised(1.0, 0.5), quantised(1.0, 0.5)) == "passes"
    assert outcome(case.assertEqual, quantised(1.0, 0.5), quantised(2.0, 0.5)) != "passes"
    assert outcome(case.assertEqual, quantised(1.0, 0.5), quantised(2.0, 1.0)) != "passes"


def test_the_other_assertions():
    def warn():
        warnings.warn("careful", stacklevel=1)

    def warn_within(regex):
        with case.maybeWarnsRegex(UserWarning, regex):
            warn()

    assert outcome(case.assertEqual, 1, 2, "a message").endswith("a message")
    for assertion, passing, failing in [
        (case.assertNotEqual, (tensor([1, nan]), tensor([1, 1])), (tensor([1.0]), tensor([1]))),
        (case.assertNotEqual, (tensor([1.0]), tensor([2.0]), 1), (tensor([1.0]), tensor([2.0]), 2)),
        (case.assertNotEqual, ("a", "b"), (1, 1.000001)),
        (case.assertAlmostEqual, (1, 1.05, 1), (1, 1.05, 2)),
        (case.assertWarns, (warn,), (list,)),
        (case.assertNotWarn, (list,), (warn,)),
        (warn_within, ("care",), ("other",)),
        (case.assertObjectIn, (case, [case]), ([], [[]])),
    ]:
        assert outcome(assertion, *passing) == "passes"
        assert outcome(assertion, *failing) != "passes"


def test_expected_text_is_kept_beside_the_test(tmp_path, monkeypatch):
    monkeypatch.setattr(testcase.TestCase.__module__ + ".__file__", str(tmp_path / "test_x.py"))
    assert "is missing" in outcome(case.assertExpectedRaises, ValueError, int, "a")
    with mock.patch.dict(os.environ, EXPECTTEST_ACCEPT="1"):
        case.assertExpectedRaises(ValueError, int, "a")
    assert outcome(case.assertExpectedRaises, ValueError, int, "a") == "passes"
    assert outcome(case.assertExpectedRaises, ValueError, int, "b") != "passes"


def test_sparse_helpers():
    sparse, indices, values = case.genSparseTensor([3, 4, 2], 2, 5, True)
    assert not sparse.is_coalesced()
    dense = torch.zeros(3, 4, 2).index_put_(tuple(indices), values, accumulate=True)
    torch.testing.assert_close(case.safeToDense(sparse), dense)


def test_create_common_tensor(monkeypatch):
    monkeypatch.setenv("SET_NPU_DEVICE", "1")
    cpu, npu = common_utils.create_common_tensor([np.int16, -1, (50, 4), "ignored"], -2, 3)
    assert (cpu.dtype, cpu.shape, str(npu.device)) == (torch.int16, (50, 4), "npu:1")
    assert cpu.unique().tolist() == [-1, 0, 1, 2]
    assert torch.equal(cpu, npu.cpu())

    use_chip("310P")
    cpu, npu = common_utils.create_common_tensor([np.float16, 29, [3, 5]], 0, 1)
    assert torch_npu.get_npu_format(npu) == 29
    assert torch.equal(cpu, npu.cpu())


@pytest.mark.parametrize(
    ("asked", "given", "values"),
    [(torch.bool, torch.bool, [True]), (torch.int64, torch.int32, [-1, 1, 2])],
)
def test_create_dtype_tensor(asked, given, values):
    cpu, npu = common_utils.create_dtype_tensor((400,), asked, 29, -1, 2, no_zero=True)
    assert (npu.dtype, npu.device.type, cpu.unique().tolist()) == (given, "npu", values)


def test_broadcast_helper():
    results = common_utils.test_2args_broadcast(torch.add)
    assert [np.array_equal(cpu, npu) for cpu, npu in results] == [True, True]
    assert results[0][0].shape == (2, 3, 4, 5)


def test_check_operators_in_prof():
    def profile(*keys):
        return SimpleNamespace(key_averages=lambda: [SimpleNamespace(key=key) for key in keys])

    check = common_utils.check_operators_in_prof
    expected = ["a", "c"]
    assert (check(expected, profile("cached_a", "b")), expected) == (False, ["c"])
    assert check(["a"], profile("a", "b")) is True
    assert check(["a"], profile("a", "b"), ["b"]) is False
    assert check(["a"], profile()) is None


@pytest.mark.parametrize(
    ("chip", "key"),
    [("A2", "Ascend910B"), ("A3", "Ascend910_93"), ("950", "Ascend950"), ("310P", "Ascend310P")],
)
def test_supported_devices_decides_at_call_time(chip, key):
    here = common_utils.SupportedDevices([key])(lambda: "ran")
    elsewhere = common_utils.SupportedDevices(["Ascend910C"])(lambda: "ran")
    use_chip(chip)
    assert here() == "ran"
    with pytest.raises(unittest.SkipTest) as skip:
        elsewhere()
    assert str(skip.value) == f"Only run on ['Ascend910C'], current device is {key}."


@pytest.mark.parametrize(
    ("skip", "runs", "skips", "reason"),
    [
        (common_utils.SkipIfNotGteCANNVersion, ["8.1.RC1"], ["99.0.0"], "9.1.0"),
        (common_utils.SkipIfNotRegistered, ["aten::add", "no"], ["nothing", "no"], "no"),
        (common_distributed.skipIfUnsupportMultiNPU, [2], [3], "^Multi-NPU 3 condition not"),
    ],
)
def test_other_skips(skip, runs, skips, reason):
    assert skip(*runs)(lambda: "ran")() == "ran"
    with pytest.raises(unittest.SkipTest, match=reason):
        skip(*skips)(lambda: "ran")()


def test_freeze_rng_state():
    with common_utils.freeze_rng_state():
        inside = torch.rand(2).tolist(), torch.rand(2, device="npu").tolist()
    assert inside == (torch.rand(2).tolist(), torch.rand(2, device="npu").tolist())


def test_instantiate_tests():
    @decorator.instantiate_tests
    class Tests:
        @decorator.Dtypes(torch.half, torch.int32)
        @decorator.Formats(0, 29)
        def test_both(self, device, npu_format, dtype):
            return device, npu_format, dtype

        @decorator.Dtypes(torch.float)
        def test_one(self, input_dtype):
            return input_dtype

        def test_plain(self, device): ...

    assert {name for name in vars(Tests) if name.startswith("test")} == {
        *(f"test_both_{dtype}_{format}" for dtype in ("float16", "int32") for format in (0, 29)),
        "test_one_float32",
        "test_plain",
    }
    assert Tests().test_both_float16_29() == ("npu", 29, torch.half)
    assert Tests().test_one_float32() == torch.float
    for mistake in (decorator.Dtypes, decorator.Formats, lambda: decorator.Dtypes(np.float32)):
        with pytest.raises(RuntimeError):
            mistake()


def test_a_test_file_runs_as_a_script():
    code = """
        import random, torch, torch_npu
        from torch_npu.testing.testcase import TestCase, run_tests

        class Test(TestCase):
            def test_setup(self):
                print(self.npu_device, torch.npu.current_device(), torch.initial_seed())
                self.assertEqual(random.random(), random.Random(666).random())

        run_tests()
        """
    result = run_python(code, env={"FOOTHILL_CHIP": "A2", "SET_NPU_DEVICE": "1"})
    assert (result.stdout, RETARGETED) == ("npu:1 1 666\n", "privateuse1")
    assert "Ran 1 test" in result.stderr


@pytest.mark.parametrize(
    ("compare", "differ"),
    [
        (lambda: case.assertRtolEqual(*ones_but(1, 20_000)), True),
        (lambda: case.assertRtolEqual(*ones_but(0, 20_000)), False),
        (lambda: case.assertRtolEqual([1.0, 2.0], [1.0]), True),
        (lambda: case.assertRtolEqual(np.array([1e6]), np.array([1e6 + 50])), False),
        (lambda: case.assertEqual(int8(1), int8(2)), True),
        (lambda: case.assertEqual(int8(1), int8(2), prec=1), False),
        (lambda: case.assertEqual(tensor([inf]), tensor([-inf]), allow_inf=True), True),
        (lambda: case.assertEqual(tensor([inf]), tensor([inf]), allow_inf=True), False),
    ],
)
def test_a_pass_that_rests_on_a_leniency_is_a_finding(so_far, compare, differ):
    compare()
    assert [it.kind.value for it in so_far().findings] == ["defect"] * differ


def test_a_skip_for_an_operator_that_only_foothill_lacks_is_a_gap(so_far):
    for name in ("npu::obfuscation_finalize", "npu::npu_nowhere"):
        with pytest.raises(unittest.SkipTest):
            common_utils.SkipIfNotRegistered(name, "")(lambda: None)()
    found = [(it.kind.value, it.operator) for it in so_far().findings]
    assert found == [("gap", "torch_npu.obfuscation_finalize")]


def test_a_test_for_each_operator_dtype_and_format(tmp_path):
    def decorators(cls, test, device, dtype, options):
        return [unittest.skip("")] * (dtype == torch.half)

    neg = SimpleNamespace(
        name="neg", dtypesIfNPU=[torch.int8], formats=[0, 2], get_decorators=decorators
    )

    @decorator.instantiate_ops_tests([neg])
    class Cases:
        def test_a(self, dtype, op, npu_format):
            return dtype, op, npu_format

        @decorator.Dtypes(torch.half)
        def test_b(self, dtype, op, npu_format):
            pass

    assert [name for name in vars(Cases) if name.startswith("test_")] == [
        f"test_{name}_{n}" for name in ("a_neg_int8", "b_neg_float16") for n in (0, 2)
    ]
    assert Cases().test_a_neg_int8_2() == (torch.int8, neg, 2)
    with pytest.raises(unittest.SkipTest):
        Cases().test_b_neg_float16_0()

    baseline = common_utils.Baseline(tmp_path / "times.json")
    baseline.set_baseline("neg", 1.5)
    baseline.save_baseline()
    assert common_utils.Baseline(tmp_path / "times.json").get_baseline("neg") == 1.5
