"""torch_npu.contrib's general layers and its attention, against stock PyTorch."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from support import races, run_python, use_chip
from torch import nn
from torch.testing import assert_close
from torch_npu import contrib
from torch_npu.contrib.module import NpuPreGenDropout
from torch_npu.contrib.module.multihead_attention import _MHAConfig

from foothill.contrib import attention

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(autouse=True)
def fresh_classes(monkeypatch):
    for kind in contrib.NpuCachedDropout, contrib.NpuDropPath, NpuPreGenDropout:
        monkeypatch.setattr(kind, "task_dict", {})


def test_it_is_imported_on_demand():
    run_python(
        "import sys, torch_npu\n"
        "assert 'foothill.contrib' not in sys.modules\n"
        "assert torch_npu.contrib.module.focus.Focus is torch_npu.contrib.Focus",
        env={"FOOTHILL_CHIP": "A2"},
    )


def test_classes_pickle_under_the_real_packages_names():
    for kind in vars(contrib.module).values():
        if isinstance(kind, type):
            assert b"torch_npu.contrib.module." in pickle.dumps(kind)


@pytest.mark.parametrize(
    ("name", "meaning"), [("Mish", F.mish), ("SiLU", F.silu), ("Swish", F.silu)]
)
def test_activations(name, meaning):
    with pytest.warns(FutureWarning, match="deprecated"):
        layer = getattr(contrib, name)()
    x = torch.randn(3, 5)
    assert_close(layer(x.npu()).cpu(), meaning(x))


@pytest.mark.parametrize("value", [0.0, 1, 2.5])
def test_condition_index_put(value):
    x = torch.arange(4)
    expected = x.float() if value == 2.5 else x
    actual = contrib.npu_fast_condition_index_put(x.npu(), x.npu() > 1, value)
    assert_close(actual.cpu(), expected.masked_fill(x > 1, value))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_label_smoothing(dtype):
    x, target = torch.randn(4, 5).to(dtype), torch.tensor([0, 4, 2, 2])
    ours, theirs = x.npu().requires_grad_(), x.float().requires_grad_()
    actual = contrib.LabelSmoothingCrossEntropy(5, 0.2)(ours, target.npu())
    expected = F.cross_entropy(theirs, target, label_smoothing=0.25)
    assert actual.dtype == torch.float32
    assert_close(actual.cpu().to(dtype), expected.to(dtype))
    assert_close(
        torch.autograd.grad(actual, ours)[0].cpu(),
        torch.autograd.grad(expected, theirs)[0].to(dtype),
    )


def test_bidirectional_lstm():
    ours, theirs, x = contrib.BiLSTM(3, 4), nn.LSTM(3, 4, bidirectional=True), torch.randn(5, 2, 3)
    ours.load_state_dict(
        {
            f"{'b' if 'reverse' in name else 'f'}w_rnn.{name.removesuffix('_reverse')}": value
            for name, value in theirs.state_dict().items()
        }
    )
    assert_close(ours.npu()(x.npu()).cpu(), theirs(x)[0])


@pytest.mark.parametrize(
    ("name", "rank"),
    [("BatchNorm1d", 3), ("BatchNorm2d", 4), ("BatchNorm3d", 5), ("SyncBatchNorm", 4)],
)
def test_batch_norms_count_in_int32(name, rank):
    ours, theirs = (
        getattr(contrib, f"Fast{name}")(3, momentum=None).npu(),
        getattr(nn, name)(3, momentum=None),
    )
    for x in torch.randn(2, *[3] * rank):
        assert_close(ours(x.npu()).cpu(), theirs(x))
    expected = theirs.state_dict() | {"num_batches_tracked": torch.tensor(2, dtype=torch.int32)}
    assert_close(dict(ours.cpu().state_dict()), dict(expected))


def test_prefetcher_gives_every_batch_without_a_race():
    batches = [(torch.randn(64).pin_memory(), torch.tensor([i])) for i in range(4)]
    with races() as found:
        loader = contrib.Prefetcher(batches)
        seen = [[2 * each for each in loader.next()] for _ in batches]
    assert loader.next() == (None, None) and not found
    assert_close(seen, [[2 * each.npu() for each in batch] for batch in batches])


def assert_dropout(actual, p):
    assert set(actual.flatten().tolist()) == {0, 1 / (1 - p)}
    assert (actual == 0).float().mean().item() == pytest.approx(p, abs=0.06)


def test_byte_mask_dropout():
    layer, x = contrib.module.DropoutWithByteMask(0.75), torch.ones(2000).npu()
    assert_dropout(layer(x), 0.75)
    assert torch.equal(layer.eval()(x), x)
    with pytest.raises(ValueError, match="inplace"):
        contrib.function.dropout_with_byte_mask(x, inplace=True)


@pytest.mark.parametrize("kind", [contrib.NpuFairseqDropout, contrib.NpuDropPath])
def test_masks_drawn_ahead_begin_with_the_second_step(kind):
    model, x = nn.Sequential(kind(0.5), kind(0.5)), torch.ones(2000, 2).npu().requires_grad_()
    is_path = kind is contrib.NpuDropPath
    (kind.enable_droppath_ensemble if is_path else kind.enable_dropout_ensemble)(model)
    first, second, third = (model(x) for _ in range(3))
    assert torch.equal(first, x) and not torch.equal(second, third)
    assert_dropout(second, 0.75)
    assert torch.equal(second[:, 0], second[:, 1]) == is_path
    assert torch.equal(torch.autograd.grad(second.sum(), x)[0], second)


def test_pregenerated_dropout_must_be_enabled():
    layer, x = NpuPreGenDropout(0.75), torch.ones(2000).npu()
    with pytest.raises(RuntimeError, match="enable_dropout_ensemble"):
        layer(x)
    layer.enable_dropout_ensemble(layer)
    assert_dropout(layer(x), 0.75)


def assert_same_with_gradients(actual, expected, ours, theirs, tolerance):
    grad = torch.randn(expected.shape).to(actual.dtype)
    found = actual, *torch.autograd.grad(actual, ours, grad.npu())
    wanted = expected, *torch.autograd.grad(expected, theirs, grad.double())
    for one, other in zip(found, wanted, strict=True):
        assert_close(
            one.cpu().double(), other, rtol=0, atol=tolerance * max(other.abs().max().item(), 1)
        )


def test_matmul_transpose():
    theirs = [torch.randn(shape).double().requires_grad_() for shape in [(2, 3, 4, 5), (3, 6, 5)]]
    ours = [each.detach().float().npu().requires_grad_() for each in theirs]
    expected = torch.einsum("bhik,hjk->bhij", *theirs)
    assert_same_with_gradients(contrib.matmul_transpose(*ours), expected, ours, theirs, 1e-5)


@pytest.mark.parametrize("length", [7, 128])
def test_add_softmax_dropout(length):
    mask, scores = torch.randn(2, 2, 16, length, length)
    layer = nn.Dropout(0.5)
    for training in False, True:
        fused = contrib.fuse_add_softmax_dropout(
            training, layer.train(training), mask.npu(), scores.npu(), 16
        ).cpu()
        assert bool(fused.all()) != training
        assert_close(fused, (mask + scores / 4).softmax(-1) * (fused != 0) * (1 + training))


@pytest.mark.parametrize("with_norm", [False, True])
def test_bert_attention(with_norm, monkeypatch):
    monkeypatch.setattr(attention, "_has_passed", False)
    use_chip("910A")  # It has private formats by default.
    values = (
        torch.randn(32, 768),
        *torch.randn(3, 768, 768) / 30,
        *torch.randn(3 + 2 * with_norm, 768),
    )
    ours = [
        torch_npu.npu_format_cast(v.half().npu(), 29 if v.ndim > 1 else 2).requires_grad_()
        for v in values
    ]
    x, *rest = theirs = [each.half().double().requires_grad_() for each in values]
    mask = torch.randn(2, 1, 16, 16).half()
    arguments = ours[0], torch_npu.npu_format_cast(mask.npu(), 29), *ours[1:], 0.125, 1.0
    if with_norm:
        x = F.layer_norm(x, [768], *rest[6:])
        actual = sum(contrib.npu_fused_attention_with_layernorm(*arguments))
    else:
        actual = contrib.npu_fused_attention(*arguments)
    heads = [(x @ rest[i] + rest[3 + i]).view(2, 16, 12, 64).transpose(1, 2) for i in range(3)]
    expected = (
        F.scaled_dot_product_attention(*heads, mask.double()).transpose(1, 2).reshape(32, 768)
    )
    assert_same_with_gradients(actual, expected + x * with_norm, ours, theirs, 1e-2)


def test_multihead_attention_loads_and_matches_pytorchs(monkeypatch):
    monkeypatch.setattr(_MHAConfig, "use_fussion_mha", False)
    _MHAConfig.set_fussion()
    theirs, ours = (
        nn.MultiheadAttention(256, 16, batch_first=True),
        contrib.MultiheadAttention(256, 16),
    )
    nn.init.normal_(theirs.in_proj_bias)
    state = copy.deepcopy(theirs.half().double().state_dict())
    ours.upgrade_state_dict_named(state, "")
    ours.load_state_dict(state)
    ours.npu()

    x, mask = (
        torch.randn(2, 16, 256).half().double().requires_grad_(),
        torch.randn(2, 16, 16, 16).half(),
    )
    rows = x.detach().half().view(32, 256).npu().requires_grad_()
    actual, _ = ours(rows, rows, rows, 2, 16, 16, mask.view(-1, 256).npu())
    expected, _ = theirs(x, x, x, attn_mask=mask.double().flatten(0, 1))
    leaves = list(ours.out_proj.parameters()), list(theirs.out_proj.parameters())
    assert_same_with_gradients(actual, expected.flatten(0, 1), *leaves, 5e-3)


def codes(*sizes):
    return torch.randint(-8, 8, sizes, dtype=torch.int8)


def filled(layer, **values):
    assert set(layer.state_dict()) == set(values)
    for name, value in values.items():
        getattr(layer, name).data = value
    return layer.npu()


@pytest.mark.parametrize("per_token", [False, True])
@pytest.mark.parametrize("kind", [contrib.LinearQuant, contrib.LinearA8W8Quant])
def test_quantised_linear(kind, per_token):
    x, weight, bias, scale = codes(3, 32), codes(8, 32), codes(8).int(), 2.0 ** -torch.arange(8)
    extra = {"pertoken_scale": torch.tensor([1.0, 2, 4])} if per_token else {}
    layer = kind(32, 8, pertoken_scale=per_token, output_dtype=torch.float16)
    layer = filled(layer, weight=weight, scale=scale, bias=bias, **extra)
    expected = (
        (x.int() @ weight.int().T + bias)
        * scale
        * extra.get("pertoken_scale", torch.ones(3))[:, None]
    )
    assert_close(layer(x.npu()).cpu(), expected.half())
    with pytest.raises(ValueError, match="both int8 or both int32"):
        layer(x.npu().half())


@pytest.mark.parametrize("group", [0, 32])
def test_weight_only_linear(group):
    x, weight = codes(3, 64).half(), codes(8, 64)
    scale, offset = (codes(*(8, 2) if group else (8,)).half() / 4 for _ in range(2))
    layer = contrib.LinearWeightQuant(
        64, 8, bias=False, antiquant_offset=True, antiquant_group_size=group
    )
    layer = filled(layer, weight=weight, antiquant_scale=scale, antiquant_offset=offset)
    real = (weight.view(8, -1, 32) + offset.view(8, -1, 1).double()) * scale.view(8, -1, 1)
    assert_close(layer(x.npu()).cpu(), (x.double() @ real.view(8, 64).T).half())
