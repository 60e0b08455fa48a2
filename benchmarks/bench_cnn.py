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


def with_statistics(classifier):
    """Random weights, with the running statistics that they give, as a trained model has."""
    model = Logits(classifier)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            # At full strength, sixteen random residual branches would magnify any rounding.
            ends_branch = name.endswith(("layer.2.normalization", "reduce_1x1.normalization"))
            strength = 0.2 if ends_branch else 1
            torch.nn.init.uniform_(module.weight, 0.5 * strength, 1.5 * strength)
            torch.nn.init.normal_(module.bias, std=0.1)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model.eval()


def resnet50():
    config = transformers.ResNetConfig(num_labels=1000)  # The defaults are ResNet-50's.
    return with_statistics(transformers.ResNetForImageClassification(config))


def mobilenet():
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    return with_statistics(transformers.MobileNetV2ForImageClassification(config))


def cases():
    for name, make, batch in (
        ("ResNet-50", resnet50, 1),
        ("ResNet-50", resnet50, 8),
        ("MobileNetV2", mobilenet, 1),
    ):
        model, images = make(), torch.randn(batch, 3, 224, 224)
        compiled = torch.compile(copy.deepcopy(model).npu(), backend="npu", dynamic=False)
        ours = functools.partial(torch.no_grad()(compiled), images.npu())
        family = f"{name} inference at batch {batch}"
        yield peers.inference_case(family, "224 x 224", model, [images], ours)
