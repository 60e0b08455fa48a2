import pytest
import torch
import torch_npu
from ops.npu.serving.common import call, half, tiled, with_rows
from support import use_chip

SLOTS = torch.tensor([9, -1, 0, 23, 9, 4], dtype=torch.int32)  # With padding, and a repeat.


def nz(tensor):
    torch.npu.config.allow_internal_format = True
    return torch_npu.npu_format_cast(tensor.npu(), 29)


def rows_and_caches(dtype=torch.float16):
    sizes = [(6, 2, 64), (6, 2, 32), (3, 8, 2, 64), (3, 8, 2, 32)]
    return [(torch.randn(size) * 30).to(dtype) for size in sizes]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
@pytest.mark.parametrize("mode", [None, "Norm", "PA_NZ"])
def test_scatter(mode, dtype):
    key, value, *caches = rows_and_caches(dtype)
    stored = tiled if mode == "PA_NZ" else torch.clone
    arguments = key, value, *map(stored, caches), SLOTS
    copies, untouched = call(
        torch_npu.npu_scatter_pa_kv_cache_functional, *arguments, cache_mode=mode
    )
    _, written = call(torch_npu.npu_scatter_pa_kv_cache, *arguments, cache_mode=mode)
    for i, rows in enumerate([key, value]):
        expected = stored(with_rows(caches[i], SLOTS, rows))
        assert torch.equal(written[2 + i].cpu(), expected)
        assert torch.equal(copies[i].cpu(), expected)
        assert torch.equal(untouched[2 + i].cpu(), stored(caches[i]))


def test_scatter_takes_tiles_by_head():
    key, value, *caches = rows_and_caches(torch.int8)
    by_head = [tiled(cache).unflatten(1, (2, -1)) for cache in caches]
    _, written = call(torch_npu.npu_scatter_pa_kv_cache, key, value, *by_head, SLOTS)
    assert torch.equal(written[2].cpu().flatten(1, 2), tiled(with_rows(caches[0], SLOTS, key)))


def test_many_tokens_go_from_one_projection_to_one_pool():
    projection, pool = half(700, 3, 4, 64), half(40, 2, 16, 4, 64)
    slots = torch.randint(-1, 640, (700,), dtype=torch.int32)
    on_npu, pool_on_npu = projection.npu(), pool.npu()
    torch_npu._npu_reshape_and_cache(
        on_npu[:, 1], on_npu[:, 2], *pool_on_npu.unbind(1), slots.npu()
    )
    for i in range(2):
        expected = with_rows(pool[:, i], slots, projection[:, 1 + i])
        assert torch.equal(pool_on_npu[:, i].cpu(), expected)


@pytest.mark.parametrize("compiled", [False, True])
def test_reshape_and_cache_tiles_caches_in_fractal_nz(compiled):
    use_chip("310P")
    key, value, *caches = rows_and_caches()
    key_cache, value_cache = (nz(tiled(cache)) for cache in caches)

    def write(*arguments):
        torch_npu._npu_reshape_and_cache(*arguments)

    run = torch.compile(write, backend="aot_eager", fullgraph=True) if compiled else write
    run(key.npu(), value.npu(), key_cache, value_cache, SLOTS.npu())
    assert torch.equal(key_cache.cpu(), tiled(with_rows(caches[0], SLOTS, key)))
    assert torch.equal(value_cache.cpu(), tiled(with_rows(caches[1], SLOTS, value)))


def test_keys_alone():
    key, _, cache, _ = rows_and_caches()
    expected = with_rows(cache, SLOTS, key)
    _, (_, written, _) = call(torch_npu._npu_reshape_and_cache_siso, key, cache, SLOTS)
    assert torch.equal(written.cpu(), expected)
    use_chip("950")
    target = cache.npu()
    assert torch_npu.npu_scatter_pa_cache(key.npu(), SLOTS.npu(), key_cache=target) is target
    assert torch.equal(target.cpu(), expected)


def test_a_slot_beyond_the_cache_changes_nothing():
    key, value, *caches = (tensor.npu() for tensor in rows_and_caches())
    before = caches[0].clone()
    with pytest.raises(RuntimeError, match="within 3 blocks of 8 slots, but entry 3 is 24"):
        torch_npu._npu_reshape_and_cache(key, value, *caches, SLOTS.npu() + 1)
    assert torch.equal(caches[0], before)


TABLE = torch.tensor([[2, 0, 1], [0, 0, -1], [1, 2, 0]], dtype=torch.int32)


def sequences(cache, lengths, first_blocks):
    parts = zip(TABLE, lengths, first_blocks, strict=True)
    return torch.cat([cache[blocks[first:]].flatten(0, 1)[:n] for blocks, n, first in parts])


@pytest.mark.parametrize("cumulative", [False, True])
@pytest.mark.parametrize("in_tiles", [False, True])
def test_gather(in_tiles, cumulative):
    _, _, *caches = rows_and_caches()
    lengths = torch.tensor([0, 19, 19, 29] if cumulative else [19, 0, 10], dtype=torch.int32)
    targets = half(31, 2, 64), half(31, 2, 32)
    arguments = *(nz(tiled(cache)) if in_tiles else cache for cache in caches), TABLE, lengths
    options = {"seq_offset": torch.tensor([0, 0, 11]).int(), "is_seq_lens_cumsum": cumulative}
    copies, _ = call(torch_npu.npu_gather_pa_kv_cache_functional, *arguments, *targets, **options)
    _, written = call(torch_npu.npu_gather_pa_kv_cache, *arguments, *targets, **options)
    for i, cache in enumerate(caches):
        expected = torch.cat([sequences(cache, [19, 0, 10], [0, 0, 1]), targets[i][29:]])
        assert torch.equal(written[4 + i].cpu(), expected)
        assert torch.equal(copies[i].cpu(), expected)


def test_paged_cache_load():
    _, _, *caches = rows_and_caches()
    arguments = [tensor.npu() for tensor in (*caches, TABLE, torch.tensor([0, 3, 12, 20]).int())]
    loaded = torch_npu.atb.npu_paged_cache_load(*arguments, cumsum=True)
    key, value = map(torch.empty_like, loaded)
    torch_npu.atb.npu_paged_cache_load(*arguments, cumsum=True, key=key, value=value)
    for new, filled, cache in zip(loaded, (key, value), caches, strict=True):
        assert torch.equal(new.cpu(), sequences(cache, [3, 9, 8], [0, 0, 0]))
        assert torch.equal(filled, new)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([25, 0, 0], "sequence 0 needs more than the 3 columns of block_tables"),
        ([0, 17, 0], "block_tables must stay within 3 blocks, but names block -1"),
        ([20, 0, 20], "seq_lens asks for 40 tokens, but key has room for 31"),
    ],
)
def test_gather_checks_its_table(lengths, message):
    _, _, *caches = rows_and_caches()
    rest = TABLE, torch.tensor(lengths).int(), half(31, 2, 64), half(31, 2, 32)
    with pytest.raises(RuntimeError, match=message):
        call(torch_npu.npu_gather_pa_kv_cache, *caches, *rest)


def test_advance_step():
    state = [torch.tensor(values) for values in ([1, 2, 3], [4, 8, 1], [5, 9, 2], [0, 0, 0])]
    table = torch.tensor([[7, 3, 5], [1, 1, 1], [2, 2, 2]])
    arguments = state[0], torch.tensor([[40], [41]]), *state[1:], table, 3, 2, 4
    _, after = call(torch_npu.npu_advance_step_flashattn, *arguments)
    assert after[0].tolist() == [40, 41, 0]
    assert after[2].tolist() == [5, 9, 0]
    assert after[3].tolist() == [6, 10, 2]
    assert after[4].tolist() == [3 * 4 + 1, (5 + 3) * 4 + 1, -1]


def test_advance_step_with_drafts():
    sampled = torch.tensor([[40, -1, -1], [50, 51, 52]])
    positions, table = torch.tensor([2, 3, 4, 5, 6, 7]), torch.tensor([[7, 3, 5], [1, 2, 6]])
    zeros = torch.zeros(6, dtype=torch.int64)
    drafts = {"spec_token": torch.tensor([[8, 9], [10, 11]]), "accepted_num": torch.tensor([0, 2])}
    arguments = zeros, sampled, positions, zeros, zeros, table, 2, 2, 4
    _, after = call(torch_npu.npu_advance_step_flashattn, *arguments, **drafts)
    assert after[0].tolist() == [40, 8, 9, 52, 10, 11]
    assert after[2].tolist() == [3, 4, 5, 8, 9, 10]
    assert after[3].tolist() == [4, 5, 6, 9, 10, 11]
    assert after[4].tolist() == [31, 12, 13, 24, 25, 26]
