"""Data-parallel training on `hccl`, as written for a card. See docs/guide/distributed.md."""

import os

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def main():
    device = int(os.environ["LOCAL_RANK"])
    torch.npu.set_device(device)
    dist.init_process_group("hccl")
    rank, size = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    points = torch.randn(512, 2)
    inside = (points.norm(dim=1) < 1.2).long()
    points, inside = points[rank::size].npu(), inside[rank::size].npu()

    layers = nn.Sequential(nn.Linear(2, 32), nn.SyncBatchNorm(32), nn.ReLU(), nn.Linear(32, 2))
    model = DistributedDataParallel(layers.npu(), device_ids=[device])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(points), inside).backward()
        optimizer.step()

    accuracy = (model(points).argmax(1) == inside).float().mean()
    dist.all_reduce(accuracy, dist.ReduceOp.AVG)
    print(f"rank {rank} of {size}: accuracy {accuracy.item():.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
