import pytest
import torch
import torch_npu
from ops.npu.serving.common import (
    assert_rounded,
    call,
    half,
    interleave_rope,
    rms_norm,
    rope,
    tiled,
    untiled,
    with_rows,
)
from support import use_chip

# For two sequences of five tokens and blocks of four: the index, and the slots that it means.
SLOTS = [7, 0, -1, 19, 3, 12, 13, 2, 9, 16]
BLOCKS = torch.tensor([8, 0, -1, 16]), [8, 9, 10, 11, 0, -1, -1, -1, -1, 16]
INDEXES = {
    **dict.fromkeys(["PA", "PA_BNSD", "PA_NZ"], (torch.tensor(SLOTS), SLOTS)),
    **dict.fromkeys(["PA_BLK_BNSD", "PA_BLK_NZ"], BLOCKS),
    "Norm": (
        torch.tensor([[7, 0, -1, 9, 3], [2, 3, 4, 5, 6]]),
        [7, 0, -1, 9, 3, 12, 13, 14, 15, 16],
    ),
}


def latent_case(with_value):
    kv, cos, sin = half(2, 1, 5, 192 if with_value else 576), half(2, 1, 5, 64), half(2, 1, 5, 64)
    gamma = half(192 if with_value else 512)
    normed = rms_norm(kv[..., : len(gamma)], gamma, 0.1)
    if not with_value:
        return (kv, gamma, cos, sin), None, (interleave_rope(kv[..., 512:], cos, sin), normed)
    key = torch.cat([interleave_rope(normed[..., :64], cos, sin), normed[..., 64:]], -1)
    value = half(2, 1, 5, 128)
    return (kv, gamma, cos, sin), value, (key, value.double())


@pytest.mark.parametrize("quantised", [False, True])
@pytest.mark.parametrize("with_value", [False, True])
@pytest.mark.parametrize("mode", INDEXES)
def test_kv_rmsnorm_rope_cache(mode, with_value, quantised):
    inputs, value, rows = latent_case(with_value)
    index, slots = INDEXES[mode]
    widths = [each.size(-1) for each in rows]
    sizes = (2, 1, 10) if mode == "Norm" else (5, 4, 1)
    caches = [
        torch.full((*sizes, n), 9, dtype=torch.int8 if quantised else torch.half) for n in widths
    ]
    scales = [torch.rand(n) * 60 if quantised else None for n in widths]
    options = {"k_rope_scale": scales[0], "c_kv_scale": scales[1], "v": value, "epsilon": 0.1}
    options |= {"cache_mode": mode, "is_output_kv": True}
    results, copies = call(torch_npu.npu_kv_rmsnorm_rope_cache, *inputs, index, *caches, **options)
    for i in range(2):
        assert results[i] is copies[5 + i]
        assert_rounded(results[2 + i], rows[i])
        stored = (rows[i] * (scales[i] if quantised else 1)).view(10, 1, -1)
        actual = untiled(results[i]) if "NZ" in mode else results[i].cpu()
        actual = actual.view(-1, 1, 1, widths[i])
        assert_rounded(actual, with_rows(torch.full_like(actual, 9), slots, stored))


def test_the_second_version_and_its_functional_form():
    use_chip("950")
    inputs, _, (key, latent) = latent_case(with_value=False)
    caches = half(5, 4, 1, 64), torch.zeros(5, 4, 1, 512, dtype=torch.uint8)
    arguments = *inputs, torch.tensor(SLOTS), *caches
    scale, offset = torch.rand(512) * 9, torch.randn(512)
    options = {"c_kv_scale": scale, "c_kv_offset": offset, "ckv_cache_dtype": torch.float8_e4m3fn}
    options |= {"epsilon": 0.1, "cache_mode": "PA"}
    rows, written = call(torch_npu.npu_kv_rmsnorm_rope_cache_v2, *arguments, **options)
    assert not any(each.any() for each in rows)
    assert_rounded(written[5], with_rows(caches[0], SLOTS, key.view(10, 1, -1)))
    expected = with_rows(caches[1], SLOTS, (latent * scale + offset).view(10, 1, -1))
    assert_rounded(written[6].cpu().view(torch.float8_e4m3fn), expected)
    options["is_output_kv"] = True
    results, kept = call(torch_npu.npu_kv_rmsnorm_rope_cache_v2_functional, *arguments, **options)
    assert_rounded(results[0], key)
    for i in range(2):
        assert torch.equal(results[2 + i], written[5 + i])
        assert torch.equal(kept[5 + i].cpu(), caches[i])


@pytest.mark.parametrize("quantised", [False, True])
@pytest.mark.parametrize("angles", [2, 10])
def test_qkv_rms_norm_rope_cache(angles, quantised):
    qkv, gammas, (cos, sin) = half(10, 7 * 32), half(2, 32), half(2, angles, 32)
    cache = torch.full((5, 4, 2, 32), 9, dtype=torch.int8 if quantised else torch.half)
    scale, offset = torch.rand(2, 32) / 30 + 0.01, torch.randn(2, 32)
    options = {"k_scale": scale, "v_scale": scale, "k_offset": offset, "v_offset": offset}
    options = (options if quantised else {}) | {"is_output_qkv": True}
    arguments = (
        qkv,
        *gammas,
        cos,
        sin,
        torch.tensor(SLOTS),
        half(10, 96),
        tiled(cache),
        tiled(cache),
    )
    arguments += [2, 5, 7, 32], [3, 2, 2]
    results, written = call(torch_npu.npu_qkv_rms_norm_rope_cache, *arguments, **options)

    *normed, value = qkv.view(10, 7, 32).split([3, 2, 2], 1)
    per_token = [each.repeat_interleave(10 // angles, 0)[:, None] for each in (cos, sin)]
    rows = [rope(rms_norm(x, g, 1e-6), *per_token) for x, g in zip(normed, gammas, strict=True)]
    rows.append(value.double())
    for result, expected in zip(results, rows, strict=True):
        assert_rounded(result, expected.flatten(1))
    assert torch.equal(written[6], results[0])
    for actual, new in zip(written[7:9], rows[1:], strict=True):
        expected = with_rows(cache, SLOTS, new / scale + offset if quantised else new)
        assert_rounded(actual, tiled(expected, actual.size(-1)))
    both, _ = call(torch_npu.npu_qkv_rms_norm_rope_cache_functional, *arguments, **options)
    assert all(map(torch.equal, both, [*results, *written[6:9]]))


@pytest.mark.parametrize("bias", ["no dequantisation", None, torch.int32, torch.float32])
def test_rope_quant_kvcache(bias):
    (cos, sin), cache = half(2, 2, 3, 1, 16), torch.full((3, 8, 2, 16), 9, dtype=torch.int8)
    scales, offsets = torch.rand(2, 32) * 40, torch.randn(2, 32)
    options = {"offset_k": offsets[0], "offset_v": offsets[1], "kv_output": True}
    if bias == "no dequantisation":
        operator, x = torch_npu.npu_rope_quant_kvcache, half(2, 3, 112)
        exact = x.double()
    else:
        operator, x = torch_npu.npu_dequant_rope_quant_kvcache, torch.randint(99, (2, 3, 112)).int()
        by_column, by_token, added = torch.rand(112) / 50, torch.rand(6), torch.arange(112) % 3
        options |= {"weight_scale": by_column, "activation_scale": by_token}
        options["bias"] = bias and added.to(bias)
        exact = (x + added * (bias == torch.int32)).double() * by_column * by_token.view(2, 3, 1)
        exact += added * (bias == torch.float32)
    rest = cache, cache, torch.tensor([5, 1]).int(), *scales, [48, 32, 32]
    results, copies = call(operator, x, cos, sin, *rest, **options)

    query, key, value = exact.view(2, 3, 7, 16).split([3, 2, 2], 2)
    rows = rope(query, cos, sin), rope(key, cos, sin), value
    for result, expected in zip(results, rows, strict=False):
        assert_rounded(result, expected)
    for i in range(2):
        assert results[3 + i] is copies[3 + i]
        stored = (rows[1 + i].flatten(2) * scales[i] + offsets[i]).view(6, 2, 16)
        assert_rounded(results[3 + i], with_rows(cache, [5, 6, 7, 9, 10, 11], stored))
