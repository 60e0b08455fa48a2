"""Attentions over parts of the keys, merged, against one in float64 over them all."""

import pytest
import torch
import torch_npu
from ops.npu.attention_support import assert_rounded, attention, pack, to_layout
from support import on_npu
from torch.testing import assert_close


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_update_weights_each_part(dtype, isa):
    logs, parts = 100 + 3 * torch.randn(3, 700), torch.randn(3, 700, 40).to(dtype)
    out, lse = torch_npu.npu_attention_update([*logs.npu()], [*parts.npu()], 1)
    assert_rounded(out, (logs.double().softmax(0)[..., None] * parts).sum(0))
    assert_rounded(lse, logs.double().logsumexp(0))


def test_a_part_without_keys_counts_for_nothing():
    logs = torch.tensor([[-torch.inf, -torch.inf], [2, -torch.inf]])
    parts = torch.full((2, 2, 8), torch.nan)
    parts[1, 0] = 5
    out, lse = torch_npu.npu_attention_update([*logs.npu()], [*parts.npu()], 1)
    assert out.tolist() == [[5] * 8, [0] * 8]
    assert lse.tolist() == [2, -torch.inf]
    assert torch_npu.npu_attention_update([*logs.npu()], [*parts.npu()], 0)[1] is None


@pytest.mark.parametrize(("layout", "order"), [("SBH", ""), ("TND", ""), ("TND", "TND")])
def test_ring_update_joins_two_calls_of_fusion_attention(layout, order):
    q, k, v = torch.randn(2, 3, 5, 64), torch.randn(2, 3, 8, 64), torch.randn(2, 3, 8, 64)
    packed = layout == "TND"

    def arranged(tensor, counts):
        if not packed:
            return to_layout(tensor, layout)
        return pack(rows[:, :count] for rows, count in zip(tensor, counts, strict=True))

    def attend(keys):
        options = {"scale": 0.2, "softmax_layout": order}
        count = keys.stop - keys.start
        if packed:
            options |= {"actual_seq_qlen": [2, 7], "actual_seq_kvlen": [count, 2 * count]}
        tensors = [arranged(q, [2, 5]), *(arranged(it[:, :, keys], [8, 8]) for it in (k, v))]
        return torch_npu.npu_fusion_attention(*on_npu(tensors), 3, layout, **options)[:3]

    out, *statistics = torch_npu.npu_ring_attention_update(
        *attend(slice(0, 3)),
        *attend(slice(3, 8)),
        actual_seq_qlen=torch.tensor([0, 2, 7]).npu() if packed else None,
        input_layout=layout,
        input_softmax_layout=order,
    )
    assert_rounded(out, arranged(attention(q, k, v, 0.2)[0], [2, 5]))
    assert_close(statistics, attend(slice(0, 8))[1:])
