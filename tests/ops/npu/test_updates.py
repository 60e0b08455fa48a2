import pytest
import torch
import torch_npu
from hypothesis import given
from hypothesis import strategies as st
from support import FLOATS, use_chip

scatter_ = torch_npu.npu_scatter_nd_update_


@given(
    axes=st.integers(1, 3),
    batch=st.sampled_from([(0,), (1,), (40,), (3, 5)]),
    dtype=st.sampled_from([*FLOATS, torch.bool, torch.int8, torch.int64]),
    index_dtype=st.sampled_from([torch.int32, torch.int64]),
)
def test_scatter_lets_the_last_update_win(axes, batch, dtype, index_dtype):
    expected = (torch.randn(5, 3, 4) * 9).to(dtype).permute(1, 2, 0)
    target = expected.npu()
    indices = torch.stack([torch.randint(n, batch) for n in expected.shape[:axes]], -1)
    updates = (torch.randn(*batch, *expected.shape[axes:]) * 9).to(dtype)
    arguments = target, indices.to(index_dtype).npu(), updates.npu()
    copy = torch_npu.npu_scatter_nd_update(*arguments)
    assert torch.equal(target.cpu(), expected)
    assert scatter_(*arguments) is target
    for row, update in zip(indices.flatten(0, -2), updates.flatten(0, len(batch) - 1), strict=True):
        expected[tuple(row)] = update
    assert torch.equal(target.cpu(), expected)
    assert torch.equal(copy.cpu(), expected)


def test_scatter_reads_a_view_of_itself_first():
    x = torch.arange(4.0).npu()
    version = x._version
    assert scatter_(x, torch.tensor([[1], [2], [3]]).npu(), x[:3]).tolist() == [0, 0, 1, 2]
    assert x._version > version


@pytest.mark.parametrize(
    ("indices", "sizes", "message"),
    [
        ([[0], [3]], (2, 4), "index 3 is out of range for dimension 0 of size 3"),
        ([[0, -2]], (1,), "index -2 is out of range for dimension 1"),
        ([0, 1], (2, 4), "at least 2 dimensions"),
        ([[0], [1]], (2, 1), r"updates must have shape \[2, 4\], but got \[2, 1\]"),
    ],
)
def test_a_refused_scatter_changes_nothing(indices, sizes, message):
    x = torch.zeros(3, 4).npu()
    with pytest.raises(RuntimeError, match=message):
        scatter_(x, torch.tensor(indices).npu(), torch.ones(sizes).npu())
    assert not x.any()


def test_scatter_skips_padded_rows():
    x, indices = torch.zeros(2, 2).npu(), torch.tensor([[1, 0], [-1, 1], [1, -1]]).npu()
    assert scatter_(x, indices, torch.tensor([1.0, 2, 3]).npu()).tolist() == [[0, 0], [1, 0]]


def test_old_chips_scatter_fewer_dtypes():
    use_chip("310P")
    x = torch.zeros(1, 1, dtype=torch.int64).npu()
    with pytest.raises(RuntimeError, match="self must be float32, float16 or bool, but got int64"):
        scatter_(x, x.clone(), x.clone())


def adam_step(
    step, gradient, states, peak=None, *, maximize=False, amsgrad=None, betas=(0.9, 0.99)
):
    powers = [beta**step for beta in betas]
    amsgrad = peak is not None if amsgrad is None else amsgrad
    return torch_npu.npu_apply_adam_w(
        *powers, 0.01, 0.1, *betas, 1e-6, gradient, peak, amsgrad, maximize, out=states
    )


@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize("maximize", [False, True])
def test_adam_w_follows_pytorchs(amsgrad, maximize):
    expected = torch.randn(7, 9).double().requires_grad_()
    optimizer = torch.optim.AdamW(
        [expected], 0.01, (0.9, 0.99), 1e-6, 0.1, amsgrad, maximize=maximize
    )
    var = expected.detach().float().npu()
    m, v, peak = (torch.zeros_like(var) for _ in range(3))
    for step in range(6):
        gradient = torch.randn(7, 9) / 4**step
        expected.grad = gradient.double()
        optimizer.step()
        results = adam_step(
            step, gradient.npu(), (var, m, v), peak if amsgrad else None, maximize=maximize
        )
        assert all(a is b for a, b in zip(results, (var, m, v), strict=True))
    torch.testing.assert_close(var.cpu(), expected.float())
    torch.testing.assert_close(v.cpu(), optimizer.state[expected]["exp_avg_sq"].float())


def test_adam_w_holds_its_scalars_in_the_parameters_dtype():
    var, m, v, gradient = (torch.ones(3, dtype=torch.bfloat16).npu() for _ in range(4))
    adam_step(1, gradient * 64, (var, m, v), betas=(0.9, 0.999))
    assert v.tolist() == [1, 1, 1]  # 0.999 has become 1.


def test_adam_w_refusals():
    var, m, v, gradient = (torch.ones(3).npu() for _ in range(4))
    scalars = 0.9, 0.9, 0.01, 0.1, 0.9, 0.9, 1e-6
    with pytest.raises(RuntimeError, match=r"not implemented for Tensor(.|\n)*ERR01001"):
        torch_npu.npu_apply_adam_w(*scalars, gradient, None, False, False)
    with pytest.raises(RuntimeError, match="amsgrad needs max_grad_norm"):
        adam_step(0, gradient, (var, m, v), amsgrad=True)
    with pytest.raises(RuntimeError, match="v must not share memory with m"):
        adam_step(0, gradient, (var, m, m))
    with pytest.raises(RuntimeError, match=r"grad must have shape \[3\], but got \[1\]"):
        adam_step(0, gradient[:1], (var, m, v))
    assert all(state.tolist() == [1, 1, 1] for state in (var, m, v))
