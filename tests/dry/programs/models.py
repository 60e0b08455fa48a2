"""Trains small models, and prints the peak of each. Under torchrun it shards them with FSDP2."""

import gc
import itertools
import json
import os
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_npu
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH, HEADS, VOCABULARY, EXPERTS = 256, 4, 2048, 4


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        layers = [(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32)) for _ in range(2)]
        self.body = nn.Sequential(*layers[0], nn.ReLU(inplace=True), *layers[1])

    def forward(self, x):
        return F.relu(x + self.body(x))


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        gate, up = self.up(x).chunk(2, -1)
        return self.down(F.silu(gate) * up)


class Experts(nn.Module):
    """`by_masks` finds each expert's tokens by a mask, and otherwise they are sorted and split."""

    def __init__(self, by_masks):
        super().__init__()
        self.by_masks = by_masks
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.experts = nn.ModuleList(Gated() for _ in range(EXPERTS))

    def forward(self, x):
        rows = x.flatten(0, 1)
        weights, chosen = self.router(rows).softmax(-1).topk(2)
        y = torch.zeros_like(rows)
        if self.by_masks:
            for number, expert in enumerate(self.experts):
                row, place = torch.where(chosen == number)
                y.index_add_(0, row, expert(rows[row]) * weights[row, place, None])
            return y.view_as(x)
        order = chosen.flatten().float().argsort()
        counts = F.one_hot(chosen.flatten(), EXPERTS).sum(0).tolist()
        parts = rows[order // 2].split(counts)
        results = torch.cat([f(part) for f, part in zip(self.experts, parts, strict=True)])
        return y.index_add_(0, order // 2, results * weights.flatten()[order, None]).view_as(x)


class Decoder(nn.Module):
    def __init__(self, feed_forward):
        super().__init__()
        self.gain, self.norm = nn.Parameter(torch.ones(WIDTH)), nn.RMSNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed_forward = feed_forward

    def forward(self, x):
        qkv = self.qkv(torch_npu.npu_rms_norm(x, self.gain)[0])
        heads = qkv.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.feed_forward(self.norm(x))


class Model(nn.Module):
    def __init__(self, name, recomputes):
        super().__init__()
        self.recomputes = recomputes
        if name == "resnet":
            self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.MaxPool2d(2))
            self.blocks = nn.ModuleList(Residual() for _ in range(2))
            self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
            self.batch = torch.randn(10, 3, 64, 64), torch.randint(10, (10,))
            return
        self.stem, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.blocks = nn.ModuleList(
            Decoder(Gated() if name == "llama" else Experts(name == "masked")) for _ in range(2)
        )
        self.batch = torch.randint(VOCABULARY, (2, 9, 128))

    def forward(self):
        inputs, labels = (each.npu() for each in self.batch)
        x = self.stem(inputs)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.recomputes else block(x)
        return F.cross_entropy(self.head(x).flatten(0, -2), labels.flatten())


def peak_of(name, recomputes):
    torch.manual_seed(0)
    model = Model(name, recomputes).npu()
    if dist.is_initialized():
        from torch.distributed.fsdp import fully_shard

        for module in [*model.blocks, model]:
            fully_shard(module)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        loss = model()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        assert torch.isfinite(loss.double())  # A change of precision, for the report.
    return torch.npu.max_memory_allocated()


if "RANK" in os.environ:
    torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("hccl")
peaks = {}
for name, recomputes in itertools.product(sys.argv[1:], (False, True)):
    gc.collect()
    torch.npu.empty_cache()
    torch.npu.reset_peak_memory_stats()
    peaks[name + " recomputed" * recomputes] = peak_of(name, recomputes)
if os.environ.get("RANK", "0") == "0":
    print(json.dumps(peaks))
