"""Convolutional networks' inference in a compiled graph, beside ONNX Runtime and OpenVINO."""

import copy
import functools

import peers
import torch
import transformers


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return self.model(images).logits


def resnet50():
    """Random weights, with the running statistics that they give, as a trained model has."""
    config = transformers.ResNetConfig(num_labels=1000)  # The defaults are ResNet-50's.
    model = Logits(transformers.ResNetForImageClassification(config))
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            # At full strength, sixteen random residual branches would magnify any rounding.
            strength = 0.2 if name.endswith("layer.2.normalization") else 1
            torch.nn.init.uniform_(module.weight, 0.5 * strength, 1.5 * strength)
            torch.nn.init.normal_(module.bias, std=0.1)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model.eval()


def cases():
    model = resnet50()
    compiled = torch.compile(copy.deepcopy(model).npu(), backend="npu", dynamic=False)
    for batch in (1, 8):
        images = torch.randn(batch, 3, 224, 224)
        ours = functools.partial(torch.no_grad()(compiled), images.npu())
        yield peers.inference_case("ResNet-50 inference", f"batch {batch}", model, [images], ours)
