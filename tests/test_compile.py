"""A whole model of fused operators, under torch.compile and torch.export."""

import importlib
import io
import sys

import pytest
import torch
from support import ROOT
from torch.testing import assert_close

# Imported, because the compiler looks up the module of each function that it traces.
sys.path.append(str(ROOT / "examples"))
example = importlib.import_module("mixture_of_experts")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = example.LanguageModel()
        del self.model.layers[1:]

    def forward(self, text):
        return self.model(text, example.Fused)


def text(batch):
    return torch.randint(256, (batch, example.LENGTH + 1)).npu()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_exported_model_is_saved_and_takes_other_batches():
    model, saved = Model().npu(), io.BytesIO()
    program = torch.export.export(model, (text(4),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    assert "npu_grouped_matmul" in str(program.graph)
    torch.export.save(program, saved)
    saved.seek(0)
    with torch.no_grad():
        other = text(7)
        assert_close(torch.export.load(saved).module()(other), model(other))


@pytest.mark.slow
def test_a_compiled_model_gives_the_same_gradients():
    from torch._inductor import config

    before = config.get_config_copy()
    model = Model().npu()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for batch in (text(4), text(7)):
        losses = model(batch), compiled(batch)
        assert_close(*losses)
        assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in losses))
    assert config.get_config_copy() == before
