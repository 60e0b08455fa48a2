"""bmm, with Ascend's rules, and the other matrix products, with PyTorch's."""

import pytest
import torch
import torch_npu
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FLOATS, findings, use_chip
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close


def randn(*sizes, dtype=torch.float32):
    return torch.randn(sizes).to("npu", dtype)


def exact(tensor):
    return tensor.detach().cpu().double()


def assert_rounded_once(actual, expected, dtype):
    assert (actual.dtype, actual.device.type) == (dtype, "npu")
    assert_close(exact(actual), expected, rtol=torch.finfo(dtype).eps / 2, atol=3e-5)


@st.composite
def laid_out(draw, *sizes, dtype):
    """A tensor of these sizes with permuted, stepped or expanded axes."""
    order = draw(st.permutations(range(len(sizes))))
    steps = [draw(st.sampled_from([1, 1, 1, 2, 0])) for _ in sizes]
    base = randn(*(sizes[i] * steps[i] + (steps[i] != 1) for i in order), dtype=dtype)
    view = base.permute([order.index(i) for i in range(len(sizes))])
    cuts = [slice(1, None, 2) if step == 2 else slice(None) for step in steps]
    return view[tuple(cuts)].expand(sizes)


LENGTHS = st.sampled_from([0, 1, 1, 2, 5, 16, 33, 70])


@settings(max_examples=200)
@given(st.data(), st.integers(0, 3), LENGTHS, LENGTHS, LENGTHS)
def test_bmm_on_any_layout_and_dtypes(data, batch, m, k, n):
    first, second = (data.draw(st.sampled_from(FLOATS)) for _ in range(2))
    a = data.draw(laid_out(data.draw(st.sampled_from([1, batch])), m, k, dtype=first))
    b = data.draw(laid_out(data.draw(st.sampled_from([1, batch])), k, n, dtype=second))
    result = torch.bmm(a, b)
    assert result.is_contiguous()
    assert_rounded_once(result, exact(a) @ exact(b), first)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sums_are_not_kept_in_half_precision(dtype, isa):
    ones = torch.ones(1, 7, 8192, dtype=dtype, device="npu")
    assert torch.bmm(ones, ones.mT).eq(8192).all()


def test_transposed_operands_are_not_copied():
    a, b = randn(2, 256, 256).mT, randn(2, 256, 256).mT
    torch.npu.reset_peak_memory_stats()
    result = torch.bmm(a, b)
    assert torch.npu.max_memory_allocated() == torch.npu.memory_allocated()
    assert_close(exact(result), exact(a) @ exact(b), rtol=0, atol=1e-4)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("batches", "dtype"), [((1, 3), torch.float32), ((3, 1), torch.float32), ((3, 1), torch.half)]
)
def test_gradients_of_broadcast_and_mixed_operands(batches, dtype, compiled):
    a = randn(batches[0], 4, 5).requires_grad_()
    b = randn(batches[1], 5, 6, dtype=dtype).requires_grad_()
    a64, b64 = exact(a).requires_grad_(), exact(b).requires_grad_()
    weights = randn(3, 4, 6)

    def loss(a, b):
        return (torch.bmm(a, b) * weights).sum()

    (torch.compile(loss, backend="aot_eager", fullgraph=True) if compiled else loss)(
        a, b
    ).backward()
    (a64 @ b64 * exact(weights)).sum().backward()
    assert_close(a.grad.cpu(), a64.grad.float())
    assert_close(b.grad.cpu(), b64.grad.to(dtype))


def test_fake_tensors_follow_their_own_device():
    with FakeTensorMode():
        a, b = torch.empty(1, 4, 5, dtype=torch.half), torch.empty(3, 5, 6)
        result = torch.bmm(a.npu(), b.npu())
        assert (result.shape, result.dtype) == ((3, 4, 6), torch.half)
        with pytest.raises(RuntimeError, match="batch2"):
            torch.bmm(a.float(), b)


def test_bmm_out():
    a, b = randn(2, 3, 4), randn(1, 4, 5)
    for out in (randn(0), randn(2, 3, 5), randn(5, 3, 2).permute(2, 1, 0)):
        assert torch.bmm(a, b, out=out) is out
        assert_rounded_once(out, exact(a) @ exact(b), torch.float32)
    with pytest.raises(RuntimeError, match="ERR01002"):
        torch.bmm(a, b, out=randn(2, 3, 5, dtype=torch.half))
    with pytest.raises(RuntimeError, match="same device"):
        torch.bmm(a, b, out=torch.empty(2, 3, 5))
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.bmm(a, randn(2, 4, 4), out=a)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["bmm", "mm", "addmm", "baddbmm"])
def test_out_dtype_keeps_the_float32_sums(name, dtype):
    batch = [2] * ("bmm" in name)
    a, b = randn(*batch, 7, 40, dtype=dtype), randn(*batch, 40, 9, dtype=dtype)
    addends = [randn(9)] * ("add" in name)
    expected = exact(a) @ exact(b) + sum(map(exact, addends))
    function, out = getattr(torch, name), randn(0)
    assert_rounded_once(function(*addends, a, b, out_dtype=torch.float32), expected, torch.float32)
    function(*addends, a, b, out_dtype=torch.float32, out=out)
    assert_rounded_once(out, expected, torch.float32)
    with pytest.raises(RuntimeError, match="out_dtype must be"):
        function(*addends, a, b, out_dtype=torch.int32)
    with pytest.raises(RuntimeError, match=r"\[(2, )?7, 40\] and \[(2, )?7, 40\]"):
        function(*addends, a, a, out_dtype=torch.float32)


@pytest.mark.parametrize(
    ("jit", "a", "b", "dtype", "message"),
    [
        (False, (3, 4), (1, 4, 5), torch.float32, r"3D tensors, but got 2D and 3D$"),
        (False, (2, 3, 4), (3, 4, 5), torch.float32, "batch sizes .* got 2 and 3"),
        (False, (2, 3, 4), (2, 5, 5), torch.float32, "as many columns"),
        (True, (3, 4), (1, 4, 5), torch.float32, r"(?s)3D tensors.*ERR01001"),
        (True, (2, 3, 4), (2, 4, 5), torch.int8, r"(?s)must not be int8.*ERR01002"),
    ],
)
def test_bmm_refusals(jit, a, b, dtype, message):
    torch.npu.set_compile_mode(jit_compile=jit)
    with pytest.raises(RuntimeError, match=message):
        torch.bmm(randn(*a, dtype=dtype), randn(*b, dtype=dtype))


@pytest.mark.parametrize(
    ("chip", "lenient", "dtype"), [("910A", False, torch.int32), ("A2", False, torch.int8)]
)
def test_integers_are_delegated_where_not_refused(chip, lenient, dtype):
    use_chip(chip, lenient=lenient)
    a, b = torch.randint(5, (2, 3, 4), dtype=dtype), torch.randint(5, (1, 4, 5), dtype=dtype)
    assert_close(torch.bmm(a.npu(), b.npu()).cpu(), a @ b)


def test_complex_bmm_is_computed_with_a_doubt():
    a = torch.randn(2, 3, 3, dtype=torch.complex64)
    with findings() as found:
        result = a.npu() @ a.npu()
    assert [(it.operator, it.kind.value) for it in found] == [("bmm", "doubt")]
    assert_close(result.cpu(), a @ a)


@pytest.mark.parametrize(
    ("chip", "dtype", "stay"),
    [
        ("910A", torch.float16, []),
        ("310P", torch.float16, ["mm"]),
        ("A2", torch.float16, ["mm", "addmm"]),
        ("A2", torch.float32, ["addmm"]),
        ("Ascend910_9363", torch.float16, ["mm", "addmm", "bmm"]),
        ("950", torch.float32, ["mm", "addmm", "bmm"]),
    ],
)
def test_which_products_take_nz_weights_on_aclnn(chip, dtype, stay):
    use_chip(chip)
    torch.npu.set_compile_mode(jit_compile=False)
    torch.npu.config.allow_internal_format = True
    x = randn(1, 16, 16, dtype=dtype)
    weight, weights = (torch_npu.npu_format_cast(each, 29) for each in (x[0].clone(), x))
    with findings() as found:
        torch.mm(x[0], weight)
        torch.addmm(x[0, 0], x[0], weight)
        torch.bmm(x, weights)
    on_aclop = {it.operator for it in found if "aclop" in it.detail}
    assert {"mm", "addmm", "bmm"} - on_aclop == set(stay)


@pytest.mark.parametrize("function", [torch.bmm, lambda a, b: torch.mm(a[0], b[0])])
def test_devices_and_chips(function):
    a = torch.ones(2, 2, 2, dtype=torch.bfloat16, device="npu:1")
    assert function(a, a).device == a.device
    for other in (a.cpu(), a.to("npu:0")):
        with pytest.raises(RuntimeError, match="same device"):
            function(a, other)
    use_chip("910A")
    with pytest.raises(RuntimeError, match="bfloat16"):
        function(a, a)


@settings(max_examples=200)
@given(st.data(), st.sampled_from(FLOATS), st.booleans(), LENGTHS, LENGTHS, LENGTHS)
def test_added_products_on_any_layout(data, dtype, batched, m, k, n):
    name, batch = ("baddbmm", [2]) if batched else ("addmm", [])
    a = data.draw(laid_out(*batch, m, k, dtype=dtype))
    b = data.draw(laid_out(*batch, k, n, dtype=dtype))
    sizes = data.draw(st.sampled_from([(), (n,), (m, 1), (*batch, m, n)]))
    addend = data.draw(laid_out(*sizes, dtype=dtype))
    factors = {key: data.draw(st.sampled_from([1, 0, -0.5])) for key in ("alpha", "beta")}
    expected = getattr(torch, name)(exact(addend), exact(a), exact(b), **factors)

    assert_rounded_once(getattr(torch, name)(addend, a, b, **factors), expected, dtype)
    out = randn(*batch, n, m, dtype=dtype).mT
    assert_rounded_once(getattr(torch, name)(addend, a, b, **factors, out=out), expected, dtype)
    assert_rounded_once(getattr(out.copy_(addend), name + "_")(a, b, **factors), expected, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("name", "sizes"),
    [("addmv", [(9,), (9, 70), (70,)]), ("addbmm", [(9, 5), (8, 9, 7), (8, 7, 5)])],
)
def test_products_restated_as_addmm(name, sizes, dtype):
    addend, a, b = (randn(*size, dtype=dtype) for size in sizes)
    function = getattr(torch, name)
    expected = function(exact(addend), exact(a), exact(b), beta=2, alpha=0.5)
    assert_rounded_once(function(addend, a, b, beta=2, alpha=0.5), expected, dtype)
    out = randn(0, dtype=dtype)
    assert_rounded_once(function(addend, a, b, beta=2, alpha=0.5, out=out), expected, dtype)
    getattr(addend, name + "_")(a, b, beta=2, alpha=0.5)
    assert_rounded_once(addend, expected, dtype)


def test_a_factor_of_zero_hides_nan():
    ones, nan = torch.ones(3, 3, device="npu"), torch.full((3, 3), torch.nan, device="npu")
    assert torch.addmm(nan, ones, ones, beta=0).eq(3).all()
    assert torch.addmm(ones, nan, ones, alpha=0).eq(1).all()


def test_a_result_may_share_memory_with_its_operands():
    a, b = randn(70, 70), randn(70, 70)
    expected = exact(a) @ exact(b)
    assert_rounded_once(torch.mm(a, b, out=a), expected, torch.float32)
    expected = exact(a[0]) + exact(b) @ exact(b)
    assert_rounded_once(torch.addmm(a[0], b, b, out=a), expected, torch.float32)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.mm(x(2, 3), x(4, 5)),
        lambda x: torch.mm(x(3), x(3, 5)),
        lambda x: torch.mm(x(2, 3), x(3, 5).half()),
        lambda x: torch.mm(x(2, 3), x(3, 5), out=x(2, 5).half()),
        lambda x: torch.addmm(x(4), x(2, 3), x(3, 5)),
        lambda x: x(5).addmm_(x(2, 3), x(3, 5)),
        lambda x: torch.mv(x(2, 3), x(4)),
        lambda x: torch.addbmm(x(1).half(), x(2, 2, 3).half(), x(3, 2, 5).half()),
        lambda x: torch.baddbmm(x(1), x(1, 2, 3), x(2, 3, 5)),
    ],
)
def test_errors_are_pytorchs(call):
    with pytest.raises(RuntimeError) as on_cpu:
        call(torch.randn)
    with pytest.raises(RuntimeError) as on_npu:
        call(randn)
    assert str(on_npu.value) == str(on_cpu.value)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64])
def test_other_dtypes_are_delegated(dtype):
    a = torch.randint(9, (4, 4)).to(dtype)
    assert_close(torch.addmm(a.npu(), a.npu(), a.npu().conj()).cpu(), a + a @ a.conj())


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_linear_with_an_empty_dimension(rows, inputs, outputs):
    operands = torch.randn(5, rows, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
    actual = torch.nn.functional.linear(*(t.npu() for t in operands))
    torch.testing.assert_close(actual.cpu(), torch.nn.functional.linear(*operands))
