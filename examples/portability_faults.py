"""A small evaluation loop, with five faults that only an Ascend card would expose.

    foothill run --lenient examples/portability_faults.py

Without --lenient it stops at the first refusal, as the card would.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
torch.set_grad_enabled(False)
stem = nn.Conv2d(3, 32, 3, padding=1).npu()
head = nn.Linear(32, 10).npu()
rotations = torch.polar(torch.ones(64, 16), torch.randn(64, 16)).npu()
total, favourites = 0, []

for _ in range(20):
    x = torch.randn(16, 3, 96, 96).npu()
    labels = torch.randint(10, (16,)).npu()
    positions = torch.randint(64, (16,)).npu()

    x = x.to(memory_format=torch.channels_last)  # Fault 1
    x = F.gelu(stem(x)).mean((2, 3))  # Fault 2
    angles = rotations[positions]  # Fault 3
    logits = head(x * torch.view_as_real(angles).flatten(1))
    favourites.append(logits.argmax(1).mode().values)  # Fault 4
    total += F.cross_entropy(logits, labels).double()  # Fault 5

print(f"mean loss {total.item() / len(favourites):.2f}")
