"""A training script written for CUDA alone. To run it on the npu, unchanged:

TORCH_TRANSFER_TO_NPU=1 foothill run --nproc 2 examples/cuda_training.py
"""

import io
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def make_model():
    return nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 2))


def main():
    assert torch.cuda.is_available(), "This script needs a GPU."
    index = int(os.environ["LOCAL_RANK"])
    device = torch.device("cuda", index)
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)

    points = torch.randn(1024, 2)
    inside = (points.norm(dim=1) < 1.2).long()
    data = TensorDataset(points, inside)
    loader = DataLoader(data, batch_size=64, sampler=DistributedSampler(data), pin_memory=True)
    model = DistributedDataParallel(make_model().cuda(), device_ids=[index])
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    scaler = torch.cuda.amp.GradScaler()

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(8):
        for x, y in loader:
            x, y = x.to(device, non_blocking=True), y.cuda(non_blocking=True)
            optimizer.zero_grad()
            with torch.autocast("cuda", dtype=torch.float16):
                logits = model(x + 0.01 * torch.randn(x.shape, device="cuda"))
                loss = nn.functional.cross_entropy(logits, y)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    end.record()
    torch.cuda.synchronize()

    checkpoint = io.BytesIO()
    torch.save(model.module.state_dict(), checkpoint)
    checkpoint.seek(0)
    with device:
        trained = make_model().eval()
    trained.load_state_dict(torch.load(checkpoint, map_location=device))
    accuracy = (trained(points.to("cuda")).argmax(1).cpu() == inside).float().mean()
    if dist.get_rank() == 0:
        print(f"{torch.cuda.get_device_name(device)}: {start.elapsed_time(end):.0f} ms")
        print(f"Accuracy {accuracy:.1%} from {logits.dtype} on {logits.device}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
