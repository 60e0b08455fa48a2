"""ATB's attentions against a float64 composition, called as servers call them."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.npu.attention_support import assert_rounded, attention, outside_band, pack
from support import capture, findings, races, use_chip
from torch.testing import assert_close

atb = torch_npu.atb
SCALE = 0.11
HALVES = [torch.float16, torch.bfloat16]


def lengths(values):
    return torch.tensor(values, dtype=torch.int32)


def in_strips(matrices, width=16):
    """[n, rows, columns] as [n, columns / width, rows, width], in FRACTAL_NZ."""
    strips = matrices.unflatten(2, (-1, width)).transpose(1, 2)
    return torch_npu.npu_format_cast(strips.contiguous().npu(), 29)


def fractal_mask(matrices):
    return in_strips(F.pad(matrices, (0, -matrices.shape[2] % 16, 0, -matrices.shape[1] % 16)))


def triangle(size, value, dtype=torch.float16):
    return torch.full((size, size), value, dtype=dtype).triu(1)


def causal(queries, keys):
    return outside_band(queries, keys, -keys, keys - queries)


@dataclasses.dataclass
class Batch:
    """Holds each sequence's q, k and v as [heads, rows, features]."""

    queries: list
    keys: list
    heads: int = 6
    key_heads: int = 2
    features: int = 32
    value_features: int = 32
    block_size: int = 16
    dtype: torch.dtype = torch.float16

    def __post_init__(self):
        self.q = self.draw(self.heads, self.queries, self.features)
        self.k = self.draw(self.key_heads, self.keys, self.features)
        self.v = self.draw(self.key_heads, self.keys, self.value_features)
        width = -(-max(self.keys) // self.block_size)
        self.blocks = len(self.keys) * width
        self.table = torch.randperm(self.blocks).view(-1, width).int()
        for row, keys in zip(self.table, self.keys, strict=True):
            row[-(-keys // self.block_size) :] = -1
        self.names = {"num_heads": self.heads, "num_kv_heads": self.key_heads, "scale_value": SCALE}

    def draw(self, heads, counts, features):
        if self.dtype == torch.int8:
            return [torch.randint(-128, 128, (heads, n, features)).char() for n in counts]
        return [torch.randn(heads, n, features).to(self.dtype) for n in counts]

    def cache(self, sequences, *, fractal=False):
        """Slots that no sequence holds are NaN."""
        heads, _, features = sequences[0].shape
        is_float = sequences[0].is_floating_point()
        sizes = self.blocks, self.block_size, heads, features
        cache = torch.full(sizes, torch.nan if is_float else 127, dtype=sequences[0].dtype)
        for row, rows in zip(self.table, sequences, strict=True):
            place = torch.arange(rows.shape[1])
            blocks = row[place // self.block_size].long()
            cache[blocks, place % self.block_size] = rows.transpose(0, 1)
        return in_strips(cache.flatten(2), 16 if is_float else 32) if fractal else cache.npu()

    def packed(self):
        return [pack(it).contiguous().npu() for it in (self.q, self.k, self.v)]

    def paged(self, *, fractal=False):
        return {
            "query": pack(self.q).contiguous().npu(),
            "key_cache": self.cache(self.k, fractal=fractal),
            "value_cache": self.cache(self.v, fractal=fractal),
            "block_table": self.table.npu(),
            **self.names,
        }

    def out(self, dtype=None):
        sizes = sum(self.queries), self.heads, self.value_features
        return torch.full(sizes, torch.nan, dtype=dtype or self.dtype, device="npu")

    def exact(self, options=lambda index, queries, keys: {}):
        """The output, and the log-sum-exp."""
        results = [
            attention(q, k, v, SCALE, **options(i, q.shape[1], k.shape[1]))
            for i, (q, k, v) in enumerate(zip(self.q, self.k, self.v, strict=True))
        ]
        return pack(y for y, _, _ in results), pack(most + sum.log() for _, most, sum in results)

    def check(self, out, *options):
        assert_rounded(out, self.exact(*options)[0])

    def check_causal(self, out):
        self.check(out, lambda _, queries, keys: {"excluded": causal(queries, keys)})


def alibi(slopes, *, root=False, from_left=False):
    def options(_, queries, keys):
        distance = (torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)).double()
        distance = distance.abs().sqrt() if root else distance
        offsets = torch.arange(keys) if from_left else -distance
        return {"excluded": causal(queries, keys), "bias": slopes.double()[:, None, None] * offsets}

    return options


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(("heads", "key_heads"), [(4, 4), (6, 2), (32, 1)])
def test_decoding(dtype, heads, key_heads):
    batch = Batch([1] * 4, [700, 1, 0, 33], heads, key_heads, 40, 24, dtype=dtype)
    out = batch.out()
    arguments = batch.paged() | {"context_lens": lengths(batch.keys), "out": out}
    workspace = torch_npu._npu_paged_attention_get_workspace(**arguments)
    assert workspace.dtype == torch.uint8
    assert out.isnan().all()
    torch_npu._npu_paged_attention(**arguments, workspace=workspace)
    batch.check(out)


def test_padding_is_left_alone_and_out_may_be_the_query():
    batch = Batch([1, 1], [20, 5])
    arguments = batch.paged() | {"context_lens": lengths(batch.keys)}
    query = arguments["query"] = F.pad(arguments["query"], (0, 0, 0, 0, 0, 3), value=7)
    torch_npu._npu_paged_attention(**arguments, out=query)
    batch.check(query[:2])
    assert (query[2:] == 7).all()


@pytest.mark.parametrize("shape", [(6, 2, 32), (16, 16, 16), (24, 1, 48)])
def test_decoding_from_a_fractal_cache(shape, isa):
    use_chip("310P")
    batch = Batch([1] * 3, [300, 1, 17], *shape, shape[-1])
    out = batch.out()
    with findings() as found:
        torch_npu._npu_paged_attention(
            **batch.paged(fractal=True), context_lens=lengths(batch.keys).npu(), out=out
        )
    batch.check(out)
    assert not [it for it in found if "attention" in it.operator]


@pytest.mark.parametrize("chip", ["A2", "310P"])
@pytest.mark.parametrize("count", [1, 2])
def test_decoding_with_alibi(chip, count):
    use_chip(chip)
    batch, bias = Batch([1, 1], [40, 9]), torch.randn(count, 6, 1, 48).half()
    mask = bias.squeeze(0).npu() if chip == "A2" else fractal_mask(bias.flatten(0, 1))
    out = atb._npu_paged_attention_v2(
        **batch.paged(fractal=chip == "310P"),
        context_lens=batch.keys,
        mask=mask,
        mask_type=2,
        out=batch.out(),
    )
    batch.check(out, lambda i, _, keys: {"bias": bias[i % count, ..., :keys]})


def test_values_within_the_keys():
    batch = Batch([1, 1], [150, 9], 16, 1, 576, 512)
    batch.v = [k[..., :512] for k in batch.k]
    arguments, out = batch.paged(), batch.out()
    del arguments["value_cache"]
    torch_npu._npu_paged_attention_mla(
        **arguments, context_lens=lengths(batch.keys), mla_vheadsize=512, out=out
    )
    batch.check(out)


def test_int8_decoding(isa):
    batch = Batch([1, 1], [70, 9], features=40, value_features=40, dtype=torch.int8)
    scores, outputs = torch.randn(6) / 2000, torch.randn(6) / 100
    arguments = batch.paged() | {"context_lens": lengths(batch.keys), "outdata_type": 27}
    arguments |= {"k_descale": scores.npu(), "v_descale": outputs.npu()}
    out = batch.out(torch.bfloat16)
    torch_npu._npu_paged_attention_quant(**arguments, quant_type=3, out=out)
    batch.q = [q.double() * scores[:, None, None] for q in batch.q]
    assert_rounded(out, batch.exact()[0] * outputs[:, None])
    with pytest.raises(NotImplementedError, match="quant_type 1"):
        torch_npu._npu_paged_attention_quant(**arguments, quant_type=1, out=out)


@pytest.mark.parametrize("chip", ["A2", "310P"])
def test_chunks_of_prompts(chip):
    use_chip(chip)
    batch = Batch([1, 130, 0, 3], [50, 600, 4, 3], block_size=64)
    arguments = batch.paged(fractal=chip == "310P")
    arguments |= {"seq_len": lengths(batch.queries), "context_lens": lengths(batch.keys)}
    rows = [torch.randn(n, 610).half() for n in batch.queries]
    rows[1][:, 20:560] = -torch.inf
    mask = torch.cat(rows).npu() if chip == "A2" else fractal_mask(torch.cat(rows)[None])
    torch_npu._npu_paged_attention_splitfuse(**arguments, mask=mask, out=(out := batch.out()))
    batch.check(out, lambda i, _, keys: {"bias": rows[i][:, :keys]})

    mask = triangle(128, -10000).npu()
    torch_npu._npu_paged_attention_splitfuse_v2(**arguments, mask=mask, out=(out := batch.out()))
    batch.check_causal(out)


@pytest.mark.parametrize(
    ("chip", "dtype", "hidden"),
    [("A2", torch.float16, -torch.inf), ("A2", torch.bfloat16, 1), ("310P", torch.float16, -1e4)],
)
def test_prompts(chip, dtype, hidden):
    use_chip(chip)
    batch = Batch([3, 200, 0, 1], [3, 200, 0, 1], dtype=dtype)

    def run(operator, mask=None, **options):
        if mask is not None:
            options["mask"] = mask.npu() if chip == "A2" else fractal_mask(mask[None])
        out = batch.out()
        operator(*batch.packed(), seq_len=lengths(batch.keys), **batch.names, **options, out=out)
        return out

    batch.check_causal(run(torch_npu._npu_flash_attention, triangle(250, hidden, dtype)))
    batch.check_causal(run(torch_npu._npu_flash_attention_v3, triangle(128, hidden, dtype)))
    batch.check(run(torch_npu._npu_flash_attention_v3, triangle(128, 0, dtype)))
    batch.check(run(torch_npu._npu_flash_attention_unpad))
    batch.check(run(torch_npu._npu_flash_attention_unpad_v2, kernel_type=2))


def test_a_compressed_mask_is_read_again_after_a_write():
    batch, mask = Batch([9], [9]), triangle(16, 1).npu()
    arguments = *batch.packed(), mask, lengths([9]), SCALE, 6, 2
    torch_npu._npu_flash_attention_v3(*arguments, out=(out := batch.out()))
    batch.check_causal(out)
    mask.zero_()
    torch_npu._npu_flash_attention_v3(*arguments, out=out)
    batch.check(out)


def test_prompts_with_joined_heads_and_keys_of_their_own():
    batch = Batch([3, 5], [7, 2], value_features=16)
    out, both = batch.out(), lengths([batch.queries, batch.keys])
    tensors = [it.flatten(1) for it in batch.packed()]
    torch_npu._npu_flash_attention_unpad(*tensors, both, SCALE, 6, 2, out.flatten(1))
    batch.check(out)


@pytest.mark.parametrize(
    ("mask_type", "sizes"), [(1, (2, 1, 9, 9)), (2, (1, 6, 9, 9)), (2, (2, 6, 9, 9))]
)
def test_full_masks(mask_type, sizes):
    batch, bias = Batch([8, 5], [8, 5]), torch.randn(sizes).half()
    options = batch.names | {"mask": bias.squeeze().npu(), "mask_type": mask_type}
    out = atb._npu_flash_attention_v2(*batch.packed(), batch.keys, **options, out=batch.out())
    batch.check(out, lambda i, n, _: {"bias": bias[i % sizes[0], :, :n, :n]})


@pytest.mark.parametrize("mask_type", [4, 5, 6])
def test_compressed_alibi(mask_type):
    batch, slopes = Batch([5, 530], [5, 530]), 0.5 ** torch.arange(1, 7)
    options = {"mask": torch.zeros(256, 256).half().npu(), "slopes": slopes.npu(), **batch.names}
    out = atb._npu_flash_attention_v2(
        *batch.packed(), batch.keys, **options, mask_type=mask_type, out=batch.out()
    )
    batch.check(out, alibi(slopes, root=mask_type == 5, from_left=mask_type == 6))


def test_prompts_after_a_prefix():
    batch = Batch([100, 1, 7], [356, 129, 7], block_size=128, dtype=torch.bfloat16)
    arguments, mask = batch.paged(), triangle(128, 1, torch.bfloat16).npu()
    tensors = {"seq_len": lengths(batch.queries), "context_lens": lengths(batch.keys)}
    torch_npu._npu_flash_attention_qlens(**arguments, **tensors, mask=mask, out=(y := batch.out()))
    batch.check_causal(y)

    positional = [*list(arguments.values())[:4], batch.queries, batch.keys, 6, SCALE, 2]
    batch.check_causal(atb.npu_self_attention_prefix_encoder(*positional))
    arguments |= {"seq_len": batch.queries, "context_lens": batch.keys}
    batch.check_causal(atb._npu_flash_attention_prefix_v2(**arguments, mask=mask, out=batch.out()))
    slopes = 0.5 ** torch.arange(1, 7)
    options = {"mask": mask.new_zeros(256, 256), "slopes": slopes.npu()}
    for number, name in [(4, "mask_type_alibi_compress"), (5, "mask_type_alibi_compress_sort")]:
        for out in (
            atb._npu_flash_attention_prefix_v2(**arguments, **options, mask_type=number, out=y),
            atb.npu_self_attention_prefix_encoder(*positional, **options, mask_type=name),
        ):
            batch.check(out, alibi(slopes, root=number == 5))


def latent_arguments(batch, *, fractal=False):
    """Makes the last 64 features the rotary ones, and the others the values."""
    batch.v = [k[..., :512] for k in batch.k]
    q = pack(batch.q).npu()
    ropes = [k[..., 512:].half() for k in batch.k]
    caches = batch.cache(batch.v, fractal=fractal), batch.cache(ropes, fractal=fractal)
    sizes = batch.heads, SCALE, 1
    return [q[..., :512], q[..., 512:].half(), *caches, batch.table.npu(), batch.keys, *sizes]


@pytest.mark.parametrize("heads", [2, 32])
@pytest.mark.parametrize("mode", ["krope_ctkv", "nzcache"])
def test_latent_attention(heads, mode):
    batch = Batch([1, 1], [300, 9], heads, 1, 576, 512, block_size=128)
    arguments = latent_arguments(batch, fractal=mode == "nzcache")
    attend = atb.npu_multi_head_latent_attention
    exact, logs = batch.exact()
    assert_rounded(attend(*arguments, cache_mode=mode), exact)
    assert attend(*arguments, True, cache_mode=mode)[1] is None
    options = {"cache_mode": mode, "calc_type": "calc_type_ring"}
    assert_rounded(attend(*arguments, True, **options)[1], logs)
    out, lse = batch.out(), torch.empty(2, heads, 1, device="npu")
    workspace = atb._npu_multi_head_latent_attention_get_workspace(*arguments, True, **options)
    attend(*arguments, True, **options, workspace=workspace, output=out, lse=lse)
    assert_rounded(out, exact)
    assert_rounded(lse, logs)


def test_latent_attention_of_several_queries():
    batch = Batch([2, 3], [20, 9], 2, 1, 576, 512)
    arguments = latent_arguments(batch)
    options = {"qseqlen": batch.queries, "calc_type": "calc_type_spec"}
    batch.check(atb.npu_multi_head_latent_attention(*arguments, **options))
    with pytest.raises(NotImplementedError, match="mask_type_free"):
        atb.npu_multi_head_latent_attention(*arguments, **options, mask_type="mask_type_free")


def test_int8_latent_attention():
    batch = Batch([1, 1], [150, 9], 4, 1, 576, 512, block_size=128, dtype=torch.int8)
    for rows in batch.q + batch.k:
        rows[..., 512:] //= 64
    scores, outputs = torch.rand(4) / 5000, torch.rand(4) / 100
    out = atb.npu_multi_head_latent_attention(
        *latent_arguments(batch, fractal=True),
        qk_descale=scores.npu(),
        pv_descale=outputs.npu(),
        cache_mode="int8_nzcache",
    )
    factors = torch.cat([scores[:, None].expand(4, 512), torch.ones(4, 64)], 1)
    batch.q = [q.double() * factors[:, None] for q in batch.q]
    assert_rounded(out, batch.exact()[0] * outputs[:, None])


def test_ring_of_chunks():
    """A prompt attends to itself, and then to its context, in place."""
    batch = Batch([5, 3], [25, 3], 2, 2, 192, 128)
    q = pack(batch.q).npu()

    def step(parts, **options):
        k, v = (
            pack(rows[:, part] for rows, part in zip(it, parts, strict=True)).npu()
            for it in (batch.k, batch.v)
        )
        sizes = lengths([batch.queries, [part.stop - part.start for part in parts]])
        tensors = *q.split(128, -1), *k.split(128, -1), v, triangle(512, 1).npu()
        return atb.npu_ring_mla(*tensors, sizes, 2, 2, qk_scale=SCALE, **options)

    out, lse = step([slice(20, 25), slice(0, 3)], mask_type="mask_type_triu")
    in_place = {"pre_out": out, "prev_lse": lse, "output": out, "softmax_lse": lse}
    step([slice(0, 20), slice(0, 0)], calc_type="calc_type_default", **in_place)
    exact, logs = batch.exact(lambda _, queries, keys: {"excluded": causal(queries, keys)})
    assert_close(out.cpu().double(), exact, rtol=1e-3, atol=1e-3)  # Rounded twice.
    assert_rounded(lse, logs[..., 0].T)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"context_lens": [33, 5]}, "33 keys of sequence 0 need 3 blocks"),
        ({"context_lens": [20, 17]}, r"block_table\[1, 1\] must be one of the cache's 4 blocks"),
        ({"context_lens": [20, -1]}, "context_lens must hold values from 0"),
        ({"context_lens": [1, 1, 1]}, "context_lens needs 3 tokens, but query has 2"),
        ({"num_kv_heads": 4}, r"key heads \(4\) must divide"),
    ],
)
def test_bad_input_writes_nothing(change, message):
    batch = Batch([1, 1], [20, 5])
    arguments = batch.paged() | {"context_lens": batch.keys, "out": batch.out()} | change
    arguments["context_lens"] = lengths(arguments["context_lens"])
    with pytest.raises(RuntimeError, match=message):
        torch_npu._npu_paged_attention(**arguments)
    assert arguments["out"].isnan().all()


def test_graphs_take_new_lengths():
    batch = Batch([1, 1], [40, 9], 2, 1, 576, 512)
    latent, paged = latent_arguments(batch), batch.paged()
    first, second = batch.out(), batch.out()
    latent[5] = [1, 1]

    def work():
        torch_npu._npu_paged_attention(**paged, context_lens=lengths([1, 1]), out=first)
        atb.npu_multi_head_latent_attention(*latent, output=second)

    with races() as found:
        graph, _ = capture(work, auto_dispatch_capture=True)
        graph.replay()
        graph.update([{"context_lens": lengths(batch.keys)}, {"context_lens": batch.keys}])
        # Asking for a workspace is no launch, so it cannot race with the replay.
        with torch.npu.stream(torch.npu.Stream()):
            torch_npu._npu_paged_attention_get_workspace(
                **paged, context_lens=lengths(batch.keys), out=first
            )
        batch.check(first)
        batch.check(second)
    assert found == []


def test_compiled_code_keeps_lengths_on_the_host():
    batch = Batch([1, 1], [40, 9])
    arguments = batch.paged() | {"context_lens": lengths(batch.keys)}

    @torch.compile(backend="aot_eager", fullgraph=True)
    def decode():
        out = torch.empty_like(arguments["query"])
        torch_npu._npu_paged_attention(**arguments, out=out)
        return out

    batch.check(decode())
