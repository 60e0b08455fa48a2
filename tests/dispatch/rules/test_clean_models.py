"""Ordinary training on A2 must meet no refusal and no fallback, and raise no false alarm."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from foothill.report.model import Kind


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class CausalAttention(nn.MultiheadAttention):
    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1], device=x.device)
        return super().forward(x, x, x, attn_mask=mask, is_causal=True, need_weights=False)[0]


def resnet():
    def unit(channels):
        return nn.Conv2d(channels, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)

    stem = *unit(3), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)
    return nn.Sequential(*stem, Residual(*unit(8), *unit(8)), *head), torch.randn(4, 3, 8, 8)


def gpt():
    model = nn.Sequential(
        nn.Embedding(10, 16),
        nn.Dropout(0.1),
        Residual(nn.LayerNorm(16), CausalAttention(16, 2, batch_first=True)),
        Residual(nn.LayerNorm(16), CausalAttention(16, 2, dropout=0.1, batch_first=True)),
        Residual(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU("tanh"), nn.Linear(32, 16)),
        nn.Linear(16, 10),
    )
    return model, torch.randint(10, (4, 6))


@pytest.mark.parametrize("build", [resnet, gpt])
@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW])
def test_training_is_clean(build, dtype, optimizer, findings):
    model, batch = (part.npu() for part in build())
    optimizer = optimizer(model.parameters(), lr=0.01)
    scaler = torch.npu.amp.GradScaler(init_scale=8.0, enabled=dtype == torch.float16)
    with torch.autocast("npu", dtype, enabled=dtype is not None):
        logits = model(batch).flatten(0, -2)
        loss = F.cross_entropy(logits, torch.randint(10, logits.shape[:1], device="npu"))
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    with torch.inference_mode():
        assert model.eval()(batch).isfinite().all()

    assert findings(Kind.REFUSAL) == findings(Kind.FALLBACK) == findings(Kind.PRECISION) == []
    # The manual lists no bfloat16 for batch norm.
    doubtful = {"native_batch_norm"} if (build, dtype) == (resnet, torch.bfloat16) else set()
    assert {op for op, _ in findings(Kind.UNDOCUMENTED)} == doubtful
