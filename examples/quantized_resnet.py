"""Quantises pretrained ResNet-50 to int8 and to HiFloat8, and shows what each does to it.

    python examples/quantized_resnet.py

It downloads microsoft/resnet-50. The two photographs ship with scikit-learn, and come from the
Flickr pages of danielbuechele and vultilion (CC BY 2.0).
"""

import argparse
import dataclasses
import re

import foothill

foothill.enable("Ascend950")

import torch  # noqa: E402
from quantization import HiFloat8Conv, Int8Conv, quantize  # noqa: E402
from rich.console import Console  # noqa: E402
from sklearn.datasets import load_sample_images  # noqa: E402
from torch import nn  # noqa: E402
from transformers import ResNetForImageClassification  # noqa: E402

SIZE = 224
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)


def crops():
    """The middles of the photographs to classify, and their mirrored sides to calibrate on."""
    photos = torch.stack([torch.tensor(image) for image in load_sample_images().images])
    photos = nn.functional.interpolate(
        photos.permute(0, 3, 1, 2).contiguous() / 255,
        size=(256, 384),
        mode="bicubic",
        antialias=True,
    )
    photos = ((photos - MEAN) / DEVIATION)[:, :, 16 : 16 + SIZE]
    sides = torch.cat([photos[..., :SIZE], photos[..., -SIZE:]]).flip(-1)
    return photos[..., 80 : 80 + SIZE], sides


def fold_batch_norm(model):
    for block in list(model.modules()):
        if isinstance(getattr(block, "normalization", None), nn.BatchNorm2d):
            block.convolution = nn.utils.fuse_conv_bn_eval(block.convolution, block.normalization)
            block.normalization = nn.Identity()


def convolutions_of(report):
    """Only their rows, under names short enough for a terminal."""
    rows = [
        dataclasses.replace(
            row, name=re.sub(r"resnet\.|encoder\.|layers?\.|\.convolution", "", row.name)
        )
        for row in report.layers
        if row.kind == "Conv2d"
    ]
    return dataclasses.replace(report, layers=tuple(rows))


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--all-layers", action="store_true", help="not only the convolutions")
    options = parser.parse_args()

    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    fold_batch_norm(model)
    images, samples = crops()
    expected = model(images).logits.topk(5).indices.tolist()
    console = Console()

    for title, layer_type in [("int8", Int8Conv), ("HiFloat8", HiFloat8Conv)]:
        quantized = quantize(model, layer_type, samples)
        report = foothill.compare(model, quantized, images)
        if not options.all_layers:
            report = convolutions_of(report)
        console.rule(title)
        console.print(report)
        found = quantized(images.npu()).logits.topk(5).indices.tolist()
        for ours, theirs in zip(found, expected, strict=True):
            best, wanted = (model.config.id2label[top[0]].split(",")[0] for top in (ours, theirs))
            shared = len(set(ours) & set(theirs))
            print(f"{title}: {best} (float32: {wanted}); {shared} of the top five agree")


if __name__ == "__main__":
    main()
