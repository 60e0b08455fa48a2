import copy
import math

import pytest
import torch
from torch import nn

import foothill


def network():
    return nn.Sequential(
        nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(8, 8), nn.Linear(8, 3)
    )


def test_marks_the_layer_that_adds_the_error():
    reference, x = network(), torch.randn(16, 8)
    model = copy.deepcopy(reference).npu()
    model[3].weight.data *= 1.5
    report = foothill.compare(reference, model, x)
    assert [layer.name for layer in report.layers] == list("01234")
    assert report.layers[0].relative_error < 1e-6 and report.worst.name == "3"
    assert [line.split()[0] for line in str(report).splitlines() if "worst" in line] == ["3"]
    assert model.training and model[2].training and not model[0]._forward_hooks

    expected, actual = reference.eval()(x).flatten(), model.eval()(x.npu()).cpu().flatten()
    error = actual - expected
    assert (
        report.output.max_abs_error,
        report.output.relative_error,
        report.output.cosine_similarity,
    ) == pytest.approx(
        [
            error.abs().max().item(),
            (error.norm() / expected.norm()).item(),
            torch.cosine_similarity(actual, expected, 0).item(),
        ],
        rel=1e-4,
    )


def test_pairs_replaced_blocks_and_repeated_calls():
    shared = nn.Tanh()
    reference = nn.Sequential(nn.Linear(4, 4), shared, nn.Sequential(nn.ReLU(), nn.ReLU()), shared)
    model = copy.deepcopy(reference)
    model[0], model[2] = nn.Sequential(model[0]), nn.ReLU()
    report = foothill.compare(reference, model.npu().half(), {"input": torch.randn(5, 4)})
    assert [layer.name for layer in report.layers] == ["0", "1", "2", "1#2"]
    assert report.skipped == ("2.0", "2.1")
    assert 0 < report.output.relative_error < 1e-2


def test_an_overflow_is_the_worst():
    reference = network()
    reference[3].bias.data[0] = 1e6
    report = foothill.compare(reference, copy.deepcopy(reference).half().npu(), torch.randn(2, 8))
    assert (report.worst.name, report.worst.relative_error) == ("3", math.inf)


def test_bad_arguments():
    with pytest.raises(ValueError, match="share no layer"):
        foothill.compare(nn.Linear(2, 3), nn.Linear(2, 4).npu(), torch.ones(2))
    with pytest.raises(TypeError, match="npu_model"):
        foothill.compare(network(), torch.relu, torch.ones(8))
