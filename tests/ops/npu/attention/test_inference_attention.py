"""The prompt, decoding and fused attention operators against a float64 composition."""

import itertools
import random

import pytest
import torch
import torch_npu
from ops.npu.attention_support import (
    assert_rounded,
    attention,
    compressed_mask,
    outside_band,
    pack,
    to_layout,
)
from support import on_npu, use_chip
from torch.testing import assert_close

prompt = torch_npu.npu_prompt_flash_attention
decode = torch_npu.npu_incre_flash_attention
fused = torch_npu.npu_fused_infer_attention_score
fused_v2 = torch_npu.npu_fused_infer_attention_score_v2
FAR = 2**31 - 1
V2_NAMES = {
    "num_heads": "num_query_heads",
    "scale": "softmax_scale",
    "actual_seq_lengths": "actual_seq_qlen",
    "actual_seq_lengths_kv": "actual_seq_kvlen",
    "softmax_lse_flag": "return_softmax_lse",
    "key_antiquant_scale": "dequant_scale_key",
    "key_antiquant_offset": "dequant_offset_key",
    "value_antiquant_scale": "dequant_scale_value",
    "quant_scale2": "quant_scale_out",
    "quant_offset2": "quant_offset_out",
}


def call(op, arguments):
    """Takes the fused operator's names, and returns its two results."""
    names = V2_NAMES if op is fused_v2 else {} if op is fused else {"scale": "scale_value"}
    if op is decode:
        names = names | {"actual_seq_lengths_kv": "actual_seq_lengths"}
    result = op(**on_npu({names.get(name, name): x for name, x in arguments.items()}))
    return result if op in (fused, fused_v2) else (result, None)


def half(*sizes, dtype=torch.float16):
    return torch.randn(sizes).to(dtype)


def into_blocks(tensor, table, size, layout):
    """Scatters [B, N, S, D] over a cache. What the table does not reach is NaN, or 127 in int8."""
    batch, heads, _, features = tensor.shape
    filler = torch.nan if tensor.is_floating_point() else 127
    cache = torch.full((table.numel() + 2, heads, size, features), filler, dtype=tensor.dtype)
    blocks = tensor.view(batch, heads, -1, size, features).transpose(1, 2)
    cache[table.flatten().long()] = blocks.flatten(0, 1)
    return to_layout(cache, layout)


def check_case(rng, op, layout, *, decoding=False, paged=False, rope=False, features=None):
    source, result = layout.split("_")[0], layout.split("_")[-1]
    packed, is_fused = "T" in source, op in (fused, fused_v2)
    dtype = rng.choice([torch.float16, torch.bfloat16])
    features = features or (128 if rope or (packed and is_fused) else rng.choice([16, 48]))
    value_features = features if packed or not is_fused else rng.choice([features, 24])
    key_heads = 1 if features == 512 else rng.randint(1, 2)
    batch, heads = rng.randint(1, 3), key_heads * rng.choice([1, 2, 8])
    size = 16 if decoding or packed or features == 512 else 128
    queries = 1 if decoding else rng.randint(2, 20)
    keys = size * rng.randint(1, 3) if paged else rng.randint(1, 50)
    scale = features**-0.5
    q = half(batch, heads, queries, features + 64 * rope, dtype=dtype)
    k = half(batch, key_heads, keys, features + 64 * rope, dtype=dtype)
    v = half(batch, key_heads, keys, value_features, dtype=dtype)
    options = {"num_heads": heads, "num_key_value_heads": key_heads, "scale": scale}

    query_lengths, key_lengths = [queries] * batch, [keys] * batch
    if packed or (not decoding and rng.random() < 0.5):
        query_lengths = [*(rng.randint(0, queries) for _ in range(batch - 1)), queries]
        options["actual_seq_lengths"] = query_lengths
    if packed or paged or rng.random() < 0.5:
        key_lengths = [rng.randint(0, keys) for _ in range(batch)]
        options["actual_seq_lengths_kv"] = key_lengths
    if packed:
        for name in ["actual_seq_lengths"] + ["actual_seq_lengths_kv"] * (not paged):
            options[name] = list(itertools.accumulate(options[name]))

    mode, mask, shift = None, torch.zeros(1, 1, queries, keys, dtype=torch.bool), None
    if rng.random() < 0.8:
        mode = 0 if op is decode else rng.choice([0, 3, 4] if features == 512 else range(5))
        if mode < 2:
            mask = torch.rand(rng.choice([1, batch]), 1, queries, keys + rng.randint(0, 3)) < 0.3
        options["atten_mask"] = compressed_mask() if mode >= 2 else mask.to(torch.int8)
    pre, after = rng.randint(0, keys), rng.randint(0, 5)
    if op is not decode:
        options |= {"sparse_mode": mode or 0, "pre_tokens": pre, "next_tokens": after}
    if rng.random() < 0.3 and not (is_fused and (packed or rope)):
        shift = half(rng.choice([1, batch]), heads, queries + 1, keys + 2, dtype=dtype)
        options["pse_shift"] = shift
    sink = None
    if op is fused_v2 and packed and rng.random() < 0.8:
        sink = options["learnable_sink"] = half(heads, dtype=dtype)

    exact = torch.zeros(batch, heads, queries, value_features, dtype=torch.float64)
    logs = torch.full((batch, heads, queries, 1), -torch.inf, dtype=torch.float64)
    for i, (m, n) in enumerate(zip(query_lengths, key_lengths, strict=True)):
        bands = {0: (-pre, after), 2: (-FAR, 0), 3: (-FAR, n - m), 4: (n - m - pre, n - m + after)}
        band = bands.get(None if decoding and not rope else mode, (-FAR, FAR))
        excluded = outside_band(m, n, *band) | mask[i % len(mask), :, :m, :n]
        bias = None if shift is None else shift[i % len(shift), :, :m, :n]
        tensors = q[i, :, :m], k[i, :, :n], v[i, :, :n]
        y, largest, total = attention(*tensors, scale, excluded=excluded, bias=bias, sink=sink)
        exact[i, :, :m], logs[i, :, :m] = y, largest + total.log()

    def arrange(tensor, lengths, layout):
        if "T" not in layout:
            return to_layout(tensor, layout)
        return pack([item[:, :n] for item, n in zip(tensor, lengths, strict=True)], layout)

    by_query, by_key = {"query": q[..., :features]}, {"key": k[..., :features], "value": v}
    if rope:
        by_query["query_rope"], by_key["key_rope"] = q[..., features:], k[..., features:]
    options |= {name: arrange(x, query_lengths, source) for name, x in by_query.items()}
    if paged:
        table = torch.randperm(batch * keys // size, dtype=torch.int32).view(batch, -1) + 1
        cache = rng.choice(["BSH", "BNSD"]) if packed or source == "BNSD" else "BSH"
        options |= {name: into_blocks(x, table, size, cache) for name, x in by_key.items()}
        unused = torch.arange(0, keys, size) >= torch.tensor(key_lengths)[:, None]
        options |= {"block_table": table.masked_fill(unused, -1), "block_size": size}
    else:
        options |= {name: arrange(x, key_lengths, source) for name, x in by_key.items()}
        if packed and rope:
            options |= {name: options[name].contiguous() for name in by_key}
    if is_fused:
        options["softmax_lse_flag"] = True

    output, log_sum_exp = call(op, options | {"input_layout": layout})
    assert output.dtype == dtype
    assert_rounded(output, arrange(exact, query_lengths, result))
    if is_fused:
        expected = arrange(logs, query_lengths, "TND" if packed else "BNSD").float()
        assert_close(log_sum_exp.cpu(), expected, rtol=1e-5, atol=1e-5)


PLAIN = ["BSH", "BSND", "BNSD"]
FUSED = [*PLAIN, "TND", "BNSD_BSND", "BSH_NBSD", "BSND_NBSD", "BNSD_NBSD", "TND_NTD", "NTD_TND"]


def test_prompts(isa):
    rng = random.Random(isa)
    for layout in [*PLAIN, "BNSD_BSND", "TND"] * 2:
        check_case(rng, prompt, layout)


def test_decoding(isa):
    rng = random.Random(isa)
    for op, layout, paged in itertools.product([decode, fused, fused_v2], PLAIN, [False, True]):
        check_case(rng, op, layout, decoding=True, paged=paged)


def test_fused_layouts(isa):
    rng = random.Random(isa)
    for layout, paged in itertools.product(FUSED, [False, True]):
        check_case(rng, rng.choice([fused, fused_v2]), layout, paged=paged)


def test_rope_inputs(isa):
    rng = random.Random(isa)
    for layout in ["NTD", "BSH_BNSD", "BSND_BNSD", "TND"]:
        check_case(rng, fused, layout, paged=rng.random() < 0.5, rope=True)
    check_case(rng, fused_v2, "BNSD_NBSD", decoding=True, paged=True, rope=True, features=512)


def heads_first(q, k, v):
    counts = {"num_heads": q.shape[1], "num_key_value_heads": k.shape[1]}
    return {"query": q, "key": k, "value": v, "input_layout": "BNSD"} | counts


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("queries", [1, 3, 100])
def test_a_long_paged_cache(threads, queries):
    torch.set_num_threads(threads)
    q, k, v = half(1, 7, queries, 16), half(1, 1, 1280, 16), half(1, 1, 1280, 16)
    table = torch.randperm(10, dtype=torch.int32)[None]
    paging = {"block_table": table, "block_size": 128, "actual_seq_lengths_kv": [1200]}
    caches = [into_blocks(x, table, 128, "BNSD") for x in (k, v)]
    output, logs = call(fused, heads_first(q, *caches) | paging)
    assert_rounded(output, attention(q, k[:, :, :1200], v[:, :, :1200], 1)[0])
    assert (logs.shape, logs.dtype) == ((0,), torch.float32)


def test_a_mask_makes_only_the_prompt_operator_causal_by_default():
    q, k, v = half(3, 2, 2, 6, 16)
    arguments = heads_first(q, k, v) | {"atten_mask": torch.zeros(6, 6, dtype=torch.bool)}
    causal = attention(q, k, v, 1, excluded=outside_band(6, 6, -FAR, 0))[0]
    assert_rounded(call(prompt, arguments)[0], causal)
    assert_rounded(call(fused, arguments)[0], attention(q, k, v, 1)[0])
    assert_rounded(call(prompt, heads_first(q, k, v))[0], attention(q, k, v, 1)[0])


@pytest.mark.parametrize(("mode", "last"), [(12, 0), (13, 2)])
def test_prompt_modes_from_10_are_the_same_modes(mode, last):
    q, k = half(2, 2, 4, 16), half(2, 2, 6, 16)
    arguments = heads_first(q, k, k) | {"atten_mask": compressed_mask(), "sparse_mode": mode}
    exact = attention(q, k, k, 1, excluded=outside_band(4, 6, -FAR, last))[0]
    assert_rounded(call(prompt, arguments)[0], exact)


@pytest.mark.parametrize("layout", ["NSD", "NTD"])
def test_layouts_without_a_batch(layout):
    q, k, v = half(4, 3, 64), half(2, 7, 64), half(2, 7, 64)
    arguments = heads_first(q, k, v) | {"num_heads": 4, "num_key_value_heads": 2}
    arguments |= {"actual_seq_lengths": [3], "actual_seq_lengths_kv": [7], "scale": 0.125}
    output, _ = call(fused, arguments | {"input_layout": layout})
    assert_rounded(output, attention(q, k, v, 0.125)[0])


@pytest.mark.parametrize("op", [decode, fused])
@pytest.mark.parametrize("sizes", [(2, 9), (2, 1, 9), (2, 1, 1, 9)])
def test_decoding_masks(op, sizes):
    q, k, mask = half(2, 2, 1, 16), half(2, 1, 9, 16), torch.rand(sizes) < 0.4
    output, _ = call(op, heads_first(q, k, k) | {"atten_mask": mask})
    assert_rounded(output, attention(q, k, k, 1, excluded=mask.view(2, 1, 1, 9))[0])


@pytest.mark.parametrize("op", [prompt, decode, fused])
def test_no_keys_give_zeros(op):
    q, k = half(2, 2, 1, 16), half(2, 2, 0, 16)
    assert call(op, heads_first(q, k, k))[0].cpu().equal(torch.zeros_like(q))


@pytest.mark.parametrize("op", [decode, fused])
@pytest.mark.parametrize(("padding", "keys"), [(2, (4, 7)), (-5, (6, 9)), (7, (0, 0))])
def test_keys_end_before_their_padding(op, padding, keys):
    q, k = half(2, 2, 1, 16), half(2, 2, 9, 16)
    options = {"kv_padding_size": torch.tensor([padding]), "actual_seq_lengths_kv": [3]}
    used = k[:, :, slice(*keys)]
    assert_rounded(call(op, heads_first(q, k, k) | options)[0], attention(q, used, used, 1)[0])


def test_a_shared_prefix_precedes_padded_keys():
    q, (k, v), prefix = half(2, 4, 6, 16), half(2, 2, 2, 9, 16), half(2, 1, 2, 5, 16)
    mask = torch.rand(2, 1, 6, 3 + 9) < 0.3
    options = {
        "key_shared_prefix": prefix[0],
        "value_shared_prefix": prefix[1],
        "actual_shared_prefix_len": [3],
        "actual_seq_lengths": [4],
        "actual_seq_lengths_kv": [6],
        "query_padding_size": torch.tensor([1]),
        "kv_padding_size": torch.tensor([2]),
        "atten_mask": mask,
    }
    output, _ = call(fused, heads_first(q, k, v) | options)
    used = [0, 1, 2, *range(3 + 1, 3 + 7)]
    keys, values = (
        torch.cat([first[:, :, :3].expand(2, -1, -1, -1), own], 2)[:, :, used]
        for first, own in zip(prefix, (k, v), strict=True)
    )
    exact = attention(q[:, :, 1:5], keys, values, 1, excluded=mask[:, :, 1:5, used])[0]
    assert_rounded(output, torch.nn.functional.pad(exact, (0, 0, 1, 1)))


@pytest.mark.parametrize("paged", [False, True])
def test_int8_keys_and_values(isa, paged):
    q, codes = half(2, 4, 1, 20), torch.randint(-128, 128, (2, 2, 2, 96, 20), dtype=torch.int8)
    scales, offsets = (torch.rand(2, 2, 1, 20) / 100).half(), half(2, 2, 1, 20)
    k, v = (codes + offsets[:, None].double()) * scales[:, None]
    table = torch.randperm(6, dtype=torch.int32).view(2, 3)
    for layout in PLAIN:
        arguments = heads_first(to_layout(q, layout), *codes)
        arguments |= {"input_layout": layout, "num_heads": 4, "actual_seq_lengths_kv": [96]}
        for name, x in zip(("key", "value"), codes, strict=True):
            arguments[name] = into_blocks(x, table, 32, "BSH") if paged else to_layout(x, layout)
        if paged:
            arguments |= {"block_table": table, "block_size": 32}
        sizes = {"BNSD": (2, 2, 1, 20), "BSH": (2, 40), "BSND": (2, 2, 20)}[layout]
        both = {"antiquant_scale": scales.view(sizes), "antiquant_offset": offsets.view(sizes)}
        for op in (decode, fused):
            assert_rounded(
                call(op, arguments | both)[0], to_layout(attention(q, k, v, 1)[0], layout)
            )
    apart = {"key_antiquant_scale": scales[0], "key_antiquant_offset": offsets[0]}
    apart["value_antiquant_scale"] = torch.tensor([2.0**-6])
    use_chip("A2", lenient=True)  # The card wants an offset for both or for neither.
    for op in (fused, fused_v2):
        assert_rounded(call(op, arguments | apart)[0], attention(q, k, codes[1] / 64, 1)[0])


@pytest.mark.parametrize("op", [prompt, decode, fused, fused_v2])
@pytest.mark.parametrize("sizes", [(1,), (2, 1, 16)])
def test_int8_output(op, sizes):
    q, k = half(3, 2, 1, 16), half(3, 2, 9, 16)
    scale, offset = 60 + 40 * torch.rand(sizes), torch.randn(sizes)
    output, _ = call(op, heads_first(q, k, k) | {"quant_scale2": scale, "quant_offset2": offset})
    exact = (attention(q, k, k, 1)[0] * scale + offset).clamp(-128, 127)
    assert output.dtype == torch.int8
    assert_close(output.cpu().double(), exact, rtol=0, atol=0.501)


@pytest.mark.parametrize("op", [fused, fused_v2])
def test_out_variants_and_their_helpers(op):
    names = V2_NAMES if op is fused_v2 else {}
    arguments = on_npu(heads_first(half(2, 4, 3, 16), *half(2, 2, 2, 9, 16)))
    arguments = {names.get(name, name): x for name, x in arguments.items()}
    with_logs = arguments | {names.get("softmax_lse_flag", "softmax_lse_flag"): True}
    expected = op(**with_logs)

    workspace = getattr(torch_npu, f"_{op.__name__}_get_max_workspace")(**with_logs)
    sizes_only = {name: x for name, x in with_logs.items() if name != "key"}
    output, logs = getattr(torch_npu, f"_{op.__name__}_infer_output")(**sizes_only)
    results = op.out(**with_logs, workspace=workspace, attention_out=output, softmax_lse=logs)
    assert results[0] is output
    assert results[1] is logs
    assert output._version > 0
    assert_close(results, expected, rtol=0, atol=0)

    strided, placeholder = output.new_empty(2, 4, 16, 3).mT, output.new_ones(1)
    op.out(**arguments, out=[strided, placeholder])
    assert strided.equal(expected[0])
    assert placeholder.tolist() == [1]
    with pytest.raises(RuntimeError, match="attention_out must be float16"):
        op.out(**arguments, attention_out=logs, softmax_lse=placeholder)
    with pytest.raises(RuntimeError, match="single memory location"):
        op.out(**arguments, attention_out=arguments["query"], softmax_lse=placeholder)


def test_backward_raises():
    q = half(1, 2, 16).npu().requires_grad_()
    with pytest.raises(RuntimeError, match="npu_prompt_flash_attention is not implemented"):
        prompt(q, q, q).sum().backward()
