"""The card's caching allocator, and what its kernels keep for backward."""

import gc
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from support import in_fork, run, run_python, use_chip
from torch.npu.memory import _set_allocator_settings
from torch.utils.checkpoint import checkpoint

MIB = 2**20


@pytest.fixture(autouse=True)
def empty_cache():
    gc.collect()
    torch.npu.empty_cache()


def test_seeded_programs_agree_with_a_model_under_every_configuration():
    model = Path(__file__).with_name("allocator_model.py")
    run([sys.executable, model], env={"FOOTHILL_CHIP": "A2", "FOOTHILL_MEMORY": "400MiB"})


@pytest.mark.parametrize(("chip", "size"), [("A2", 1536), ("310P", 1536), ("950", 1024)])
def test_blocks_have_spare_bytes_before_the_950(chip, size):
    use_chip(chip)
    before = torch.npu.memory_allocated()
    tensor = torch.empty(1024, dtype=torch.uint8, device="npu")
    assert torch.npu.memory_allocated(tensor.device) == before + size


def test_fragments_fill_a_card_and_the_variable_is_checked():
    code = """
        import os, pytest, torch
        def block(mib):
            return torch.empty(mib * 2**20 - 32, dtype=torch.uint8, device="npu")
        torch.npu.memory_stats()
        for text, complaint in {
            "expandable_segment:True": "Unrecognized key 'expandable_segment'",
            "backend:cudaMallocAsync": "Unrecognized key 'backend'",
            "expandable_segments=True": "expected key:value, but got 'expandable_segments=True'",
            "expandable_segments:true": "must be True or False, but got 'true'",
            "max_split_size_mb:12": "a whole number from 20 up, but got '12'",
            "garbage_collection_threshold:nan": "a number from 0 to 1",
            "roundup_power2_divisions:[64:3]": "a power of two, but got '3'",
            "max_split_size_mb:64,expandable_segments:True": "need expandable_segments:False",
        }.items():
            os.environ["PYTORCH_NPU_ALLOC_CONF"] = text
            with pytest.raises((ValueError, RuntimeError), match=complaint):
                block(1)
        os.environ["PYTORCH_ALLOC_CONF"] = "pinned_use_background_threads:True"
        with pytest.raises(RuntimeError, match="only one"):
            block(1)
        del os.environ["PYTORCH_NPU_ALLOC_CONF"]

        held = [block(2) for _ in range(50)][::10]
        with pytest.raises(torch.OutOfMemoryError) as error:
            block(20)
        print(error.value)
    """
    result = run_python(code, env={"FOOTHILL_CHIP": "A2", "FOOTHILL_MEMORY": "110MiB"})
    assert result.stdout.startswith(
        "NPU out of memory. Tried to allocate 20.00 MiB (NPU 0; 110.00 MiB total capacity; "
        "10.00 MiB already allocated; 10.00 MiB current active; 10.00 MiB free; 100.00 MiB "
        "reserved in total by PyTorch)."
    )


def test_a_running_program_may_change_some_keys():
    def change():
        _set_allocator_settings("expandable_segments:True")
        tensor = torch.empty(50 * MIB, dtype=torch.uint8, device="npu")
        (segment,) = (it for it in torch.npu.memory_snapshot() if it["is_expandable"])
        assert (segment["total_size"], segment["requested_size"]) == (60 * MIB, tensor.nbytes)
        del tensor
        _set_allocator_settings("expandable_segments:False")
        before = torch.npu.memory_reserved()
        torch.empty(50 * MIB, dtype=torch.uint8, device="npu")
        assert torch.npu.memory_reserved() == before + 52 * MIB
        with pytest.raises(ValueError, match="unsupported setting: page_size"):
            _set_allocator_settings("page_size:1g")

    in_fork(change)


def taken(work):
    """The bytes that stay beside the result, the most there were, and the number of blocks."""
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_stats()
    result = work()
    after = torch.npu.memory_stats()
    base = before["requested_bytes.all.current"] + result.nbytes
    blocks = after["allocation.all.allocated"] - before["allocation.all.allocated"]
    return (
        after["requested_bytes.all.current"] - base,
        after["requested_bytes.all.peak"] - base,
        blocks,
    )


def leaf(*sizes, dtype=torch.bfloat16):
    return torch.randn(sizes, dtype=dtype, device="npu", requires_grad=True)


def test_the_steps_of_a_composed_kernel_are_not_counted():
    x = torch.randn(64, 256, dtype=torch.float16, device="npu")
    assert taken(lambda: torch_npu.npu_mish(x)) == (0, 0, 1)


def test_dropout_keeps_a_bit_for_each_element():
    x = leaf(100, 100)
    assert taken(lambda: F.dropout(x, 0.5))[:2] == (1264, 1264)
    # Recomputation ends with an exception, as soon as the mask is there.
    y = checkpoint(F.dropout, x, use_reentrant=False)
    assert taken(lambda: torch.autograd.grad(y, x, y)[0])[1] < x.nbytes // 2


@pytest.mark.parametrize(("chip", "kept"), [("A2", 6 * 9 * 8 * 32), ("950", 6 * 100 * 4)])
def test_max_pooling_keeps_the_cards_mask_or_indices(chip, kept):
    use_chip(chip)
    x = leaf(2, 3, 20, 20, dtype=torch.float16)
    assert taken(lambda: F.max_pool2d(x, 3, 2, 1))[:2] == (kept, kept)
    assert taken(lambda: F.max_pool2d(x.detach(), 3, 2, 1))[:2] == (0, kept)


def test_attention_keeps_what_the_cards_route_keeps():
    q, k, v = (leaf(2, 4, 128, 16) for _ in range(3))
    allowed = torch.ones(128, 128, dtype=torch.bool, device="npu")
    bias = torch.zeros(128, 128, dtype=torch.bfloat16, device="npu")

    def kept(**options):
        return taken(lambda: F.scaled_dot_product_attention(q, k, v, **options))[0]

    statistics, scores = 2 * (2 * 4 * 128 * 8 * 4), 2 * 4 * 128 * 128
    assert kept() == statistics
    assert kept(is_causal=True) == statistics + 2048 * 2048
    assert kept(attn_mask=allowed) == statistics + allowed.nbytes
    assert (
        statistics + scores // 8 <= kept(dropout_p=0.1) <= statistics + scores // 8 + 4 * q.nbytes
    )
    # With a bias the card composes it, in float32.
    assert 4 * scores <= kept(attn_mask=bias) <= 4 * scores + 6 * q.nbytes


@pytest.mark.parametrize(
    ("norm", "floats"),
    [
        (lambda x, w: F.layer_norm(x, [32], w, w), 2 * 8 * 32),
        (lambda x, w: F.batch_norm(x, None, None, w, w, training=True), 2 * 32),
        (lambda x, w: F.group_norm(x, 4, w, w), 2 * 8 * 4),
        (lambda x, w: torch_npu.npu_rms_norm(x, w)[0], 8 * 32),
    ],
)
def test_norms_keep_only_their_statistics(norm, floats):
    x, weight = leaf(8, 32, 32), leaf(32)
    kept, most, _ = taken(lambda: norm(x, weight))
    assert 0 < kept == most <= 4 * floats
