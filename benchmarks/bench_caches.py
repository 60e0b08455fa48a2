"""What a server does around attention, beside the formula of each operator in stock PyTorch."""

import math

import torch
import torch.nn.functional as F
import torch_npu
from harness import Case

BLOCKS, BLOCK_SIZE, HEADS, KV_HEADS, HEAD_SIZE = 32, 128, 32, 8, 128
VOCABULARY = 152064


def cases():
    for tokens in (32, 1024):
        for layout in ("Norm", "PA_NZ"):
            yield scatter(tokens, layout)
        yield reshape_and_cache(tokens)
        yield gather(tokens)
        yield from update(tokens)
        yield latent_keys(tokens)
        yield fused_qkv(tokens)
        yield quantised_qkv(tokens)
        yield from rotary(tokens)
    yield from sampling(8)
    yield exponential(8)
    yield advance_step(255)
    yield adapters(32)
    for tokens in (4, 64):
        yield prolog(tokens)
        yield preprocess(tokens)


def half(*sizes, dtype=torch.bfloat16):
    return torch.randn(sizes).to(dtype)


def case(family, name, operator, formula, arguments, written=None, **options):
    """The formula takes the same arguments. It gives the first result, or argument `written`."""
    on_npu = [each.npu() if torch.is_tensor(each) else each for each in arguments]
    options = {key: it.npu() if torch.is_tensor(it) else it for key, it in options.items()}

    def check():
        results = operator(*on_npu, **options)
        first = results[0] if isinstance(results, tuple) else results
        actual = first if written is None else on_npu[written]
        actual, expected = actual.cpu().float().flatten(), formula(*arguments).float().flatten()
        assert (actual.isfinite() != expected.isfinite()).sum() <= 1e-5 * len(actual)
        difference = (actual - expected).nan_to_num(0, 0, 0)
        assert difference.norm() <= 0.03 * expected.nan_to_num(0, 0, 0).norm()

    peers = {"formula": lambda: formula(*arguments)}
    return Case(family, name, lambda: operator(*on_npu, **options), peers, check)


def some_slots(tokens):
    return torch.randperm(BLOCKS * BLOCK_SIZE)[:tokens]


def put(cache, slots, rows):
    cache.flatten(0, 1)[slots] = rows
    return cache


def put_tiles(cache, slots, rows):
    cache[slots // BLOCK_SIZE, :, slots % BLOCK_SIZE] = rows.reshape(len(rows), cache.size(1), -1)
    return cache


def turn(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def turn_pairs(x, cos, sin):
    return turn(torch.cat([x[..., 0::2], x[..., 1::2]], -1), cos, sin)


def norm(x, gamma, epsilon=1e-5):
    return F.rms_norm(x, gamma.shape, gamma, epsilon)


def to_int8(x):
    return x.round().clamp(-128, 127).to(torch.int8)


def rows_and_caches(tokens, tiled=False):
    block = (
        (KV_HEADS * HEAD_SIZE // 16, BLOCK_SIZE, 16) if tiled else (BLOCK_SIZE, KV_HEADS, HEAD_SIZE)
    )
    return *half(2, tokens, KV_HEADS, HEAD_SIZE), *half(2, BLOCKS, *block), some_slots(tokens).int()


def put_both(store):
    def formula(key, value, key_cache, value_cache, slots):
        store(value_cache, slots, value)
        return store(key_cache, slots, key)

    return formula


def scatter(tokens, layout):
    formula = put_both(put if layout == "Norm" else put_tiles)
    operator, arguments = (
        torch_npu.npu_scatter_pa_kv_cache,
        rows_and_caches(tokens, layout != "Norm"),
    )
    name = f"scatter_pa_kv_cache {layout} {tokens}"
    return case("cache writers", name, operator, formula, arguments, 2, cache_mode=layout)


def reshape_and_cache(tokens):
    operator, name = torch_npu._npu_reshape_and_cache, f"reshape_and_cache {tokens}"
    return case("cache writers", name, operator, put_both(put), rows_and_caches(tokens), 2)


def gather(tokens):
    key, value, *caches, _ = rows_and_caches(4 * tokens)
    table = torch.randperm(BLOCKS).view(4, -1).int()
    places = torch.arange(tokens)

    def formula(key_cache, value_cache, table, lengths, key, value):
        slots = (table[:, places // BLOCK_SIZE] * BLOCK_SIZE + places % BLOCK_SIZE).flatten()
        torch.index_select(value_cache.flatten(0, 1), 0, slots, out=value)
        return torch.index_select(key_cache.flatten(0, 1), 0, slots, out=key)

    arguments = *caches, table, torch.full([4], tokens).int(), key, value
    operator = torch_npu.npu_gather_pa_kv_cache
    return case("cache readers", f"gather_pa_kv_cache 4x{tokens}", operator, formula, arguments, 4)


def update(tokens):
    batch, length = 32, tokens // 32
    cache, updates = (half(batch, KV_HEADS, n, HEAD_SIZE) for n in (128, length))
    starts, entries = torch.randint(96, (batch,)).int(), torch.arange(batch)[:, None]

    def formula(cache, starts, updates, *_):
        cache[entries, :, starts[:, None] + torch.arange(length)] = updates.transpose(1, 2)
        return cache

    def quantised(cache, starts, updates, scales):
        return formula(cache, starts, to_int8(updates / scales))

    def listed(cache, starts, updates):
        for tensor, start, piece in zip(cache, starts.tolist(), updates, strict=True):
            tensor[:, start : start + length] = piece
        return cache

    tensors = [each.npu() for each in cache]

    def scatter_list(_, starts, updates):
        torch_npu.npu_scatter_list_(tensors, starts, updates)
        return tensors[0]

    name, arguments = f"{batch}x{length}", (cache, starts, updates)
    operator = torch_npu.scatter_update_
    yield case("cache writers", f"scatter_update {name}", operator, formula, (*arguments, -2))
    name_of_list = f"scatter_list {name}"
    yield case("cache writers", name_of_list, scatter_list, lambda *a: listed(*a)[0], arguments)
    arguments = cache.to(torch.int8), starts, updates, torch.rand(HEAD_SIZE) / 20 + 0.02
    operator = torch_npu.npu_quant_scatter_
    yield case("cache writers", f"quant_scatter {name}", operator, quantised, arguments)


def latent_caches():
    return [half(BLOCKS, BLOCK_SIZE, 1, width) for width in (512, 64)]


def latent_keys(tokens):
    def formula(kv, gamma, cos, sin, slots, k_cache, ckv_cache):
        put(k_cache, slots, turn_pairs(kv[..., 512:], cos, sin)[:, 0])
        return put(ckv_cache, slots, norm(kv[..., :512], gamma)[:, 0])

    arguments = half(tokens, 1, 1, 576), half(512), *half(2, tokens, 1, 1, 64), some_slots(tokens)
    arguments += tuple(latent_caches()[::-1])
    operator, name = torch_npu.npu_kv_rmsnorm_rope_cache, f"kv_rmsnorm_rope_cache {tokens}"
    return case("cache writers", name, operator, formula, arguments, 6, cache_mode="PA")


def fused_qkv(tokens):
    heads = [HEADS, KV_HEADS, KV_HEADS]

    def formula(qkv, q_gamma, k_gamma, cos, sin, slots, q_out, k_cache, v_cache, *_):
        query, key, value = qkv.view(tokens, -1, HEAD_SIZE).split(heads, 1)
        put_tiles(k_cache, slots, turn(norm(key, k_gamma), cos[:, None], sin[:, None]))
        put_tiles(v_cache, slots, value)
        return q_out.copy_(turn(norm(query, q_gamma), cos[:, None], sin[:, None]).flatten(1))

    _, _, *caches, slots = rows_and_caches(tokens, tiled=True)
    arguments = (
        half(tokens, sum(heads) * HEAD_SIZE),
        *half(2, HEAD_SIZE),
        *half(2, tokens, HEAD_SIZE),
    )
    arguments += slots.long(), half(tokens, HEADS * HEAD_SIZE), *caches
    arguments += [1, tokens, sum(heads), HEAD_SIZE], heads
    operator, name = torch_npu.npu_qkv_rms_norm_rope_cache, f"qkv_rms_norm_rope_cache {tokens}"
    return case("cache writers", name, operator, formula, arguments, 6)


def quantised_qkv(tokens):
    batch, length = 32, tokens // 32
    splits = [count * HEAD_SIZE for count in (HEADS, KV_HEADS, KV_HEADS)]

    def formula(x, cos, sin, k_cache, v_cache, starts, scale_k, scale_v, _):
        query, key, value = (each.unflatten(2, (-1, HEAD_SIZE)) for each in x.split(splits, 2))
        places = torch.arange(batch)[:, None], starts[:, None] + torch.arange(length)
        k_cache[places] = to_int8(turn(key, cos, sin) * scale_k)
        v_cache[places] = to_int8(value * scale_v)
        return turn(query, cos, sin)

    caches = torch.zeros(2, batch, 128, KV_HEADS, HEAD_SIZE, dtype=torch.int8)
    arguments = half(batch, length, sum(splits)), *half(2, batch, length, 1, HEAD_SIZE), *caches
    arguments += torch.randint(96, (batch,)).int(), *torch.rand(2, HEAD_SIZE) * 30, splits
    operator, name = torch_npu.npu_rope_quant_kvcache, f"rope_quant_kvcache {batch}x{length}"
    return case("cache writers", name, operator, formula, arguments)


def rotary(tokens):
    def formula(positions, query, key, table):
        cos, sin = (each.repeat(1, 2)[:, None] for each in table[positions].chunk(2, 1))
        turn(key.view(tokens, -1, HEAD_SIZE), cos, sin)
        return turn(query.view(tokens, -1, HEAD_SIZE), cos, sin)

    angles = torch.rand(4096, HEAD_SIZE // 2) * 7
    table = torch.cat([angles.cos(), angles.sin()], 1).bfloat16()
    inputs = some_slots(tokens), *(half(tokens, n * HEAD_SIZE) for n in (HEADS, KV_HEADS))
    yield case(
        "rotary by position",
        f"mrope {tokens}",
        torch_npu.npu_mrope,
        lambda *arguments: formula(*arguments[:4]),
        (*inputs, table, HEAD_SIZE),
    )
    yield case(
        "rotary by position",
        f"rotary_embedding {tokens}",
        torch_npu._npu_rotary_embedding,
        lambda *arguments: formula(*arguments[:3], table),
        (*inputs, HEAD_SIZE, table, True),
        written=1,
    )
    arguments = half(tokens, HEADS, 1, 64), *half(2, tokens, 1, 1, 64)
    operator = torch_npu.npu_interleave_rope
    yield case("rotary by position", f"interleave_rope {tokens}", operator, turn_pairs, arguments)


def sampling(batch):
    def filtered(logits, p, k):
        values, order = logits.sort(stable=True)
        if k is not None:
            values.masked_fill_(
                values < values.gather(1, VOCABULARY - k[:, None].long()), -math.inf
            )
        unlikely = values.softmax(1).cumsum(1) <= 1 - p[:, None]
        unlikely[:, -1] = False
        return torch.empty_like(values).scatter_(1, order, values.masked_fill_(unlikely, -math.inf))

    def sampled(logits, k, p, noise):
        values, tokens = logits.topk(50)
        chances = values.softmax(1)
        chances.masked_fill_(chances.cumsum(1) - chances >= p[:, None], 0)
        kept = values.masked_fill(chances == 0, -math.inf)
        torch.full_like(logits, -math.inf).scatter_(1, tokens, kept)
        return tokens.gather(1, (chances / noise[:, :50]).argmax(1, keepdim=True))

    logits, p = torch.randn(batch, VOCABULARY) * 3, torch.full([batch], 0.9)
    k, operator = torch.full([batch], 50).int(), torch_npu.npu_top_k_top_p
    yield case("sampling", f"top_k_top_p {batch}", operator, filtered, (logits, p, k))
    yield case("sampling", f"top_p {batch}", operator, filtered, (logits, p, None))
    arguments = logits, k, p, torch.empty_like(logits).exponential_()
    operator, name = torch_npu.npu_top_k_top_p_sample, f"top_k_top_p_sample {batch}"
    yield case("sampling", name, operator, sampled, arguments, is_need_logits=True)


def exponential(batch):
    noise = torch.empty(batch, VOCABULARY)
    on_npu = noise.npu()

    def foothill():
        return torch_npu.npu_sim_exponential_(on_npu)

    def check():
        assert abs(foothill().mean().item() - 1) < 0.01

    peers = {"formula": noise.exponential_}
    return Case("sampling", f"sim_exponential {batch}", foothill, peers, check)


def advance_step(queries):
    columns = 8192  # Room for every step of the timing.

    def formula(tokens, sampled, positions, lengths, slots, table, _, queries, block_size):
        tokens[:queries], positions[:queries] = sampled[:, 0], lengths[:queries]
        tokens[queries:], positions[queries:], slots[queries:] = 0, 0, -1
        lengths[:queries] += 1
        places = positions[:queries]
        blocks = table[0, places // block_size] + torch.arange(queries) * columns
        slots[:queries] = blocks * block_size + places % block_size
        return slots

    tokens, *state = torch.randint(99, (4, queries + 1))
    table = torch.randint(99, (queries + 1, columns))
    arguments = tokens, torch.randint(99, (queries, 1)), *state, table, queries + 1, queries, 128
    operator = torch_npu.npu_advance_step_flashattn
    return case("decoding steps", f"advance_step {queries}", operator, formula, arguments, 4)


def adapters(tokens):
    def formula(y, x, up, indices, down):
        low = torch.bmm(down[indices, 0], x[..., None])
        return y.add_(torch.bmm(up[indices, 0], low)[..., 0], alpha=1e-3)

    y, x = half(2, tokens, 4096, dtype=torch.half)
    up, down = half(4, 1, 4096, 16, dtype=torch.half), half(4, 1, 16, 4096, dtype=torch.half)
    arguments = y, x, up, torch.randint(4, (tokens,)).int(), down
    operator = torch_npu.npu_batch_gather_matmul_
    return case("decoding steps", f"batch_gather_matmul {tokens}", operator, formula, arguments)


def absorbed(heads, weights):
    return torch.bmm(heads[..., :128].transpose(0, 1), weights).transpose(0, 1)


def prolog(tokens):
    weights = [half(*sizes) / 40 for sizes in [(2048, 1536), (1536, 16 * 192), (2048, 576)]]
    nz = [torch_npu.npu_format_cast(each.npu(), 29) for each in weights]
    slots = some_slots(tokens)

    def operator(x, uk, *rest, **options):
        return torch_npu.npu_mla_prolog_v3(x, nz[0], nz[1], uk, nz[2], *rest, **options)

    def formula(x, uk, gamma_q, gamma_kv, sin, cos, kv_cache, kr_cache):
        key = x @ weights[2]
        put(kv_cache, slots, norm(key[:, :512], gamma_kv)[:, None])
        put(kr_cache, slots, turn_pairs(key[:, 512:], cos, sin)[:, None])
        heads = (norm(x @ weights[0], gamma_q) @ weights[1]).view(tokens, 16, 192)
        turn_pairs(heads[..., 128:], cos[:, None], sin[:, None])
        return absorbed(heads, uk)

    arguments = half(tokens, 2048), half(16, 128, 512), half(1536), half(512), *half(2, tokens, 64)
    arguments += tuple(latent_caches())
    name = f"mla_prolog_v3 {tokens}"
    return case("latent attention's prolog", name, operator, formula, arguments, cache_index=slots)


def preprocess(tokens):
    def stage(depth, columns):
        weight = torch.randint(-99, 99, (columns, depth), dtype=torch.int8)
        return half(depth), half(depth), weight, torch.rand(columns) / 999

    def project(x, gamma, beta, weight, descale):
        rows = norm(x.float(), gamma.float()) + beta
        scale = rows.abs().amax(1, keepdim=True) / 127
        return torch._int_mm(to_int8(rows / scale), weight.T) * descale * scale

    def formula(x, *rest):
        gamma, cos, sin, uk, kv_cache, kr_cache, slots = rest[8:]
        latent, rope, query = project(x, *rest[:4]).bfloat16().split([512, 64, 1536], 1)
        put(kv_cache, slots, norm(latent, gamma)[:, None])
        put(kr_cache, slots, turn(rope, cos, sin)[:, None])
        heads = project(query, *rest[4:8]).bfloat16().view(tokens, 16, 192)
        turn(heads[..., 128:], cos[:, None], sin[:, None])
        return absorbed(heads, uk)

    def operator(*arguments, **queries):
        caches = {"kv_cache_out0": arguments[13], "kv_cache_out1": arguments[14]}
        return torch_npu.atb.npu_mla_preprocess(*arguments, **queries, **caches)

    arguments = half(tokens, 7168), *stage(7168, 2112), *stage(1536, 16 * 192), half(512)
    arguments += (
        *half(2, tokens, 64),
        half(16, 128, 512),
        *latent_caches(),
        some_slots(tokens).int(),
    )
    queries = {"q_out0": half(tokens, 16, 512), "q_out1": half(tokens, 16, 64)}
    name = f"mla_preprocess {tokens}"
    return case("latent attention's prolog", name, operator, formula, arguments, **queries)
