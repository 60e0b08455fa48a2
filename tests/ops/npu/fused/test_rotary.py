import pytest
import torch
import torch_npu
from hypothesis import given, settings
from hypothesis import strategies as st
from ops.norm_support import assert_close, exact, rand
from ops.npu.fused.common import compare, dtypes, leading_sizes, lengths, strided
from support import FLOATS, use_chip

MODES = ["half", "interleave", "quarter", "interleave-half"]


def turned(x, mode):
    if mode == "interleave":
        return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    parts = x.chunk(2 if mode == "half" else 4, -1)
    return torch.cat([p for a, b in zip(parts[::2], parts[1::2], strict=True) for p in (-b, a)], -1)


def rotary(x, cos, sin, mode="half"):
    if mode == "interleave-half":
        return rotary(torch.cat([x[..., ::2], x[..., 1::2]], -1), cos, sin)
    return x * cos + turned(x, mode) * sin


@settings(max_examples=70)
@given(st.data(), leading_sizes(2, 3), lengths, dtypes, st.sampled_from(MODES))
def test_rotary_mul(data, leading, pairs, dtype, mode):
    use_chip("950")  # It takes tables of any shape that broadcasts.
    shape = [*leading, pairs * (4 if mode == "quarter" else 2)]
    x, dy = (data.draw(strided(shape, dtype, grad=grad)) for grad in (True, False))

    def table():
        sizes = [data.draw(st.sampled_from([1, size])) for size in leading]
        return data.draw(strided([*sizes, shape[-1]], dtype, grad=data.draw(st.booleans())))

    compare(torch_npu.npu_rotary_mul, rotary, [x, table(), table(), mode], [dy])


@pytest.mark.parametrize("mode", ["half", "interleave"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_heads_of_a_fused_projection_on_every_instruction_set(isa, dtype, mode):
    query = rand(2, 70, 3, 4, 72, dtype=dtype)[:, :, 0].transpose(1, 2).requires_grad_()
    cos, sin = (rand(1, 1, 70, 72, dtype=dtype) for _ in range(2))
    compare(torch_npu.npu_rotary_mul, rotary, [query, cos, sin, mode], [torch.randn_like(query)])


def test_tables_are_cast_to_the_inputs_dtype():
    x = rand(2, 3, 5, 16, dtype=torch.bfloat16)
    cos, sin = (rand(1, 1, 5, 16, grad=True) for _ in range(2))
    y = torch_npu.npu_rotary_mul(x, cos, sin)
    assert torch.equal(y, torch_npu.npu_rotary_mul(x, cos.bfloat16(), sin.bfloat16()))
    y.sum().backward()
    assert_close(cos.grad.bfloat16(), exact(x).sum((0, 1), keepdim=True))
    assert [g.dtype for g in torch_npu.npu_rotary_mul_backward(x, x, cos, sin)] == [x.dtype] * 3


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize(("size", "dtype"), [(80, torch.float32), (64, torch.float16)])
def test_aclop_promotes_the_head_sizes_that_it_composes(jit_compile, size, dtype):
    use_chip("310P")
    torch.npu.set_compile_mode(jit_compile=jit_compile)
    x = rand(2, 3, 5, size, dtype=torch.float16, grad=True)
    cos, sin = rand(1, 1, 5, size).half().float(), rand(1, 1, 5, size).half().float()
    y = torch_npu.npu_rotary_mul(x, cos, sin)
    assert_close(y, rotary(exact(x), exact(cos), exact(sin)), dtype)
    assert y.dtype == dtype
    y.sum().backward()
    assert_close(x.grad, (exact(cos) - turned(exact(sin), "half")).expand(x.shape))
    dtypes = [g.dtype for g in torch_npu.npu_rotary_mul_backward(y, x, cos, sin)]
    assert dtypes == [torch.float16, torch.float32, torch.float32]


def test_rotation_matrix():
    inputs = [rand(2, 3, 5, 16, grad=True), rand(1, 1, 5, 16), rand(1, 1, 5, 16), rand(16, 16)]
    with torch.autocast("npu"):
        (y,) = compare(
            lambda *given: torch_npu.npu_rotary_mul(*given[:3], rotate=given[3]),
            lambda x, cos, sin, matrix: x * cos + x @ matrix * sin,
            inputs,
        )
    with pytest.raises(RuntimeError, match="with rotate: it has no derivative"):
        y.sum().backward()


@pytest.mark.parametrize("shape", [(6,), (5, 6), (2, 3, 2, 5, 6), (0, 2, 5, 6), (2, 2, 5, 0)])
def test_lenient_mode_takes_any_rank(shape):
    use_chip("A2", lenient=True)
    x, cos, sin = rand(*shape, grad=True), rand(*shape[-2:], grad=True), rand(shape[-1])
    compare(torch_npu.npu_rotary_mul, rotary, [x, cos, sin, "interleave"], [rand(*shape)])


@settings(max_examples=40)
@given(
    st.data(),
    st.sampled_from(["BSND", "BNSD", "SBND", "TND"]),
    st.sampled_from(["half", "quarter", "interleave"]),
    dtypes,
)
def test_apply_rotary_pos_emb(data, layout, mode, dtype):
    use_chip("950")
    sizes = {letter: data.draw(st.integers(1, 4)) for letter in "BSTN"}
    sizes["D"] = 4 * data.draw(st.integers(1, 20))
    rotated = data.draw(st.sampled_from([sizes["D"], 4]))

    def tensor(**changes):
        return data.draw(strided([(sizes | changes)[c] for c in layout], dtype, grad=False))

    batch = data.draw(st.sampled_from([1, sizes["B"]]))
    query, key, cos, sin = tensor(), tensor(N=2), *(tensor(N=1, B=batch, D=rotated) for _ in "cs")
    expected = [exact(query), exact(key)]
    for x in expected:
        x[..., :rotated] = rotary(x[..., :rotated], exact(cos), exact(sin), mode)
    results = torch_npu.npu_apply_rotary_pos_emb(query, key, cos, sin, layout, mode)
    assert results[0] is query and results[1] is key
    for result, value in zip(results, expected, strict=True):
        assert_close(result, value, dtype)


def test_slices_of_one_projection_are_rotated_in_place():
    qkv, cos, sin = rand(2, 5, 6, 64), rand(2, 5, 1, 64), rand(2, 5, 1, 64)
    expected = exact(qkv)
    expected[:, :, :5] = rotary(expected[:, :, :5], exact(cos), exact(sin))
    torch_npu.npu_apply_rotary_pos_emb(qkv[:, :, :4], qkv[:, :, 4:5], cos, sin, "any other name")
    assert_close(qkv, expected)


def test_autograd_notices_the_write():
    query, key, cos = (rand(5, 1, 64) for _ in range(3))
    product = query * rand(64, grad=True)
    torch_npu.npu_apply_rotary_pos_emb(query, key, cos, cos, "TND")
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()
    product = rand(5, 1, 64, grad=True) * 2
    torch_npu.npu_apply_rotary_pos_emb(product, key, cos, cos, "TND")
    with pytest.raises(RuntimeError, match="not implemented"):
        product.sum().backward()


def test_a_leaf_is_rotated_and_only_backward_fails():
    query, key, cos = rand(5, 1, 64, grad=True), rand(5, 1, 64), rand(5, 1, 64)
    expected = rotary(exact(query), exact(cos), exact(cos)).detach()
    result, _ = torch_npu.npu_apply_rotary_pos_emb(query, key, cos, cos, "TND")
    assert query.is_leaf
    assert_close(query.detach(), expected)
    assert torch.equal(result, query)
    with pytest.raises(RuntimeError, match="not implemented"):
        result.sum().backward()
