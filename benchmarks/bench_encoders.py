"""Transformer encoders' inference in a compiled graph, beside ONNX Runtime and OpenVINO."""

import copy
import functools

import peers
import torch
import transformers


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, inputs):
        return self.model(inputs)[0]


def case(family, name, model, inputs):
    model = FirstOutput(model).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):  # They start as zeros, which a peer might drop.
            torch.nn.init.normal_(module.bias, std=0.02)
    compiled = torch.compile(copy.deepcopy(model).npu(), backend="npu", dynamic=False)
    ours = functools.partial(torch.no_grad()(compiled), inputs.npu())
    return peers.inference_case(family, name, model, [inputs], ours)


def cases():
    # Otherwise this chip would compute the tanh form of GELU, and the peers the exact one.
    torch.npu.use_compatible_impl(True)
    bert = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    yield case("BERT-base inference", "128 tokens", bert, torch.randint(30_000, (1, 128)))
    vit = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))
    yield case("ViT-B inference", "one image", vit, torch.randn(1, 3, 224, 224))
