"""Each kind of parallel training against the same steps in one process, on the CPU."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from ranks import on_ranks, run_ranks
from support import use_chip
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import (
    CPUOffload,
    FullyShardedDataParallel,
    MixedPrecision,
    MixedPrecisionPolicy,
    fully_shard,
)
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

TENSOR_PARALLEL = {"0": ColwiseParallel(), "2": RowwiseParallel()}


def mlp(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(10, 16), nn.Tanh(), nn.Linear(16, 7))


def convnet():
    torch.manual_seed(0)
    layers = [nn.Unflatten(1, (2, 5)), nn.Conv1d(2, 4, 3, bias=False), nn.BatchNorm1d(4), nn.Tanh()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 7))


def train(model, steps=range(3), part=0, parts=1, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    device = next(model.parameters()).device
    for step in steps:
        batch = torch.randn(16, 17, generator=torch.Generator().manual_seed(step))
        x, target = batch.chunk(parts)[part].to(device).split([10, 7], 1)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x).float(), target).backward()
        optimizer.step()
    return model


def state_of(model):
    return {
        name: (value.full_tensor() if isinstance(value, DTensor) else value).cpu()
        for name, value in model.state_dict().items()
    }


def sharded(model, mesh=None, **options):
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh, **options)
    return model


@pytest.fixture(scope="module", autouse=True)
def imports_shared_by_the_ranks():
    train(mlp(), range(1))


@on_ranks(2, 4)
def test_ddp_with_sync_batch_norm(rank, size):
    expected = state_of(train(convnet()))
    for options in ({}, {"gradient_as_bucket_view": True, "find_unused_parameters": True}):
        model = nn.SyncBatchNorm.convert_sync_batchnorm(convnet()).npu()
        ddp = DistributedDataParallel(model, [torch.npu.current_device()], **options)
        train(ddp, part=rank, parts=size)
        torch.testing.assert_close(state_of(model), expected)


@on_ranks(2)
def test_ddp_communication_hooks(rank, size):
    def trained(state, hook):
        ddp = DistributedDataParallel(mlp().npu(), bucket_cap_mb=1e-4)
        ddp.register_comm_hook(state, hook)
        return state_of(train(ddp, range(4), rank, size).module)

    expected = state_of(train(mlp(), range(4)))
    halved = trained(None, default_hooks.fp16_compress_hook)
    torch.testing.assert_close(halved, expected, rtol=0, atol=1e-4)

    # Its callbacks start further collectives. At full rank the compression loses nothing.
    state = powerSGD_hook.PowerSGDState(None, 16, 2, min_compression_rate=0)
    compressed = trained(state, powerSGD_hook.powerSGD_hook)
    torch.testing.assert_close(compressed, expected, rtol=0, atol=1e-4)


@on_ranks(2, 4)
def test_fsdp2(rank, size):
    expected = state_of(train(mlp()))
    torch.testing.assert_close(state_of(train(sharded(mlp()), part=rank, parts=size)), expected)

    model = sharded(mlp(), mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    rounded = state_of(train(model, part=rank, parts=size))
    torch.testing.assert_close(rounded, expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize("chip, offload", [("A2", False), ("910A", False), ("910A", True)])
def test_fsdp_scales_its_float16_loss(chip, offload):
    """Without scaling these gradients round to zero. At step 1 they overflow, on one rank."""
    tiny = 2.0**-24

    def loss_of(model, step, part=0, parts=1, device="cpu"):
        batch = torch.randn(16, 17, generator=torch.Generator().manual_seed(step))
        x, target = batch.chunk(parts)[part].to(device).split([10, 7], 1)
        return nn.functional.mse_loss(model(x).float(), target) * tiny

    def body(rank, size):
        use_chip(chip)
        model = FullyShardedDataParallel(
            mlp(),
            device_id=torch.npu.current_device(),
            mixed_precision=MixedPrecision(torch.float16),
            cpu_offload=CPUOffload(offload),
        )
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1 / tiny)
        scaler, scales = ShardedGradScaler(init_scale=2.0**30, growth_interval=2), []
        for step in range(4):
            optimizer.zero_grad()
            loss = loss_of(model, step, rank, size, "npu")
            scaler.scale(loss * (1e6 if (step, rank) == (1, 1) else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        assert scales == [2**30, 2**29, 2**29, 2**30]
        return state_of(model)

    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1 / tiny)
    for step in (0, 2, 3):
        optimizer.zero_grad()
        loss_of(model, step).backward()
        optimizer.step()
    torch.testing.assert_close(run_ranks(2, body), [state_of(model)] * 2, rtol=0, atol=1e-4)


@on_ranks(2, 4)
def test_tensor_parallelism(rank, size):
    model = parallelize_module(mlp().npu(), init_device_mesh("npu", (size,)), TENSOR_PARALLEL)
    torch.testing.assert_close(state_of(train(model)), state_of(train(mlp())))


@on_ranks(4)
def test_two_dimensional_meshes(rank, size):
    expected = state_of(train(mlp()))
    mesh = init_device_mesh("npu", (2, 2), mesh_dim_names=("data", "tensor"))
    model = sharded(parallelize_module(mlp().npu(), mesh["tensor"], TENSOR_PARALLEL), mesh["data"])
    torch.testing.assert_close(state_of(train(model, part=rank // 2, parts=2)), expected)
    hybrid = sharded(mlp(), mesh)
    torch.testing.assert_close(state_of(train(hybrid, part=rank, parts=size)), expected)


def test_a_checkpoint_from_two_ranks_resumes_on_four(tmp_path):
    def adam(model):
        return torch.optim.AdamW(model.parameters(), lr=0.01)

    def save(rank, size):
        model = sharded(mlp())
        train(model, range(2), rank, size, optimizer := adam(model))
        checkpoint.save(dict(enumerate(get_state_dict(model, optimizer))), checkpoint_id=tmp_path)

    def resume(rank, size):
        model = sharded(mlp(seed=1))
        state = dict(enumerate(get_state_dict(model, optimizer := adam(model))))
        checkpoint.load(state, checkpoint_id=tmp_path)
        set_state_dict(model, optimizer, model_state_dict=state[0], optim_state_dict=state[1])
        return state_of(train(model, range(2, 4), rank, size, optimizer))

    run_ranks(2, save)
    model = mlp()
    expected = state_of(train(model, range(4), optimizer=adam(model)))
    torch.testing.assert_close(run_ranks(4, resume), [expected] * 4)


@on_ranks(4)
def test_random_shards_differ_and_replicas_agree(rank, size):
    mesh = init_device_mesh("npu", (2, 2))

    def draws():
        torch.manual_seed(3)
        x = distribute_tensor(torch.ones(2, 4000), mesh, [Replicate(), Shard(0)])
        results = [nn.functional.dropout(x, 0.25), torch.rand_like(x), torch.rand_like(x)]
        local = torch.cat([result.to_local() for result in results])
        everyone = local.new_empty(2, 2, 3, 4000)
        dist.all_gather_single(everyone, local)
        return everyone.cpu()

    first = draws()
    assert torch.equal(first, draws())
    assert torch.equal(first[0], first[1])
    assert ((first[0, :, 0] == 0).float().mean(1) - 0.25).abs().max() < 0.03
    correlations = torch.corrcoef(first[0].flatten(0, 1)) - torch.eye(6)
    assert correlations.abs().max() < 0.06

    # A tensor that is not sharded gets the CPU's numbers, from whichever generator is named.
    whole = distribute_tensor(torch.ones(5), mesh, [Replicate(), Replicate()])
    expected = torch.rand(10, generator=torch.Generator().manual_seed(4)).view(2, 5)
    torch.manual_seed(4)
    for generator in (torch.Generator("npu").manual_seed(4), None):
        for row in expected:
            assert torch.equal(whole.uniform_(generator=generator).to_local().cpu(), row)


@on_ranks(2)
def test_a_sharded_model_initialises_from_the_meta_device(rank, size):
    with torch.device("meta"):
        layer = fully_shard(nn.Linear(100, 64))
    layer.to_empty(device="npu").reset_parameters()
    top, bottom = layer.weight.full_tensor().chunk(2)
    assert not torch.equal(top, bottom)
    for half in (top, bottom):
        assert half.abs().max() <= 0.1
        assert half.std().item() == pytest.approx(0.1 / 3**0.5, rel=0.05)
