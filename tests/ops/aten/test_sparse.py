"""COO tensors, against stock PyTorch on the CPU."""

import copy
import io

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


def coo(device, shape, sparse_dim, entries, seed=0, dtype=torch.float32):
    """Uncoalesced: with enough entries, some share a place."""
    seeded = torch.Generator().manual_seed(seed)
    sizes = torch.tensor(shape[:sparse_dim]).view(-1, 1)
    indices = (torch.rand(sparse_dim, entries, generator=seeded) * sizes).long()
    values = torch.randint(-8, 8, (entries, *shape[sparse_dim:]), generator=seeded).to(dtype)
    return torch.sparse_coo_tensor(indices.to(device), values.to(device), shape)


def dense_like(x):
    return torch.arange(x.numel()).view(x.shape).to(x.device, x.dtype)


def saved_and_loaded(x):
    torch.save(x, file := io.BytesIO())
    file.seek(0)
    with torch.sparse.check_sparse_tensor_invariants():
        return torch.load(file)


CALLS = {
    "to_dense": lambda a, b: a.to_dense(),
    "indices": lambda a, b: a.coalesce().indices(),
    "values": lambda a, b: a.coalesce().values(),
    "to_sparse": lambda a, b: dense_like(a).to_sparse(),
    "sum": lambda a, b: torch.add(a, b, alpha=3),
    "in place": lambda a, b: a.add_(b).sub_(b, alpha=2).add_(a),
    "dense sum": lambda a, b: torch.add(dense_like(a), b, alpha=-2),
    "into dense": lambda a, b: dense_like(a).add_(b),
    "into strided": lambda a, b: torch.stack([dense_like(a)] * 2, -1)[..., 0].add_(b),
    "number": lambda a, b: (a * 3).mul_(2),
    "product": lambda a, b: a * b,
    "dense product": lambda a, b: dense_like(a) * b,
    "mask": lambda a, b: dense_like(a).sparse_mask(a.coalesce()),
    "elementwise": lambda a, b: a.abs().neg(),
    "copies": lambda a, b: saved_and_loaded(copy.deepcopy(a.coalesce())).cpu().to(a.device),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64])
@pytest.mark.parametrize("call", CALLS)
def test_results_are_the_cpus(call, dtype):
    for layout in [((3, 4), 2, 9), ((3, 2, 2), 1, 5), ((3, 4), 2, 0), ((5,), 1, 1), ((2,), 0, 3)]:
        actual, expected = (
            CALLS[call](coo(device, *layout, 0, kind), coo(device, *layout, 1, kind))
            # The CPU lacks some of these in float16, which holds all the values exactly.
            for device, kind in (("npu", dtype), ("cpu", torch.promote_types(dtype, torch.float32)))
        )
        assert (actual.device.type, actual.layout) == ("npu", expected.layout)
        assert actual.dtype == (torch.int64 if call == "indices" else dtype)
        assert actual.cpu().to_dense().tolist() == expected.to_dense().tolist()


def test_a_product_broadcasts_the_sparse_factor():
    a, b = torch.randn(5, 1), torch.randn(5)
    assert torch.equal((a.npu().to_sparse() * b.npu()).cpu().to_dense(), a * b)


def test_max_counts_the_zeros():
    assert torch.tensor([-2.0, 0, -1]).npu().to_sparse().max().item() == 0


def test_repeated_sums_stay_bounded():
    total = step = coo("npu", (2, 2), 2, 3)
    for _ in range(20):
        total = total + step
    assert total._nnz() <= 4
    assert torch.equal(total.to_dense(), step.to_dense() * 21)


@pytest.mark.parametrize(
    "optimizer", [torch.optim.SGD, torch.optim.SparseAdam, torch.optim.Adagrad]
)
def test_a_sparse_embedding_trains(optimizer):
    def trained(device):
        torch.manual_seed(0)
        table = nn.Embedding(6, 3, sparse=True).to(device)
        step = optimizer(table.parameters(), lr=0.1).step
        for ids in torch.randint(6, (3, 4)):
            table(ids.to(device)).square().sum().backward()
            assert table.weight.grad.is_sparse
            step()
        return table.weight.cpu()

    torch.testing.assert_close(trained("npu"), trained("cpu"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a + a.to_dense(), r"add\(dense, sparse\)"),
        (lambda a: a + coo("npu", (3, 1), 2, 2), r"does not broadcast.*\[3, 4\] and \[3, 1\]"),
        (lambda a: a + coo("npu", (3, 4), 1, 2), "as many sparse dimensions, but got 2 and 1"),
        (lambda a: a.to_dense() + a.cpu(), "two devices"),
        (lambda a: a * a.to_dense().cpu(), "two devices"),
        (lambda a: a.to_dense().long().add_(a), "Float cannot be written to Long"),
        (lambda a: a @ a.to_dense().T, "(?s)addmm: .*not currently supported.*ERR01007"),
    ],
)
def test_errors(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(coo("npu", (3, 4), 2, 5))
