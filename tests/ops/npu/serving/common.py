"""References for the operators that fill caches, in stock PyTorch on the CPU."""

import torch


def half(*sizes, dtype=torch.float16):
    return torch.randn(sizes).to(dtype)


def call(operator, *arguments, **options):
    """Runs it on copies on the device. Gives the results, and those copies afterwards."""

    def moved(value):
        return value.npu() if torch.is_tensor(value) else value

    copies = [moved(value) for value in arguments]
    results = operator(*copies, **{name: moved(value) for name, value in options.items()})
    return results, copies


def tiled(cache, tile=None):
    """[blocks, block_size, heads, head_size] as [blocks, tiles, block_size, tile]."""
    rows = cache.flatten(2).unflatten(2, (-1, tile or 32 // cache.itemsize))
    return rows.transpose(1, 2).contiguous()


def untiled(cache):
    """The rows of a cache that holds tiles under the usual shape."""
    tiles = cache.cpu().view(len(cache), -1, cache.size(1), 32 // cache.itemsize)
    return tiles.transpose(1, 2).reshape(cache.shape)


def with_rows(cache, slots, rows):
    result = cache.to(rows.dtype, copy=True)
    for slot, row in zip(slots, rows, strict=True):
        if slot >= 0:
            result[divmod(int(slot), cache.size(1))] = row
    return result


def rms_norm(x, gamma, epsilon):
    return torch.nn.functional.rms_norm(x.double(), gamma.shape, gamma.double(), epsilon)


def rope(x, cos, sin):
    low, high = x.double().chunk(2, -1)
    return x.double() * cos.double() + torch.cat([-high, low], -1) * sin.double()


def interleave_rope(x, cos, sin):
    return rope(torch.cat([x[..., 0::2], x[..., 1::2]], -1), cos, sin)


def assert_rounded(actual, exact):
    """It is one rounding away. An int8 saturates, and may fall either side of a tie."""
    actual = actual.cpu()
    if actual.dtype == torch.int8:
        torch.testing.assert_close(actual.double(), exact.clamp(-128, 127), rtol=0, atol=0.501)
        return
    info = torch.finfo(actual.dtype)
    slack = 1e-5 + info.smallest_normal * info.eps
    torch.testing.assert_close(actual.double(), exact.double(), rtol=0.51 * info.eps, atol=slack)
