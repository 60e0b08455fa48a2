"""npu_fusion_attention and its gradient against a float64 composition."""

import itertools
import random

import pytest
import torch
import torch_npu
from ops.npu.attention_support import (
    assert_rounded,
    attention,
    compressed_mask,
    on_meta,
    outside_band,
    pack,
    to_layout,
)
from support import FLOATS, findings, on_npu, use_chip
from torch.testing import assert_close

from foothill import _C

fusion = torch_npu.npu_fusion_attention
LAYOUTS = ["BSH", "SBH", "BSND", "BNSD"]
FAR = 2**31 - 1
MODES = [(layout, mode) for layout in LAYOUTS for mode in [None, *range(7)]]
MODES += [("TND", mode) for mode in [None, 0, 1, 2, 3, 4, 6, 7, 8]]


def assert_gradients(ours, exact):
    for actual, expected in zip(ours, exact, strict=True):
        # Backward starts from the rounded output.
        eps = torch.finfo(ours[0].dtype).eps
        size = max(1, expected.abs().max().item()) if expected.numel() else 1
        assert_close(actual.cpu().double(), expected, rtol=eps, atol=max(2 * eps, 1e-5) * size)


def excluded_by_mode(mode, queries, keys, options, index, count):
    excess = keys - queries
    pre, after = options.get("pre_tockens"), options.get("next_tockens")
    if mode in (None, 1):
        return torch.zeros(queries, keys, dtype=torch.bool)
    if mode == 0:
        return outside_band(queries, keys, -pre, after)
    if mode == 4 or (mode, index) in [(7, count - 1), (8, 0)]:
        return outside_band(queries, keys, excess - pre, excess + after)
    excluded = outside_band(queries, keys, -FAR, 0 if mode in (2, 8) else excess)
    if mode in (5, 6):
        excluded[:, : options["prefix"][index]] = False
    return excluded


def draw_options(rng, layout, mode, lengths, heads):
    """Returns the operator's arguments, and the full mask as [B, N, Sq, Skv] if there is one."""
    batch, (queries, keys) = len(lengths), map(max, zip(*lengths, strict=True))
    pre = keys + rng.randint(0, 3) if mode in (7, 8) else rng.randint(-3, keys + 3)
    options = {"pre_tockens": pre, "next_tockens": rng.randint(-min(pre, 3), keys + 3)}
    options["sparse_mode"] = 2 if mode is None else mode
    if mode in (5, 6):
        options["prefix"] = [rng.randint(max(0, k - q), k) for q, k in lengths]
    if mode not in (0, 1, 5):
        mask = None if mode is None else compressed_mask(prefix=mode == 6)
        return options | {"atten_mask": mask}, None
    leading = [(batch, 1), (batch, heads)] + ([] if mode == 5 else [(), (1, 1)])
    mask = torch.rand(*(() if layout == "TND" else rng.choice(leading)), queries, keys) < 0.3
    mask[..., rng.randint(0, keys) :] |= rng.random() < 0.3
    options["inner_precise"] = 2
    options["atten_mask"] = mask.to(rng.choice([torch.bool, torch.uint8]))
    return options, mask.expand(batch, heads, queries, keys)


def check_case(rng, layout, mode, lengths, dtype, key_heads=None, features=None):
    key_heads = key_heads or rng.randint(1, 2)
    heads = key_heads * rng.randint(1, 3)
    features = features or rng.choice([1, 7, 16, 40])
    value_features = rng.choice([features, (features + 1) // 2])
    batch, scale = len(lengths), rng.uniform(0.1, 0.4)
    options, mask = draw_options(rng, layout, mode, lengths, heads)

    def leaf(*sizes, dtype=dtype):
        return torch.randn(sizes).to(dtype).double().requires_grad_()

    q = [leaf(heads, n, features) for n, _ in lengths]
    k = [leaf(key_heads, n, features) for _, n in lengths]
    v = [leaf(key_heads, n, value_features) for _, n in lengths]
    most_queries, most_keys = map(max, zip(*lengths, strict=True))
    extras = {}
    if rng.random() < 0.4 and mode not in (7, 8) and min(map(min, lengths)) > 0:
        items, rows = rng.choice([(batch, most_queries), (batch, 1), (1, most_queries)])
        extras["pse"] = leaf(items, heads, rows, most_keys)
    if rng.random() < 0.3:
        extras["sink"] = leaf(heads, dtype=torch.float32)
    factors = [None] * batch
    if rng.random() < 0.3:
        factors = [(torch.rand(heads, *pair) < 0.5) * 2.0 for pair in lengths]
        bits = torch.cat([kept.flatten() > 0 for kept in factors] + [torch.zeros(8).bool()])
        bits = bits[: len(bits) // 8 * 8].view(-1, 8)
        options |= {"keep_prob": 0.5, "dropout_mask": (bits << torch.arange(8)).sum(1).byte()}

    exact = []
    for i, (queries, keys) in enumerate(lengths):
        excluded = excluded_by_mode(mode, queries, keys, options, i, batch)
        if mask is not None:
            excluded = excluded | mask[i, :, :queries, :keys]
        pse = extras.get("pse")
        bias = None if pse is None else scale * pse[i % len(pse), :, :queries, :keys]
        more = {"excluded": excluded, "bias": bias, "sink": extras.get("sink"), "kept": factors[i]}
        exact.append(attention(q[i], k[i], v[i], scale, **more))

    def join(parts):
        return pack(parts) if layout == "TND" else to_layout(torch.stack(list(parts)), layout)

    if layout == "TND":
        for name, sizes in zip(("qlen", "kvlen"), zip(*lengths, strict=True), strict=True):
            options[f"actual_seq_{name}"] = list(itertools.accumulate(sizes))
        options["softmax_layout"] = rng.choice(["", "TND"])
    inputs = {"query": join(q), "key": join(k), "value": join(v)} | extras
    leaves = {
        name: x.detach().to("npu", torch.float32 if name == "sink" else dtype).requires_grad_()
        for name, x in inputs.items()
    }
    output, *statistics, empty, _, _, numels = fusion(
        **leaves, head_num=heads, input_layout=layout, scale=scale, **on_npu(options)
    )

    outputs, *exact_statistics = zip(*exact, strict=True)
    assert output.dtype == dtype
    assert_rounded(output.detach(), join(outputs).detach())
    assert (empty.shape, numels) == ((0,), heads * sum(a * b for a, b in lengths))
    for ours, parts in zip(statistics, exact_statistics, strict=True):
        if layout != "TND":
            expected = torch.stack(parts)
        elif options["softmax_layout"]:
            expected = pack(parts)
        else:
            expected = torch.cat([part.flatten() for part in parts]).view(-1, heads, 1)
        expected = expected.detach().float().expand(*expected.shape[:-1], 8)
        assert_close(ours.cpu(), expected, rtol=1e-5, atol=1e-5)

    dy = torch.randn(output.shape).to(dtype)
    flat = torch.autograd.grad(join(outputs), [*q, *k, *v, *extras.values()], dy.double())
    expected = [join(flat[i * batch : (i + 1) * batch]) for i in range(3)] + [*flat[3 * batch :]]
    assert_gradients(torch.autograd.grad(output, list(leaves.values()), dy.npu()), expected)


def draw_lengths(rng, layout, longest):
    pairs = [(rng.randint(1, longest), rng.randint(1, longest)) for _ in range(rng.randint(1, 3))]
    if layout != "TND":
        return pairs[:1] * len(pairs)
    return rng.choice([[], [], [(0, 0)], [(0, 3)], [(2, 0)]]) + pairs


def test_every_layout_and_mode(isa):
    rng = random.Random(isa)
    for layout, mode in MODES:
        check_case(rng, layout, mode, draw_lengths(rng, layout, 40), rng.choice(FLOATS))


@pytest.mark.parametrize("mode", range(9))
def test_several_tiles(mode):
    rng = random.Random(mode)
    if mode != 5:
        check_case(rng, "TND", mode, [(200, 530), (1, 9), (110, 40)], torch.float32, features=8)
    if mode < 7:
        check_case(rng, LAYOUTS[mode % 4], mode, [(101, 600)] * 2, torch.bfloat16, features=8)


@pytest.mark.parametrize("seed", range(6))
def test_one_key_head_is_shared_between_threads(seed):
    torch.set_num_threads(3)
    check_case(random.Random(seed), "BNSD", seed, [(200, 700)], torch.float32, 1, 8)


def test_a_head_too_large_to_sum_at_once():
    torch.set_num_threads(1)
    check_case(random.Random(1), "BSND", 3, [(3, 1900)], torch.float32, 1, 768)


@pytest.mark.parametrize("lengths", [[(0, 4)], [(4, 0)], [(0, 0)] * 2])
def test_empty_sequences(lengths):
    check_case(random.Random(0), "BNSD", None, lengths, torch.float32)


def test_strided_and_expanded_inputs():
    q, k, v = torch.randn(2, 4, 9, 16, 3).unbind(-1)
    mask = (torch.rand(9, 9) < 0.3).mT.expand(2, 4, 9, 9)
    packed = torch.stack([q, k, v], -1).npu().requires_grad_()
    output = fusion(*packed.unbind(-1), 4, "bnsd", atten_mask=mask[0, 0].npu().expand(mask.shape))
    leaves = [t.double().requires_grad_() for t in (q, k, v)]
    exact = attention(*leaves, 1, excluded=mask)[0]
    assert_rounded(output[0].detach(), exact.detach())
    output[0].sum().backward()
    assert_gradients(packed.grad.unbind(-1), torch.autograd.grad(exact.sum(), leaves))


def test_tokens_beyond_the_last_sequence_get_zeros():
    x = torch.randn(9, 2, 8, device="npu", requires_grad=True)
    totals = {"actual_seq_qlen": [2, 6, 0, 0], "actual_seq_kvlen": [2, 6, 0, 0]}
    output = fusion(x, x, x, 2, "TND", **totals)[0]
    output.sum().backward()
    assert output[:6].equal(fusion(*[x[:6]] * 3, 2, "TND", **totals)[0])
    assert not output[6:].any()
    assert not x.grad[6:].any()


def test_the_last_rows_of_an_alibi_bias_stand_for_all():
    q, k, v = torch.randn(3, 1, 2, 1100, 4)
    distance = torch.arange(1100) - torch.arange(1100)[:, None]
    alibi = (torch.tensor([0.5, 0.03])[:, None, None] * distance)[None]
    options = {"pse": alibi[:, :, -1024:], "atten_mask": compressed_mask(), "sparse_mode": 2}
    output = fusion(q.npu(), k.npu(), v.npu(), 2, "BNSD", scale=0.5, **on_npu(options))[0]
    assert_rounded(output, attention(q, k, v, 0.5, excluded=distance > 0, bias=alibi / 2)[0])
    with pytest.raises(RuntimeError, match="makes attention causal"):
        fusion(q.npu(), k.npu(), v.npu(), 2, "BNSD", options["pse"].npu())


def test_ring_attention_merges_parts_and_differentiates_them_apart():
    q, k, v, dy = torch.randn(4, 2, 3, 20, 8)
    excluded = outside_band(20, 20, -FAR, 0)  # The first queries see none of the second part.
    parts = [
        on_npu({"query": q, "key": k[:, :, s], "value": v[:, :, s], "atten_mask": excluded[:, s]})
        | {"head_num": 3, "input_layout": "BNSD", "sparse_mode": 1}
        for s in (slice(0, 12), slice(12, 20))
    ]
    results = [fusion(**part, scale=0.3)[:3] for part in parts]
    outputs, maxima, sums = map(torch.stack, zip(*results, strict=True))
    largest = maxima.amax(0)
    weights = sums * (maxima - largest).exp()
    merged = (outputs * (weights / weights.sum(0))[..., :1]).sum(0)
    saved = {"softmax_max": largest, "softmax_sum": weights.sum(0), "attention_in": merged}
    gradients = [
        torch_npu.npu_fusion_attention_grad(**part, dy=dy.npu(), scale_value=0.3, **saved)
        for part in parts
    ]
    dq, dk, dv, dpse, dsink = zip(*gradients, strict=True)

    leaves = [t.double().requires_grad_() for t in (q, k, v)]
    exact = attention(*leaves, 0.3, excluded=excluded)[0]
    assert_rounded(merged, exact.detach())
    expected = torch.autograd.grad(exact, leaves, dy.double())
    assert_gradients([sum(dq), torch.cat(dk, 2), torch.cat(dv, 2)], expected)
    assert dpse[0] is None and dsink[0].shape == (0,)


def dropout_pattern(queries=100, keys=600, **options):
    """With equal scores and the identity for values, the output shows what was kept."""
    q, k = (torch.zeros(2, 2, n, keys, device="npu") for n in (queries, keys))
    output, *_, seed, offset, _ = fusion(
        q, k, torch.eye(keys, device="npu").expand_as(k), 2, "BNSD", keep_prob=0.75, **options
    )
    return (output > 0).cpu(), seed, offset


def test_dropout_keeps_independent_scores_at_the_rate_asked():
    kept = dropout_pattern()[0].double()
    noise = (kept - 0.75) / (0.75 * 0.25) ** 0.5
    bound = 4 / kept.numel() ** 0.5
    assert noise.mean().abs() < bound
    for axis in range(4):
        assert (noise * noise.roll(1, axis)).mean().abs() < bound * 2**0.5


def test_dropout_repeats_from_the_generator_or_its_seed():
    torch.npu.manual_seed(5)
    (first, seed, offset), second = dropout_pattern(9, 40), dropout_pattern(9, 40)[0]
    torch.npu.manual_seed(5)
    assert dropout_pattern(9, 40)[0].equal(first)
    assert not second.equal(first)
    assert dropout_pattern(9, 40, seed=seed, offset=offset)[0].equal(first)
    assert not dropout_pattern(9, 40, seed=seed, offset=offset + 1)[0].equal(first)


def test_dropout_gradients_use_the_forward_pattern(isa):
    kept, seed, offset = dropout_pattern(30, 40)
    tensors = [torch.randn(2, 2, n, 8) for n in (30, 40, 40)]
    ours = [t.npu().requires_grad_() for t in tensors]
    leaves = [t.double().requires_grad_() for t in tensors]
    output = fusion(*ours, 2, "BNSD", keep_prob=0.75, seed=seed, offset=offset)[0]
    exact = attention(*leaves, 1, kept=kept.double() / 0.75)[0]
    assert_rounded(output.detach(), exact.detach())
    assert_gradients(
        torch.autograd.grad(output.sum(), ours), torch.autograd.grad(exact.sum(), leaves)
    )


def test_a_second_derivative_raises():
    x = torch.randn(1, 2, 5, 8, device="npu", requires_grad=True)
    (gradient,) = torch.autograd.grad(fusion(x, x, x, 2, "BNSD")[0].sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="npu_fusion_attention_grad is not implemented"):
        gradient.sum().backward()


def ones(*sizes, dtype=torch.float32):
    return torch.ones(sizes, dtype=dtype)


def flags(*sizes):
    return torch.zeros(sizes, dtype=torch.bool)


def every(*sizes, **options):
    return dict.fromkeys(["query", "key", "value"], ones(*sizes, **options))


PLAIN = {"query": ones(2, 4, 3, 8), "key": ones(2, 2, 5, 8), "value": ones(2, 2, 5, 8)}
PLAIN |= {"head_num": 4, "input_layout": "BNSD"}
TND = every(6, 4, 8) | {"input_layout": "TND"}
TND |= {"actual_seq_qlen": [2, 6], "actual_seq_kvlen": [2, 6]}
SQUARE = torch.ones(2048, 2048, dtype=torch.bool).triu(1)
PREFIXED = {"sparse_mode": 5, "atten_mask": flags(2, 1, 3, 5)}

BAD_INPUT = [
    ({"head_num": 0}, "head_num must > 0, but got 0"),
    ({"head_num": 2}, "query must have 2 heads"),
    ({"key": ones(2, 5)}, "input key should be 3 or 4 dimensional, but got 2-dimensional"),
    ({"key": ones(2, 5, 16)}, "key must have 4 dimensions"),
    ({"keep_prob": 0}, r"must be in range of \(0, 1\], but got 0"),
    ({"keep_prob": float("nan")}, "keep_prob value"),
    ({"input_layout": "NTD"}, r"BSH/SBH/BNSD/BSND/TND\(case-insensitive\), but got NTD"),
    ({"sparse_mode": 7}, r"range of \[0,6\], but got 7"),
    (TND | {"sparse_mode": 5}, r"\[0,5\) or \(5,8\], but got 5"),
    (TND | {"actual_seq_qlen": [6]}, "must be the same and cannot be empty"),
    (TND | {"actual_seq_qlen": [4, 2]}, "2 follows 4"),
    (TND | {"actual_seq_qlen": [-1, 2]}, "-1 follows 0"),
    (TND | {"actual_seq_kvlen": [2, 7]}, "actual_seq_kvlen must end within the 6 tokens"),
    ({"softmax_layout": "TND"}, "softmax_layout must be"),
    ({"padding_mask": flags(2, 5)}, "padding_mask is not supported"),
    ({"query": ones(2, 4, 3, 8, dtype=torch.int32)}, "query must be float32, float16 or"),
    ({"key": ones(2, 3, 5, 8)}, r"multiple of the number of key heads \(3\)"),
    ({"key": ones(1, 2, 5, 8)}, r"key must have shape \[2, 2, 5, 8\]"),
    ({"value": ones(2, 2, 4, 8)}, r"value must have shape \[2, 2, 5, 8\]"),
    (every(2, 4, 3, 0), "head size of query must be at least 1"),
    (every(2, 3, 30) | {"input_layout": "BSH"}, r"multiple of its number of heads \(4\)"),
    ({"atten_mask": ones(3, 5)}, "atten_mask must be bool or uint8"),
    ({"atten_mask": flags(3, 4)}, "atten_mask must have shape"),
    ({"atten_mask": flags(5)}, "atten_mask must have shape"),
    ({"pse": ones(2, 1, 3, 5)}, "pse must have shape"),
    ({"pse": ones(2, 4, 2, 5)}, "pse must have shape"),
    ({"sink": ones(2)}, r"sink must have shape \[4\]"),
    ({"sink": ones(4, dtype=torch.float16)}, "sink must be float32"),
    (PREFIXED, "prefix must have 2 values, but got 0"),
    (PREFIXED | {"prefix": [2, 6]}, r"prefix\[1\] must be from 2 to 5, but got 6"),
    (TND | {"atten_mask": flags(4, 4), "prefix": [2, -1]}, "prefix must not be negative"),
    ({"dropout_mask": ones(14, dtype=torch.uint8)}, "a bit for each of the 120 scores"),
    ({"dropout_mask": ones(2, 4, 3, 5, dtype=torch.uint8)}, "a bit for each"),
]
CARD_LIMITS = [
    ({"atten_mask": flags(2, 1, 1, 5)}, r"atten_mask must have shape .* got \[2, 1, 1, 5\]"),
    ({"atten_mask": flags(2, 3, 5)}, "atten_mask must have shape"),
    ({"atten_mask": flags(1, 4, 3, 5)}, "atten_mask must have shape"),
    (TND | {"atten_mask": flags(6, 6)}, "for the longest sequences"),
    ({"atten_mask": flags(3, 5), "sparse_mode": 2}, r"\[2048, 2048\].* in sparse_mode 2"),
    (
        {"atten_mask": SQUARE, "sparse_mode": 6, "prefix": [2, 2]},
        "in sparse_mode 6",
    ),
    ({"atten_mask": flags(3, 5), "pre_tockens": 1, "next_tockens": -2}, "must not be empty"),
    (PREFIXED | {"prefix": [1, 2]}, "a prefix must cover"),
    (PREFIXED | {"prefix": [2, 2], "atten_mask": flags(3, 5)}, "in sparse_mode 5"),
    (TND | {"atten_mask": SQUARE, "sparse_mode": 7, "pre_tockens": 3}, "3 for the 4 keys"),
    (TND | {"atten_mask": SQUARE, "sparse_mode": 8, "pse": ones(2, 4, 4, 4)}, "pse is not"),
    (TND | {"actual_seq_qlen": [0, 4], "pse": ones(2, 4, 4, 4)}, "empty sequence 0"),
    ({"key": ones(2, 2, 5, 8, dtype=torch.float16)}, "dtype of query, but got key"),
    ({"pse": ones(1, 4, 1, 5)}, "pse of one row"),
    ({"value": ones(2, 2, 5, 9)}, "8 for key and 9 for value"),
    (every(1, 4, 1, 769), "head size may be at most 768"),
    (every(1, 257, 1, 1) | {"head_num": 257}, "head_num must be at most 256"),
    ({"inner_precise": 3}, "inner_precise must be from 0 to 2"),
]
REFUSED_VALUES = [(TND | {"atten_mask": ~flags(4, 4)}, "row 0 excludes them all")]


@pytest.mark.parametrize(("changes", "message"), BAD_INPUT)
def test_bad_input_fails_even_in_lenient_mode(changes, message):
    use_chip("A2", lenient=True)
    with pytest.raises(RuntimeError, match=f"npu_fusion_attention: .*{message}"):
        fusion(**on_npu(PLAIN | changes))


@pytest.mark.parametrize(("changes", "message"), CARD_LIMITS + REFUSED_VALUES)
def test_the_cards_limits_are_refused_unless_lenient(changes, message):
    with pytest.raises(RuntimeError, match=f"npu_fusion_attention: .*{message}"):
        fusion(**on_npu(PLAIN | changes))
    use_chip("A2", lenient=True)
    assert fusion(**on_npu(PLAIN | changes))[0].isfinite().all()


@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize("mode", [2, 6])
def test_every_flag_of_the_square_mask_is_checked(mode, by_columns):
    rows = [SQUARE] + [torch.arange(2048).expand(1024, -1) >= 1024] * (mode == 6)
    mask = torch.cat(rows).npu()
    mask = mask.t().contiguous().t() if by_columns else mask
    arguments = on_npu(PLAIN) | {"atten_mask": mask, "sparse_mode": mode}
    arguments |= {"prefix": [2, 2]} if mode == 6 else {}
    last, rng = len(mask) - 1, random.Random(mode)
    places = [(1, 0), (1, 1), (1, 2), (2046, 2047), (last - 1, 1023), (last - 1, 1024)]
    places += [(rng.randint(0, last), rng.randrange(2048)) for _ in range(4)]

    def doubts():
        with findings() as found:
            fusion(**arguments)
        return [finding.detail for finding in found if finding.kind.value == "doubt"]

    for row, column in places:
        assert not doubts()
        mask[row, column].logical_not_()
        for _ in range(2):
            [doubt] = doubts()
            assert doubt.endswith(f" at [{row}, {column}]")
        mask[row, column].logical_not_()


@pytest.mark.skipif(torch.__version__ < "2.11", reason="2.10 tells of no write")
def test_an_unchanged_square_mask_is_read_once():
    arguments = on_npu(PLAIN | {"atten_mask": SQUARE, "sparse_mode": 3})
    fusion(**arguments)
    _, *scans_and_checksums = _C.prepack_stats()
    fusion(**arguments)
    assert list(_C.prepack_stats()[1:]) == scans_and_checksums


@pytest.mark.parametrize(("changes", "message"), BAD_INPUT + CARD_LIMITS)
def test_meta_tensors_meet_the_same_checks(changes, message):
    with pytest.raises(RuntimeError, match=f"npu_fusion_attention: .*{message}"):
        fusion(**on_meta(PLAIN | changes))


def test_the_private_twin_goes_by_the_public_name():
    arguments = on_npu(PLAIN | {"dropout_mask": ones(14, dtype=torch.uint8)})
    arguments["query"].requires_grad_()
    with pytest.raises(RuntimeError, match=r"^npu_fusion_attention: dropout_mask must have"):
        fusion(**arguments)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"softmax_max": None}, "softmax_max must be given"),
        ({"softmax_sum": ones(2, 4, 3, 1)}, r"softmax_sum must have shape \[2, 4, 3, 8\]"),
        ({"dy": ones(2, 4, 2, 8)}, "dy must have shape"),
        ({"keep_prob": 0.5}, "seed must be the one"),
        ({"keep_prob": 0.5, "seed": 1, "numels": 7}, "numels must be the 120"),
    ],
)
def test_the_gradient_checks_what_was_saved(changes, message):
    saved = dict.fromkeys(["dy", "attention_in", "softmax_max", "softmax_sum"], ones(2, 4, 3, 8))
    with pytest.raises(RuntimeError, match=message):
        torch_npu.npu_fusion_attention_grad(**on_npu(PLAIN | saved | changes))


def test_the_gradient_of_an_absent_pse_is_none():
    saved = dict.fromkeys(["dy", "attention_in", "softmax_max", "softmax_sum"], ones(2, 4, 3, 8))
    *_, grad_pse, grad_sink = torch_npu.npu_fusion_attention_grad(**on_npu(PLAIN | saved))
    assert grad_pse is None
    assert grad_sink.shape == (0,)
