"""Inference attention with quantised inputs, fractal caches and tree masks, against float64."""

import pytest
import torch
import torch_npu
from ops.npu.attention_support import assert_rounded, attention, pack, to_layout
from support import on_npu, use_chip
from torch.testing import assert_close

BATCH, HEADS, KEY_HEADS, KEYS, FEATURES, BLOCK = 2, 4, 2, 256, 64, 128
TABLE = torch.tensor([[3, 0], [1, 2]], dtype=torch.int32)
LENGTHS = [200, 77]
HIDDEN = torch.arange(KEYS) >= torch.tensor(LENGTHS)[:, None, None, None]
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def v1(*tensors, **options):
    options = {
        "num_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "input_layout": "BNSD",
    } | options
    return torch_npu.npu_fused_infer_attention_score(*on_npu(tensors), **on_npu(options))[0]


def v2(*tensors, **options):
    usual = {"num_query_heads": HEADS, "num_key_value_heads": KEY_HEADS, "input_layout": "BNSD"}
    options = on_npu(usual | options)
    return torch_npu.npu_fused_infer_attention_score_v2(*on_npu(tensors), **options)[0]


def queries(rows=1):
    return torch.randn(BATCH, HEADS, rows, FEATURES).half()


def codes(*sizes, limit=128):
    return torch.randint(-limit, limit, sizes, dtype=torch.int8)


def keys_and_values(limit=128):
    return codes(2, BATCH, KEY_HEADS, KEYS, FEATURES, limit=limit)


def blocks_of(tensor):
    """[B, N, S, ...] as [blocks, N, BLOCK, ...], in the order of TABLE."""
    blocks = tensor.unflatten(2, (-1, BLOCK)).transpose(1, 2).flatten(0, 1)
    return blocks[TABLE.flatten().argsort()].contiguous()


def strips_of(tensor):
    return blocks_of(tensor).unflatten(3, (-1, 32 // tensor.itemsize)).transpose(2, 3).contiguous()


def nibbles(values):
    """Two to a byte, the first in the low half."""
    low, high = (values[..., i::2].to(torch.uint8) & 15 for i in (0, 1))
    return low | high << 4


PAGED = {"block_table": TABLE, "block_size": BLOCK}
# Each mode's scales as they broadcast to [B, N, S, D], and as they are passed.
MODES = {
    0: ((1, KEY_HEADS, 1, FEATURES), lambda s: s[0]),
    1: ((BATCH, 1, KEYS, 1), lambda s: s.view(1, BATCH, KEYS)),
    2: ((1, KEY_HEADS, 1, 1), torch.flatten),
    3: ((BATCH, KEY_HEADS, KEYS, 1), lambda s: s[..., 0]),
    4: ((BATCH, 1, KEYS, 1), lambda s: blocks_of(s)[:, 0, :, 0]),
    5: ((BATCH, KEY_HEADS, KEYS, 1), lambda s: blocks_of(s)[..., 0]),
}


@pytest.mark.parametrize("modes", [*((mode, mode) for mode in MODES), (0, 1)], ids=str)
def test_each_mode_of_scales(modes, isa):
    q, cache = queries(), keys_and_values()
    options, exact = {"actual_seq_kvlen": LENGTHS}, []
    for name, mode, stored in zip(("key", "value"), modes, cache, strict=True):
        sizes, passed = MODES[mode]
        scale, offset = torch.rand(sizes) / 200, torch.randn(sizes)
        exact.append((stored + offset.double()) * scale)
        options[f"{name}_quant_mode"] = mode
        options[f"dequant_scale_{name}"] = passed(scale)
        options[f"dequant_offset_{name}"] = passed(offset)
    expected = attention(q, *exact, 1, excluded=HIDDEN)[0]
    assert_rounded(v2(q, *map(blocks_of, cache), **options, **PAGED), expected)
    assert_rounded(v2(q, *map(strips_of, cache), **options, **PAGED), expected)
    if modes[0] < 4:
        assert_rounded(v2(q, *cache, **options), expected)


def test_shared_scales_for_each_token_follow_the_padding():
    q, cache, scales = queries(12), keys_and_values(), torch.rand(2, BATCH, KEYS) / 200
    padding = {"actual_seq_lengths_kv": [50], "kv_padding_size": torch.tensor([6])}
    out = v1(q, *cache, antiquant_scale=scales, antiquant_mode=1, **padding)
    exact = cache.double() * scales[:, :, None, :, None]
    assert_rounded(out, attention(q, *exact[..., 200:250, :], 1)[0])


@pytest.mark.parametrize("layout", ["BNSD", "BSH", "BSND"])
@pytest.mark.parametrize("limit", [128, 8], ids=["int8", "int4"])
def test_a_quantised_cache_and_prefix(layout, limit):
    q, cache = queries(), keys_and_values(limit)
    prefix = codes(2, 1, KEY_HEADS, 5, FEATURES, limit=limit)
    scales = (torch.rand(2, KEY_HEADS, 1, FEATURES) / limit).half()

    def stored(tensor):
        tensor = to_layout(tensor, layout).contiguous()
        return tensor if limit == 128 else nibbles(tensor).view(torch.int32)

    out = v1(
        to_layout(q, layout),
        *map(stored, cache),
        input_layout=layout,
        key_shared_prefix=stored(prefix[0]),
        value_shared_prefix=stored(prefix[1]),
        key_antiquant_scale=scales[0],
        value_antiquant_scale=scales[1],
    )
    whole = torch.cat([prefix.expand(-1, BATCH, -1, -1, -1), cache], 3) * scales[:, None].double()
    assert_rounded(out, to_layout(attention(q, *whole, 1)[0], layout))


def test_float4_with_a_power_of_two_for_each_group(isa):
    use_chip("950")
    q, cache = queries(), keys_and_values(8) + 8
    exponents = torch.randint(123, 127, (2, BATCH, KEY_HEADS, KEYS, 2), dtype=torch.uint8)
    options = {}
    for name, scale in zip(("key", "value"), exponents, strict=True):
        options |= {f"dequant_scale_{name}": scale[None], f"{name}_quant_mode": 6}
        options[f"{name}_dtype"] = torch_npu.float4_e2m1fn_x2
        options[f"dequant_scale_{name}_dtype"] = torch_npu.float8_e8m0fnu
    scales = (2 ** (exponents.double() - 127)).repeat_interleave(32, -1)
    exact = torch.cat([E2M1, -E2M1])[cache.long()] * scales
    assert_rounded(v2(q, *nibbles(cache), **options), attention(q, *exact, 1)[0])


def test_float8_in_and_out():
    use_chip("950")
    q = queries(3).to(torch.float8_e4m3fn)
    cache = torch.randn(2, BATCH, KEY_HEADS, KEYS, FEATURES).to(torch.float8_e4m3fn)
    names = "dequant_scale_query", "dequant_scale_key", "dequant_scale_value"
    scales = dict(zip(names, torch.tensor([[0.5], [0.25], [3]]), strict=True))
    exact = attention(q, *cache, 0.125)[0] * 3
    assert_rounded(v2(q, *cache, **scales, out_dtype=torch.bfloat16), exact)
    out = v2(q, *cache, **scales, quant_scale_out=torch.tensor([8.0]), out_dtype=torch.float8_e5m2)
    assert out.dtype == torch.float8_e5m2
    assert_close(out.cpu().double(), 8 * exact, rtol=2**-3, atol=1e-4)  # Half of its last place.


def test_int8_prompts():
    q, cache = codes(BATCH, HEADS, 20, FEATURES), keys_and_values()
    first, probabilities, second = torch.tensor([[2.0**-14], [127], [2.0**-13]])
    exact = attention(q, *cache, 2.0**-15)[0] * 127 * 2.0**-13
    options = {"quant_scale1": probabilities, "dequant_scale2": second, "scale": 0.5}
    assert_rounded(v1(q, *cache, dequant_scale1=first, **options), exact)

    packed = first.view(torch.int32).long()
    scales = {"deq_scale1": packed, "quant_scale1": probabilities, "deq_scale2": second}
    out = torch_npu.npu_prompt_flash_attention(
        *on_npu([q, *cache]),
        **on_npu(scales | {"quant_scale2": torch.tensor([90.0])}),
        num_heads=HEADS,
        num_key_value_heads=KEY_HEADS,
        scale_value=0.5,
        input_layout="BNSD",
    )
    assert out.dtype == torch.int8
    assert_close(out.cpu().double(), (90 * exact).clamp(-128, 127), rtol=0, atol=0.501)


@pytest.mark.parametrize("quantised", [False, True])
@pytest.mark.parametrize("heads", [2, 32])
def test_latent_attention_over_strips(quantised, heads):
    q, k = codes(BATCH, heads, 1, 512), codes(BATCH, 1, KEYS, 512)
    q_rope, k_rope = torch.randn(BATCH, heads, 1, 64), torch.randn(BATCH, 1, KEYS, 64).bfloat16()
    q_scale, k_scale = 2.0 ** torch.randint(-8, -5, (BATCH, heads, 1, 1)), torch.tensor([2.0**-6])
    floats = [(q * q_scale).bfloat16(), (k * k_scale).bfloat16()]
    q_rope = q_rope.bfloat16()
    joined = torch.cat([floats[0], q_rope], -1), torch.cat([floats[1], k_rope], -1)
    exact = attention(*joined, floats[1], 0.04, excluded=HIDDEN)[0]

    options = {"num_query_heads": heads, "num_key_value_heads": 1, "input_layout": "BSND_NBSD"}
    options |= {"actual_seq_kvlen": LENGTHS, "softmax_scale": 0.04, **PAGED}
    if quantised:
        q_rope = (q_rope / q_scale / k_scale).bfloat16()  # As npu_mla_prolog leaves it.
        options |= {"dequant_scale_query": q_scale.view(BATCH, 1, heads), "query_quant_mode": 3}
        options |= {"dequant_scale_key": k_scale, "dequant_scale_value": k_scale}
    else:
        q, k = floats
    ropes = {"query_rope": to_layout(q_rope, "BSND"), "key_rope": strips_of(k_rope)}
    out = v2(to_layout(q, "BSND"), strips_of(k), strips_of(k), **ropes, **options)
    assert out.dtype == torch.bfloat16
    assert_rounded(out, to_layout(exact, "NBSD"))


@pytest.mark.parametrize("packed", [False, True])
def test_tree_mask(packed):
    drafts = [4, 3]
    q, k = torch.randn(BATCH, 2, 4, 576).half(), torch.randn(BATCH, 1, KEYS, 576).half()
    tree = (torch.rand(BATCH, 4, 4) < 0.5) & ~torch.eye(4, dtype=torch.bool)
    exact = []
    for i, (count, keys) in enumerate(zip(drafts, LENGTHS, strict=True)):
        hidden = torch.zeros(count, keys, dtype=torch.bool)
        hidden[:, -count:] = tree[i, :count, :count]
        rows = k[i, :, :keys]
        exact.append(attention(q[i, :, :count], rows, rows[..., :512], 0.04, excluded=hidden)[0])

    options = {"num_query_heads": 2, "num_key_value_heads": 1, "softmax_scale": 0.04, **PAGED}
    options |= {"actual_seq_kvlen": LENGTHS, "actual_seq_qlen": drafts, "sparse_mode": 9}
    if packed:
        q, tree = (
            pack([q[0], q[1, :, :3]]),
            torch.cat([tree[0].flatten(), tree[1, :3, :3].flatten()]),
        )
        options |= {"input_layout": "TND", "actual_seq_qlen": [4, 7]}
    latents, ropes = blocks_of(k[..., :512]), blocks_of(k[..., 512:])
    options |= {"query_rope": q[..., 512:], "key_rope": ropes, "atten_mask": tree}
    out = v2(q[..., :512], latents, latents, **options)
    assert_rounded(out if packed else pack([out[0], out[1, :, :3]]), pack(exact))
