"""Making groups and meshes."""

import time
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch_npu
from ranks import on_ranks, run_ranks
from torch.distributed.device_mesh import init_device_mesh


def sum_of(value, group=None):
    tensor = torch.tensor(value, device="npu")
    dist.all_reduce(tensor, group=group)
    return tensor.item()


def test_names():
    assert dist.is_hccl_available() and torch_npu.distributed.is_hccl_available()
    assert dist.is_backend_available("hccl")
    assert dist.get_default_backend_for_device("npu") == dist.Backend.HCCL == "hccl"
    assert torch_npu._C._distributed_c10d.ProcessGroupHCCL is dist.ProcessGroupHCCL


@pytest.mark.parametrize("bind_device", [False, True])
@pytest.mark.parametrize("backend", ["hccl", None, "cpu:gloo,npu:hccl"])
def test_subgroups_and_meshes(backend, bind_device, monkeypatch):
    def body(rank, size):
        warnings.filterwarnings("error", "No backend of type")
        assert isinstance(dist.group.WORLD._get_backend(torch.device("npu")), dist.ProcessGroupHCCL)
        mesh = init_device_mesh("npu", (2, 2), mesh_dim_names=("outer", "inner"))
        assert sum_of(rank, mesh.get_group("outer")) == [2, 4][rank % 2]
        assert sum_of(rank, mesh.get_group("inner")) == [1, 5][rank // 2]
        trio = dist.new_group([0, 1, 3])
        if rank != 2:
            assert sum_of(rank, trio) == 4
        dist.barrier()

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.ProcessGroupGloo(dist.HashStore(), 0, 1)  # Then no rank's group is its process's first.
    run_ranks(4, body, backend=backend, bind_device=bind_device)


@on_ranks(4, bind_device=True)
def test_a_mesh_may_follow_a_group_that_some_ranks_are_not_in(rank, size):
    dist.new_group([0, 1, 3])
    mesh = init_device_mesh("npu", (2, 2))
    assert sum_of(rank, mesh.get_group(0)) == [2, 4][rank % 2]


@on_ranks(2)
def test_options_and_communicator_names(rank, size):
    def backend_of(options):
        return dist.new_group(pg_options=options)._get_backend(torch.device("npu"))

    options = dist.ProcessGroupHCCL.Options()
    options.is_high_priority_stream = True
    options.hccl_config = {"hccl_buffer_size": 200, "group_name": "experts"}
    named = backend_of(options)
    assert named.name() == "hccl"
    assert named.get_hccl_comm_name(rank) == "experts"
    assert named.options.is_high_priority_stream
    assert named.options.hccl_config["hccl_buffer_size"] == 200
    assert named.options.global_ranks_in_group == [0, 1]

    names = {backend_of(each).get_hccl_comm_name(rank) for each in (options, None, None)}
    assert len(names | {"experts"}) == 4
    assert backend_of(dist.ProcessGroupGloo._Options()).options.hccl_config == {}
    with pytest.raises(RuntimeError, match=r"rank 2 .* a group of size 2"):
        dist.ProcessGroupHCCL(dist.HashStore(), 2, 2)


def test_a_store_may_hold_the_keys_of_earlier_attempts(tmp_path):
    """As torchrun's does, after `destroy_process_group` or a restart of the workers."""

    def init(rank, timeout=60):
        store = dist.FileStore(str(tmp_path / "agent"))
        options = {"rank": rank, "world_size": 3, "timeout": timedelta(seconds=timeout)}
        dist.init_process_group("hccl", store=store, **options)

    def half_started(rank, size):
        dist.destroy_process_group()
        with pytest.raises(dist.DistStoreError, match=r"(?s)waiting for the ranks \[.*ERR02011"):
            init(rank, timeout=0.2)

    def three_times(rank, size):
        for late in range(size):
            dist.destroy_process_group()
            time.sleep(0.1 * (rank == late))
            init(rank)
            on_cpu = torch.ones(1)
            dist.all_reduce(on_cpu, group=dist.new_group(backend="gloo"))
            assert sum_of(rank) == sum_of(rank, dist.new_group()) == on_cpu.item() == 3

    run_ranks(3, three_times)
    run_ranks(2, half_started)
    run_ranks(3, three_times)
