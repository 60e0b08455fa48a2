"""ATB's attentions and the merging of attentions, beside their formulas in stock PyTorch."""

import functools

import torch
import torch.nn.functional as F
import torch_npu
from harness import Case

BLOCK = 128
# Batch, heads, key heads, keys, head size.
DECODING = [(1, 12, 12, 256, 64), (8, 12, 12, 1024, 64), (4, 32, 8, 2048, 128)]
DECODING += [(16, 28, 4, 512, 128)]
PROMPTS = {"4 of 512": [512] * 4, "8 of 17 to 700": [700, 17, 256, 93, 410, 64, 128, 380]}


def case(family, name, ours, formula, tensors):
    """The formula gets the tensors on the CPU, once as they are and once in float32."""
    widened = [x.float() if x.is_floating_point() else x for x in tensors]
    on_npu = [x.npu() for x in tensors]

    def check():
        actual, expected = ours(*on_npu), formula(*widened)
        bound = max(1e-4, 2 * torch.finfo(actual.dtype).eps) * expected.abs().max().item()
        torch.testing.assert_close(actual.cpu().float(), expected, rtol=0, atol=bound)

    peers = {"PyTorch float32": lambda: formula(*widened)}
    if any(x.dtype != y.dtype for x, y in zip(tensors, widened, strict=True)):
        peers["PyTorch, same dtype"] = lambda: formula(*tensors)
    return Case(family, name, lambda: ours(*on_npu), peers, check)


def half(*sizes):
    return torch.randn(sizes).bfloat16()


def lengths(values):
    return torch.tensor(values, dtype=torch.int32)


def shuffled_table(batch, keys):
    return torch.randperm(batch * keys // BLOCK).int().view(batch, -1)


def gathered(cache, table):
    """As [batch, heads, keys, head size]."""
    blocks = cache.index_select(0, table.flatten())
    return blocks.view(len(table), -1, *cache.shape[2:]).transpose(1, 2)


def decode(q, k, v, scale=None):
    """A group's heads as the rows of one query, which is PyTorch's fastest way."""
    grouped = q.unflatten(1, (k.shape[1], -1))
    return F.scaled_dot_product_attention(grouped, k, v, scale=scale).flatten(1, 2)


def paged_formula(q, k, v, table):
    return decode(q, gathered(k, table), gathered(v, table))


def decoding_case(batch, heads, key_heads, keys, features, *, quantised):
    name = f"{batch}x{heads}/{key_heads}x{keys}x{features}"
    table, context = shuffled_table(batch, keys), lengths([keys] * batch)
    q, caches = half(batch, heads, features), half(2, table.numel(), BLOCK, key_heads, features)
    out = torch.empty_like(q, device="npu")

    def ours(q, k, v, table):
        torch_npu._npu_paged_attention(
            q, k, v, key_heads, heads, features**-0.5, table, context, out
        )
        return out

    if not quantised:
        return case("_npu_paged_attention", name, ours, paged_formula, [q, *caches, table])

    def int8(q, k, v, table, scales):
        options = 3, 27, scales, scales, out
        torch_npu._npu_paged_attention_quant(
            q, k, v, key_heads, heads, features**-0.5, table, context, *options
        )
        return out

    def int8_formula(q, k, v, table, scales):
        k, v = (gathered(x, table).float() for x in (k, v))
        return decode(q * scales[:, None], k, v) * scales[:, None]

    codes = [(20 * x).char() for x in (q, *caches)]
    tensors = [*codes, table, torch.rand(heads) / 400]
    return case("_npu_paged_attention_quant", name, int8, int8_formula, tensors)


def latent_cases(batch, heads, keys):
    name, scale = f"{batch}x{heads}x{keys}", 576**-0.5
    table, context = shuffled_table(batch, keys), [keys] * batch
    q, cache = half(batch, heads, 576), half(table.numel(), BLOCK, 1, 576)
    out, host_lengths = half(batch, heads, 512).npu(), lengths(context)

    def formula(q, cache, table):
        k = gathered(cache, table)[:, 0]
        return (scale * q @ k.mT).softmax(-1) @ k[..., :512]

    def joined(q, cache, table):
        torch_npu._npu_paged_attention_mla(q, cache, 1, heads, scale, table, host_lengths, 512, out)
        return out

    def apart(q, cache, table):
        parts = *q.split(512, -1), *cache.split(512, -1)
        return torch_npu.atb.npu_multi_head_latent_attention(
            *parts, table, context, heads, scale, 1
        )

    yield case("_npu_paged_attention_mla", name, joined, formula, [q, cache, table])
    yield case("npu_multi_head_latent_attention", name, apart, formula, [q, cache, table])


def each_prompt(counts, q, k, v, **options):
    sequences = zip(*(x.transpose(0, 1)[None].split(counts, 2) for x in (q, k, v)), strict=True)
    outputs = [F.scaled_dot_product_attention(*it, enable_gqa=True, **options) for it in sequences]
    return torch.cat(outputs, 2)[0].transpose(0, 1)


def prompt_cases(name, counts):
    tensors = [half(sum(counts), heads, 128) for heads in (8, 2, 2)]
    mask = torch.ones(1024, 1024).triu(1).bfloat16().npu()
    out, host_lengths = torch.empty_like(tensors[0], device="npu"), lengths(counts)

    def ours(operator, masks, *qkv):
        operator(*qkv, *masks, host_lengths, 128**-0.5, 8, 2, out=out)
        return out

    for suffix, masks in [("", [mask]), ("_v3", [mask]), ("_unpad", [])]:
        family = f"_npu_flash_attention{suffix}"
        run = functools.partial(ours, getattr(torch_npu, family), masks)
        formula = functools.partial(each_prompt, counts, is_causal=bool(masks))
        yield case(family, name, run, formula, tensors)

    def ring(q, k, v):
        parts = *q.split(128, -1), *k.split(128, -1), v, mask, host_lengths, 4, 4
        return torch_npu.atb.npu_ring_mla(*parts, qk_scale=192**-0.5, mask_type="mask_type_triu")[0]

    tensors = [half(sum(counts), 4, features) for features in (192, 192, 128)]
    yield case(
        "npu_ring_mla", name, ring, functools.partial(each_prompt, counts, is_causal=True), tensors
    )


def chunk_cases(batch, queries, keys):
    table = shuffled_table(batch, keys)
    q, caches = half(batch * queries, 8, 128), half(2, table.numel(), BLOCK, 2, 128)
    seen = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    compressed = torch.ones(128, 128).triu(1).bfloat16().npu()
    masks = {
        "_npu_paged_attention_splitfuse": (-1e4 * ~seen).repeat(batch, 1).bfloat16().npu(),
        "_npu_paged_attention_splitfuse_v2": compressed,
        "_npu_flash_attention_qlens": compressed,
    }
    options = {"seq_len": lengths([queries] * batch), "context_lens": lengths([keys] * batch)}
    options |= {"num_heads": 8, "num_kv_heads": 2, "scale_value": 128**-0.5}
    out = torch.empty_like(q, device="npu")

    def ours(family, *tensors):
        getattr(torch_npu, family)(*tensors, mask=masks[family], **options, out=out)
        return out

    def formula(q, k, v, table):
        q, k, v = q.view(batch, -1, 8, 128).transpose(1, 2), gathered(k, table), gathered(v, table)
        y = F.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)
        return y.transpose(1, 2).flatten(0, 1)

    for family in masks:
        name = f"{batch}x{queries} of {keys}"
        yield case(family, name, functools.partial(ours, family), formula, [q, *caches, table])


def merging_cases(tokens, heads):
    name, outputs = f"{tokens}x{heads}x128", half(2, tokens * heads, 128)
    yield case(
        "npu_attention_update",
        name,
        lambda logs, parts: torch_npu.npu_attention_update(logs.unbind(), parts.unbind(), 0)[0],
        lambda logs, parts: (logs.softmax(0)[..., None] * parts).sum(0),
        [torch.randn(2, tokens * heads), outputs],
    )

    def ring_formula(first, first_max, first_sum, second, second_max, second_sum):
        most = torch.maximum(first_max, second_max)
        weights = first_sum * (first_max - most).exp(), second_sum * (second_max - most).exp()
        share = (weights[0] / (weights[0] + weights[1]))[..., :1].permute(2, 0, 1, 3)
        first, second = (x.unflatten(2, (heads, -1)) for x in (first, second))
        return torch.lerp(second, first, share.to(first.dtype)).flatten(2)

    statistics = (torch.rand(2, 2, 1, heads, tokens, 1) + 0.5).repeat(1, 1, 1, 1, 1, 8)
    first, second = outputs.view(2, tokens, 1, -1)
    yield case(
        "npu_ring_attention_update",
        name,
        lambda *tensors: torch_npu.npu_ring_attention_update(*tensors)[0],
        ring_formula,
        [first, *statistics[0], second, *statistics[1]],
    )


def cases():
    for quantised in (False, True):
        for shape in DECODING:
            yield decoding_case(*shape, quantised=quantised)
    for shape in [(4, 16, 1024), (2, 128, 2048)]:
        yield from latent_cases(*shape)
    for name, counts in PROMPTS.items():
        yield from prompt_cases(name, counts)
    yield from chunk_cases(2, 256, 1024)
    for shape in [(16, 16), (1024, 32)]:
        yield from merging_cases(*shape)
