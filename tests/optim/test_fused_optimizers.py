"""The fused optimisers, against PyTorch's or against their papers' formulas in float64."""

import copy
import io
import math

import pytest
import torch
import torch_npu
from ranks import on_ranks
from torch import nn
from torch_npu import optim

SHAPES = [(4, 3), (3,), (2, 3, 2)]


def problem(steps=5):
    weights = [torch.randn(shape) for shape in SHAPES]
    return weights, [[torch.randn(shape) for shape in SHAPES] for _ in range(steps)]


def build(kind, weights, device, **options):
    leaves = [nn.Parameter(each.to(device, copy=True)) for each in weights]
    return kind([{"params": leaves[:2]}, {"params": leaves[2:], "lr": 0.02}], lr=0.1, **options)


def train(optimizer, gradients):
    leaves = [each for group in optimizer.param_groups for each in group["params"]]
    for step in gradients:
        optimizer.zero_grad()
        sum((p * g.to(p.device)).sum() for p, g in zip(leaves, step, strict=True)).backward()
        optimizer.step()
    return [each.detach().cpu() for each in leaves]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"weight_decay": 0.1, "eps": 0.1}),
        ("Adam", {"amsgrad": True, "betas": (0.5, 0.3)}),
        ("AdamW", {}),
        ("AdamW", {"weight_decay": 0.3, "amsgrad": True, "betas": (0.5, 0.3)}),
        ("Adadelta", {"rho": 0.5, "weight_decay": 0.1, "eps": 0.1}),
        ("RMSprop", {}),
        ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1, "alpha": 0.7}),
    ],
)
def test_it_matches_pytorchs(name, options, so_far):
    weights, gradients = problem()
    fused = build(getattr(optim, f"NpuFused{name}"), weights, "npu", **options)
    stock = build(getattr(torch.optim, name), weights, "cpu", **options)
    torch.testing.assert_close(train(fused, gradients), train(stock, gradients))
    assert not [it for it in so_far().findings if it.kind.value in ("defect", "race", "fallback")]


def moments(s, g):
    s["m"] = 0.9 * s.get("m", 0) + 0.1 * g
    s["v"] = 0.999 * s.get("v", 0) + 0.001 * g * g
    return s["m"], s["v"]


def lamb(p, g, s, t, lr, everything, weight_decay=0, adam=False, use_global_grad_norm=False):
    if use_global_grad_norm:
        g = g / max(1, torch.cat([each.flatten() for each in everything]).norm())
    m, v = moments(s, g)
    step = m / (v.sqrt() + 1e-6) + weight_decay * p
    return p - lr * step * (1 if adam else min(p.norm(), 10) / step.norm())


def adam_p(p, g, s, t, lr, everything, weight_decay=0, delta=0.1, wd_ratio=0.1, nesterov=False):
    m, v = moments(s, g)
    step = (0.9 * m + 0.1 * g if nesterov else m) / ((v / (1 - 0.999**t)).sqrt() + 1e-8)
    for dims in [tuple(range(1, p.dim())), tuple(range(p.dim()))] * (p.dim() > 1):

        def dot(a, b, dims=dims):
            return (a * b).sum(dims, keepdim=True)

        cosines = dot(p, g).abs() / (dot(p, p) * dot(g, g)).sqrt()
        if cosines.max() < delta / math.sqrt(p.numel() / cosines.numel()):
            step, weight_decay = step - p * dot(p, step) / dot(p, p), weight_decay * wd_ratio
            break
    return p * (1 - lr * weight_decay) - lr / (1 - 0.9**t) * step


def bert(p, g, s, t, lr, everything, warmup=-1, t_total=-1, schedule="linear", max_grad_norm=1):
    peers = everything[2:] if lr == 0.02 else everything[:2]
    if max_grad_norm > 0:
        g = g * min(1, max_grad_norm / torch.cat([each.flatten() for each in peers]).norm())
    m, v = moments(s, g)
    x = (t - 1) / t_total
    if t_total > 0:
        shares = {"linear": (x - 1) / (warmup - 1), "constant": 1, "poly": (1 - x) ** 0.5}
        share = shares.get(schedule.removeprefix("warmup_"), math.cos(math.pi * x / 2) ** 2)
        lr *= x / warmup if x < warmup else share
    return p - lr * (m / (v.sqrt() + 1e-6) + 0.01 * p)


def rmsprop_tf(p, g, s, t, lr, everything, **o):
    decay = o.get("weight_decay", 0)
    p, g = (p - decay * p, g) if o.get("decoupled_decay") else (p, g + decay * p)
    s["square"] = 0.9 * s.get("square", 1) + 0.1 * g * g
    s["mean"] = 0.9 * s.get("mean", 0) + 0.1 * g
    step = g / (s["square"] - o.get("centered", 0) * s["mean"] ** 2 + o.get("eps", 1e-10)).sqrt()
    s["velocity"] = o.get("momentum", 0) * s.get("velocity", 0) + step
    return p - lr * s["velocity"]


FORMULAS = [
    ("Lamb", lamb, {"weight_decay": 0.1}),
    ("Lamb", lamb, {"adam": True, "use_global_grad_norm": True}),
    ("AdamP", adam_p, {"weight_decay": 0.2}),
    ("AdamP", adam_p, {"weight_decay": 0.2, "delta": 1.1, "wd_ratio": 0.4, "nesterov": True}),
    ("BertAdam", bert, {"max_grad_norm": -1}),
    *(
        ("BertAdam", bert, {"warmup": 0.3, "t_total": 6, "schedule": f"warmup_{schedule}"})
        for schedule in ("linear", "constant", "poly", "cosine")
    ),
    ("RMSpropTF", rmsprop_tf, {"weight_decay": 0.1, "eps": 0.1}),
    ("RMSpropTF", rmsprop_tf, {"momentum": 0.8, "centered": True}),
    ("RMSpropTF", rmsprop_tf, {"momentum": 0.8, "lr_in_momentum": False}),
    ("RMSpropTF", rmsprop_tf, {"weight_decay": 0.1, "decoupled_decay": True}),
]


@pytest.mark.parametrize(("name", "formula", "options"), FORMULAS)
def test_it_matches_its_formula(name, formula, options):
    weights, gradients = problem()
    weights[0] *= 5  # Beyond the norm that Lamb trusts.
    expected, states = [each.double() for each in weights], [{}, {}, {}]
    for t, step in enumerate(gradients, 1):
        step = [each.double() for each in step]
        for i, lr in enumerate([0.1, 0.1, 0.02]):
            expected[i] = formula(expected[i], step[i], states[i], t, lr, step, **options)
    found = train(build(getattr(optim, f"NpuFused{name}"), weights, "npu", **options), gradients)
    torch.testing.assert_close(found, [each.float() for each in expected])


@pytest.mark.parametrize(("inside", "expected"), [(True, -1 - (0.5 + 0.1)), (False, -1 - 0.15)])
def test_a_new_rate_spares_the_momentum_that_holds_the_old_one(inside, expected):
    p = torch.zeros(1, device="npu")
    p.grad = torch.ones_like(p)  # Its running square stays 1, so each step is the rate.
    optimizer = optim.NpuFusedRMSpropTF([p], 1, momentum=0.5, lr_in_momentum=inside)
    optimizer.step()
    optimizer.param_groups[0]["lr"] = 0.1
    optimizer.step()
    assert p.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {"momentum": 0.9}), ("AdamW", {}), ("Adadelta", {}), ("RMSprop", {"momentum": 0.5})]
    + [(name, options) for name, _, options in FORMULAS[1::2]],
)
def test_a_resumed_or_copied_run_goes_on_as_it_would_have(name, options):
    kind, (weights, gradients) = getattr(optim, f"NpuFused{name}"), problem()
    first = build(kind, weights, "npu", **options)
    resumed = build(kind, train(first, gradients[:2]), "npu", **options)
    torch.save(first.state_dict(), file := io.BytesIO())
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), map_location="cpu"))
    copied = copy.deepcopy(first)
    expected = train(first, gradients[2:])
    for other in resumed, copied:
        torch.testing.assert_close(train(other, gradients[2:]), expected, rtol=0, atol=0)


def mixed():
    leaves = [nn.Parameter(torch.ones(n, dtype=d).npu()) for n, d in [(2, torch.half), (3, None)]]
    return leaves, optim.NpuFusedSGD(leaves, 1)


def test_the_combined_tensors_are_the_parameters_and_gradients():
    (half, single), optimizer = mixed()
    assert optimizer.get_combined_params() == [None, None]
    (half.sum() + 2 * single.sum()).backward()
    optimizer.zero_grad()
    optimizer.get_combined_grads()[1].fill_(3)
    optimizer.get_combined_params()[0].mul_(5)
    optimizer.step()
    assert (half.tolist(), single.tolist()) == ([-2, -2], [5, 5, 5])
    with pytest.raises(ValueError, match="set_to_none is not supported"):
        optimizer.zero_grad(set_to_none=True)


def test_a_subclass_may_work_on_the_combined_tensors():
    class Signs(optim.NpuFusedOptimizerBase):
        def _group_step(self, index):
            p, g = self.combined_params_indexed_by_group, self.combined_grads_indexed_by_group
            p[index][0].sub_(g[index][0].sign(), alpha=self.param_groups[index]["lr"])

    weights, gradients = problem(1)
    found = train(build(lambda groups, lr: Signs(groups, {"lr": lr}), weights, "npu"), gradients)
    steps = zip(weights, gradients[0], [0.1, 0.1, 0.02], strict=True)
    torch.testing.assert_close(found, [p - lr * g.sign() for p, g, lr in steps])


@pytest.mark.parametrize("order", [1, 2, math.inf])
@pytest.mark.parametrize("limit", [0.5, 100])
def test_clipping_matches_pytorchs(order, limit):
    weights, [gradients] = problem(1)
    leaves = [each.npu() for each in weights]
    for p, leaf, g in zip(weights, leaves, gradients, strict=True):
        p.grad, leaf.grad = g, g.npu()
    norm = optim.NpuFusedAdam(leaves).clip_grad_norm_fused_(limit, order)
    torch.testing.assert_close(norm.cpu(), nn.utils.clip_grad_norm_(weights, limit, order))
    torch.testing.assert_close([each.grad.cpu() for each in leaves], gradients)


def test_the_scaler_unscales_float16_and_skips_an_overflow():
    (half, single), optimizer = mixed()
    scaler = torch.npu.amp.GradScaler(init_scale=2.0**16)
    for expected in 1, 0:  # The first scale is beyond float16.
        optimizer.zero_grad()
        scaler.scale(half.float().sum() + single.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert half.tolist() + single.tolist() == [expected] * 5


def test_gradients_that_the_real_optimizer_would_lose_are_used_and_reported(so_far):
    (half, single), optimizer = mixed()
    optimizer.step(lambda: single.sum().backward())
    single.grad = None
    optimizer.step(lambda: (half.sum() + 2 * single.sum()).backward())
    assert (half.tolist(), single.tolist()) == ([0, 0], [-2, -2, -2])
    assert [it.operator for it in so_far().findings if it.kind.value == "defect"] == [
        "optim.NpuFusedSGD"
    ]


def test_a_weight_in_a_private_format_keeps_it():
    values = torch.randn(5, 18).half()
    p = nn.Parameter(torch_npu.npu_format_cast(values.npu(), 29))
    p.grad = torch.ones(5, 18).half().npu()
    optimizer = optim.NpuFusedSGD([p], 0.5)
    optimizer.step()
    assert torch_npu.get_npu_format(p) == torch_npu.get_npu_format(p.grad) == 29
    assert len(optimizer.get_combined_params()[1]) == 16 * 32
    assert torch.equal(p.cpu(), values - 0.5)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("SGD", {"lr": -1}, "Invalid learning rate: -1"),
        ("SGD", {"lr": 1, "nesterov": True}, "Nesterov momentum requires"),
        ("Adam", {"betas": (0.9, 1)}, "Invalid beta parameter at index 1: 1"),
        ("Lamb", {"eps": -1}, "Invalid epsilon value: -1"),
        ("Adadelta", {"rho": 2}, "Invalid rho value: 2"),
        ("RMSpropTF", {"momentum": -1}, "Invalid momentum value: -1"),
        ("BertAdam", {"lr": 1, "schedule": "steps"}, "Invalid schedule parameter: steps"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(optim, f"NpuFused{name}")([torch.ones(1).npu()], **options)


def test_other_dtypes_are_refused():
    p = torch.ones(1).bfloat16().npu()
    p.grad = p.clone()
    with pytest.raises(TypeError, match=r"float32 or float16, but got torch\.bfloat16"):
        optim.NpuFusedAdam([p]).step()


@on_ranks(2)
def test_muon_on_sharded_weights(rank, size):
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    torch.manual_seed(0)
    whole, gradient = torch.randn(2, 4, 6)
    mesh = init_device_mesh("npu", (size,))
    shards = [distribute_tensor(whole.npu(), mesh, [Shard(dim)]) for dim in (0, 1)]
    for each in shards:
        each.grad = distribute_tensor(gradient.npu(), mesh, each.placements)
    optim._DistributedMuon(shards, lr=0.1, process_group=mesh.get_group()).step()
    whole.grad = gradient
    torch.optim.Muon([whole], lr=0.1).step()
    for each in shards:  # The orthogonalisation is in bfloat16.
        torch.testing.assert_close(each.full_tensor().cpu(), whole, rtol=0, atol=5e-3)
