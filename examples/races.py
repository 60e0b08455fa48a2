"""A loop that overlaps its work on two streams, with three races. A card shows them now and then.

foothill run examples/races.py
"""

import torch

weight = torch.randn(256, 256).npu()
staging = torch.empty(64, 256).pin_memory()
side, main = torch.npu.Stream(), torch.npu.current_stream()
losses, spreads = [], []

for _ in range(10):
    staging.normal_()  # Race 1: the last step's copy may not have read it yet.
    batch = staging.npu(non_blocking=True)

    with torch.npu.stream(side):
        noise = torch.randn_like(batch)  # Race 2: it may reuse the memory of the last noise.
        spreads.append(batch.std())  # Race 3: the batch may not have arrived.
    main.wait_stream(side)

    losses.append((batch + noise).mm(weight).square().mean())
    del noise

print(f"mean loss {torch.stack(losses).mean().item():.0f}")
