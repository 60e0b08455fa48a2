"""Small models, which only lenient mode takes. In float32 no step rounds but the quantised ones."""

import pytest
import torch
import torch_npu
from ops.npu.quant_support import HIFLOAT8, hifloat8_round
from ops.npu.serving.common import call, interleave_rope, rms_norm, rope, tiled, untiled, with_rows
from support import use_chip

TOKENS, HIDDEN, RANK, HEADS, NOPE, LATENT, ROPE = 6, 96, 32, 3, 8, 64, 32
SLOTS = [9, -1, 0, 15, 4, 5]
E4M3 = torch.float8_e4m3fn
# For each weight_quant_mode that quantises: the largest code, and the rounding to codes.
CODES = {
    **dict.fromkeys([1, 2], (127, lambda x: x.round().clamp(-128, 127))),
    **dict.fromkeys([3, 4], (448, lambda x: x.clamp(-448, 448).to(E4M3).double())),
    5: (32768, hifloat8_round),
}


@pytest.fixture(autouse=True)
def lenient():
    use_chip("950", lenient=True)


def assert_near(actual, expected, tolerance=1e-4):
    actual = actual.cpu().double().reshape(expected.shape)
    assert (actual - expected).norm() <= tolerance * expected.norm()


def quantised(rows, mode):
    """The codes' values, and a scale for each row or for each 32 of its values."""
    top, rounded = CODES[mode]
    if mode != 3:
        scale = rows.abs().amax(-1, keepdim=True) / top
        return rounded(rows / scale), scale
    blocks = rows.unflatten(-1, (-1, 32))
    scale = 2 ** (blocks.abs().amax(-1).log2().floor() - 8)
    return rounded(blocks / scale[..., None]).flatten(-2), scale


def restored(codes, scale):
    return codes * scale.repeat_interleave(codes.size(-1) // scale.size(-1), -1)


def stored(codes, mode):
    if mode == 5:
        return torch_npu.npu_dtype_cast(codes.float().npu(), HIFLOAT8).cpu()
    return codes.to(E4M3 if mode > 2 else torch.int8)


def values_of(codes):
    if codes.dtype == torch.uint8:
        codes = torch_npu.npu_dtype_cast(codes.npu(), torch.float32, input_dtype=HIFLOAT8)
    return codes.cpu().double()


class Model:
    """The arguments up to rope_cos, their options, and the exact results."""

    def __init__(self, mode, query_factor=1.0, key_factor=1.0):
        self.mode, self.options = mode, {}
        x, exact_x = self.operand("x", "token_x", TOKENS, HIDDEN, mode > 1)
        down, exact_down = self.operand("w_dq", "weight_dq", RANK, HIDDEN, mode > 1)
        width = HEADS * (NOPE + ROPE)
        up, exact_up = self.operand("w_uq_qr", "weight_uq_qr", width, RANK, mode > 0)
        key, exact_key = self.operand("w_dkv_kr", "weight_dkv_kr", LATENT + ROPE, HIDDEN, mode > 1)
        absorbed, gammas = (
            torch.randn(HEADS, NOPE, LATENT),
            (torch.randn(RANK), torch.randn(LATENT)),
        )
        sin, cos = torch.randn(2, TOKENS, ROPE)
        self.arguments = [x, down.T, up.T, absorbed, key.T, *gammas, sin, cos]
        self.options |= {"rmsnorm_epsilon_cq": 3.0, "rmsnorm_epsilon_ckv": 5.0}

        self.norm = rms_norm(exact_x @ exact_down.T, gammas[0], 3.0) * query_factor
        if mode not in (0, 3):
            self.options["smooth_scales_cq"] = torch.rand(1, RANK) + 0.5
            self.norm *= self.options["smooth_scales_cq"]
        if mode:
            self.norm = restored(*quantised(self.norm, mode))
        nope, turning = (self.norm @ exact_up.T).view(TOKENS, HEADS, -1).split([NOPE, ROPE], -1)
        self.query = torch.einsum("thd,hdl->thl", nope, absorbed.double())
        self.query_rope = interleave_rope(turning, cos[:, None], sin[:, None])
        latent, turning = (exact_x @ exact_key.T).split([LATENT, ROPE], -1)
        self.latent = rms_norm(latent, gammas[1], 5.0)[:, None] * key_factor
        self.key_rope = interleave_rope(turning, cos, sin)[:, None]

    def operand(self, short_name, name, rows, depth, is_quantised):
        values = torch.randn(rows, depth)
        if not is_quantised:
            return values, values.double()
        codes, scale = quantised(values.double(), self.mode)
        given = scale.float().to(torch.float8_e8m0fnu) if self.mode == 3 else scale.float()
        by_column = name != "token_x" and self.mode != 3
        self.options[f"dequant_scale_{short_name}"] = given.T if by_column else given
        if self.mode == 5:
            self.options[f"{name}_dtype"] = HIFLOAT8
        return stored(codes, self.mode), restored(codes, scale)

    def in_batches(self):
        for i in (0, 7, 8):
            self.arguments[i] = self.arguments[i].unflatten(0, (2, 3))

    def third(self, caches, operator=torch_npu.npu_mla_prolog_v3, **options):
        options = {"cache_index": torch.tensor(SLOTS), "weight_quant_mode": self.mode} | options
        if caches[0].dtype == torch.uint8:
            options["kv_cache_dtype"] = HIFLOAT8
        results, copies = call(operator, *self.arguments, *caches, **self.options, **options)
        return results, copies[-2:]


def blank(width, dtype=torch.float32):
    return torch.zeros(4, 4, 1, width, dtype=dtype)


def assert_cached(cache, rows, slots=SLOTS, tolerance=1e-4):
    assert_near(values_of(cache), with_rows(blank(rows.size(-1)), slots, rows), tolerance)


@pytest.mark.parametrize("mode", range(6))
def test_each_mode_of_the_weights(mode):
    model = Model(mode, 1.5, 0.75)
    options = {"qc_qr_scale": 1.5, "kc_scale": 0.75, "query_norm_flag": True}
    results, caches = model.third([blank(LATENT), blank(ROPE)], **options)
    query, query_rope, query_scale, norm, norm_scale = results
    assert_near(query, model.query)
    assert_near(query_rope, model.query_rope)
    assert query_scale.shape == (0,)
    assert_near(restored(values_of(norm), values_of(norm_scale)) if mode else norm, model.norm)
    assert_cached(caches[0], model.latent)
    assert_cached(caches[1], model.key_rope)


@pytest.mark.parametrize("mode", range(2, 6))
def test_a_quantised_query_and_cache(mode):
    model = Model(mode)
    caches = stored(blank(LATENT), mode), blank(ROPE)
    options = {"kv_cache_quant_mode": 1, "query_quant_mode": 1}
    results, caches = model.third(caches, quant_scale_ckv=torch.tensor([20.0]), **options)
    codes, scale = quantised(model.query, 4 if mode == 3 else mode)
    assert_near(values_of(results[0]), codes)
    assert_near(results[1], model.query_rope * 20 / scale)
    assert_near(results[2], scale)
    assert_cached(caches[0], CODES[mode][1](model.latent * 20))
    assert_cached(caches[1], model.key_rope)


@pytest.mark.parametrize("mode", [1, 4])
def test_a_cache_of_quantised_tiles(mode):
    model = Model(mode)
    widths = [LATENT, 4 * ROPE, 4 * 2]
    caches = stored(blank(sum(widths)), mode), torch.empty(0)
    options = {"kv_cache_quant_mode": 3, "ckvkr_repo_mode": 1, "quant_scale_repo_mode": 1}
    options |= {"tile_size": 32, "k_nope_clip_alpha": torch.ones(1)}
    codes, key_rope, scales = model.third(caches, **options)[1][0].cpu().split(widths, -1)
    expected = quantised(model.latent.unflatten(-1, (2, 32)), mode)
    assert_cached(codes, expected[0].flatten(-2))
    assert_cached(key_rope.view(torch.float32), model.key_rope)
    assert_cached(scales.view(torch.float32), expected[1].flatten(-2))
    with pytest.raises(NotImplementedError, match="k_nope_clip_alpha other than 1"):
        model.third(caches, **options | {"k_nope_clip_alpha": torch.tensor([0.5])})


@pytest.mark.parametrize(
    ("layout", "index", "ends", "slots"),
    [
        ("PA_NZ", SLOTS, None, SLOTS),
        ("PA_BLK_NZ", [[3], [1]], None, [12, 13, 14, 4, 5, 6]),
        ("PA_BLK_BSND", [2, 0, 3], [5, 5, 6], [8, 9, 10, 11, 0, 12]),
    ],
)
def test_paged_layouts(layout, index, ends, slots):
    model = Model(0)
    if not ends:
        model.in_batches()
    options = {"cache_mode": layout, "cache_index": torch.tensor(index)}
    options["actual_seq_len"] = ends and torch.tensor(ends).int()
    _, caches = model.third([blank(LATENT), blank(ROPE)], **options)
    for cache, rows in zip(caches, (model.latent, model.key_rope), strict=True):
        assert_cached(untiled(cache) if "NZ" in layout else cache, rows, slots)


@pytest.mark.parametrize("layout", ["BSND", "TND"])
def test_the_functional_form_without_pages(layout):
    model = Model(0)
    if layout == "BSND":
        model.in_batches()
    tokens = model.arguments[0].shape[:-1]
    caches = [torch.zeros(*tokens, 1, width) for width in (LATENT, ROPE)]
    functional = torch_npu.npu_mla_prolog_v3_functional
    results, kept = model.third(caches, functional, cache_mode=layout, cache_index=None)
    assert results[0].shape == (*tokens, HEADS, LATENT)
    assert_near(results[5], model.latent)
    assert_near(results[6], model.key_rope)
    assert not any(cache.any() for cache in kept)


@pytest.mark.parametrize("operator", ["npu_mla_prolog", "npu_mla_prolog_v2"])
def test_earlier_versions_with_a_scale_for_each_channel(operator):
    use_chip("A2", lenient=True)
    model = Model(1)
    scales = torch.rand(1, LATENT) * 40, torch.rand(1, ROPE) * 4
    rest = torch.tensor(SLOTS), blank(LATENT, torch.int8), blank(ROPE, torch.int8)
    options = model.options | {"quant_scale_ckv": scales[0], "quant_scale_ckr": scales[1]}
    results, copies = call(getattr(torch_npu, operator), *model.arguments, *rest, **options)
    assert_near(results[0], model.query)
    assert_near(results[1], model.query_rope)
    for i, rows in enumerate([model.latent, model.key_rope]):
        assert results[2 + i] is copies[10 + i]
        assert_cached(results[2 + i], CODES[1][1](rows * scales[i]))


def test_a_model_that_the_card_takes():
    use_chip("A2")

    def weight(*sizes):
        return (torch.randn(sizes) / sizes[-2] ** 0.5).bfloat16()

    x, (sin, cos) = torch.randn(6, 1024).bfloat16(), torch.randn(2, 6, 64).bfloat16()
    down, up, key = weight(1024, 1536), weight(1536, 2 * 192), weight(1024, 576)
    absorbed, gammas = weight(2, 128, 512), [torch.ones(n).bfloat16() for n in (1536, 512)]
    nz = [torch_npu.npu_format_cast(each.npu(), 29) for each in (down, up, key)]
    caches = [torch.zeros(1, 16, 1, n).bfloat16() for n in (512, 64)]
    arguments = x, nz[0], nz[1], absorbed, nz[2], *gammas, sin, cos, *caches
    results, copies = call(torch_npu.npu_mla_prolog_v3, *arguments, cache_index=torch.arange(6))
    heads = (rms_norm(x.double() @ down.double(), gammas[0], 1e-5) @ up.double()).view(6, 2, 192)
    assert_near(results[0], torch.einsum("thd,hdl->thl", heads[..., :128], absorbed.double()), 5e-3)
    latent = rms_norm(x.double() @ key.double()[:, :512], gammas[1], 1e-5)
    assert_near(copies[9][0, :6], latent, 3e-3)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("layout", ["krope_ctkv", "nzcache"])
def test_mla_preprocess(layout, static):
    use_chip("A2", lenient=True)
    options = {"cache_mode": layout}
    options["quant_mode"] = "per_tensor_quant_asymm" if static else "per_token_quant_symm"

    def stage(number, x, columns):
        gamma, beta = torch.randn(2, x.size(1))
        weight, descale = torch.randint(-9, 9, (columns, x.size(1))), torch.rand(columns) / 99
        norm = rms_norm(x, gamma, 1e-5) + beta
        if static:
            bias = torch.randint(99, (columns,)).int()
            options[f"quant_scale{number}"] = torch.tensor([0.03125])
            options[f"quant_offset{number}"] = torch.tensor([5], dtype=torch.int8)
            options[f"bias{number}"] = bias
            sums = CODES[2][1](norm * 32 + 5) @ weight.double().T + bias
        else:
            sums = restored(*quantised(norm, 2)) @ weight.double().T
        given = tiled(weight.char()[None, :, None]) if static else weight.char()
        return [gamma, beta, given, descale], sums * descale

    x, gamma = torch.randn(TOKENS, HIDDEN), torch.randn(LATENT)
    (cos, sin), absorbed = torch.randn(2, TOKENS, ROPE), torch.randn(HEADS, NOPE, LATENT)
    down, low = stage(0, x, LATENT + ROPE + RANK)
    latent, turning, compressed = low.split([LATENT, ROPE, RANK], 1)
    up, heads = stage(1, compressed, HEADS * (NOPE + ROPE))
    nope, query_rope = heads.view(TOKENS, HEADS, -1).split([NOPE, ROPE], -1)
    old = [torch.randn(4, 4, 1, width) for width in (LATENT, ROPE)]
    arranged = (lambda cache: tiled(cache, 8)) if layout == "nzcache" else torch.clone
    expected = [
        torch.einsum("thd,hdl->thl", nope, absorbed.double()),
        arranged(with_rows(old[0], SLOTS, rms_norm(latent, gamma, 1e-5)[:, None])),
        rope(query_rope, cos[:, None], sin[:, None]),
        arranged(with_rows(old[1], SLOTS, rope(turning, cos, sin)[:, None])),
    ]

    wuk = tiled(absorbed[:, :, None]) if static else absorbed
    arguments = x, *down, *up, gamma, cos, sin, wuk, *map(arranged, old), torch.tensor(SLOTS).int()
    results, copies = call(torch_npu.atb.npu_mla_preprocess, *arguments, **options)
    outputs = torch.empty_like(results[0]), copies[13], torch.empty_like(results[2]), copies[14]
    names = "q_out0", "kv_cache_out0", "q_out1", "kv_cache_out1"
    options |= dict(zip(names, outputs, strict=True))
    call(torch_npu.atb.npu_mla_preprocess, *copies, **options)
    for result, output, exact in zip(results, outputs, expected, strict=True):
        assert_near(result, exact)
        assert torch.equal(output, result)
