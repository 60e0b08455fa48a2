"""Trains a small network on an Ascend card to read handwritten digits.

On an Ascend 950 it then quantises the convolutions to int8 and to HiFloat8, and tests each.

The images ship with scikit-learn: E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten
Digits" (UCI Machine Learning Repository, CC BY 4.0).
"""

import argparse
import sys
import time

import torch
import torch_npu
from quantization import HiFloat8Conv, Int8Conv, quantize
from rich.progress import Progress, TextColumn
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

WIDTH = 32
BATCH = 64


def is_ascend_950():
    return torch.npu.get_device_name().startswith("Ascend950")


class GroupNormSwish(nn.GroupNorm):
    def forward(self, x):
        if is_ascend_950():  # It lacks the fused operator.
            return nn.functional.silu(super().forward(x))
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        return torch_npu.npu_group_norm_swish(x, self.num_groups, weight, bias, eps=self.eps)[0]


class SelfAttention(nn.Module):
    """Lets each position of a feature map read all the others."""

    def __init__(self, channels):
        super().__init__()
        self.project = nn.Linear(channels, 3 * channels)

    def forward(self, x):
        query, key, value = self.project(x.flatten(2).mT).chunk(3, dim=-1)
        weights = (torch.bmm(query, key.mT) * query.size(-1) ** -0.5).softmax(dim=-1)
        return x + torch.bmm(weights, value).mT.reshape(x.shape)


class Standardize(nn.Module):
    """Takes each image's brightness and contrast away."""

    def forward(self, x):
        variance, mean = torch.var_mean(x, dim=(1, 2, 3), keepdim=True)
        return (x - mean) * (variance + 1e-5).rsqrt()


def make_network():
    return nn.Sequential(
        Standardize(),
        nn.Conv2d(1, WIDTH, 3, padding=1, bias=False),
        nn.BatchNorm2d(WIDTH),
        nn.ReLU(),
        nn.Conv2d(WIDTH, 2 * WIDTH, 3, stride=2, padding=1),
        GroupNormSwish(8, 2 * WIDTH),
        SelfAttention(2 * WIDTH),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(2 * WIDTH * 4 * 4, 10),
    )


def load_data():
    """Training images, held-out images, training labels and held-out labels."""
    digits = load_digits()
    images = digits.images[:, None].astype("float32")
    parts = train_test_split(
        images, digits.target, test_size=0.25, stratify=digits.target, random_state=0
    )
    return [torch.from_numpy(part).npu() for part in parts]


def train(network, images, labels, epochs):
    steps = epochs * (len(images) // BATCH)
    optimizer = torch.optim.AdamW(network.parameters(), lr=3e-3, weight_decay=0.05)
    scaler = torch.npu.amp.GradScaler(init_scale=1024)
    network.train()
    with Progress(*Progress.get_default_columns(), TextColumn("{task.fields[loss]}")) as progress:
        task = progress.add_task("Training", total=steps, loss="")
        for epoch in range(epochs):
            optimizer.param_groups[0]["lr"] = 3e-3 * (1 - epoch / epochs)
            order = torch.randperm(len(images), device="npu")
            for batch in order[: len(order) // BATCH * BATCH].split(BATCH):
                optimizer.zero_grad()
                with torch.autocast("npu", dtype=torch.float16):
                    logits = network(images[batch])
                    loss = nn.functional.cross_entropy(logits, labels[batch], label_smoothing=0.05)
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                progress.advance(task)
            progress.update(task, loss=f"loss {loss.item():.3f}")


@torch.no_grad()
def accuracy(network, images, labels):
    network.eval()
    with torch.autocast("npu", dtype=torch.float16):
        return (network(images).argmax(dim=1) == labels).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.epochs < 1:
        sys.exit(f"--epochs must be at least 1, but got {options.epochs}")

    torch.manual_seed(options.seed)
    train_images, test_images, train_labels, test_labels = load_data()
    print(f"{torch.npu.get_device_name()}: {len(train_images)} training images")

    network = make_network().npu()
    start = time.perf_counter()
    train(network, train_images, train_labels, options.epochs)
    torch.npu.synchronize()
    print(
        f"Trained in {time.perf_counter() - start:.1f} s, "
        f"with at most {torch.npu.max_memory_allocated() / 2**20:.1f} MiB of device memory"
    )
    print(f"Held-out accuracy: {accuracy(network, test_images, test_labels):.2%}")

    if is_ascend_950():
        for name, layer_type in [("int8", Int8Conv), ("HiFloat8", HiFloat8Conv)]:
            quantized = quantize(network, layer_type, train_images[:256])
            print(f"Accuracy in {name}: {accuracy(quantized, test_images, test_labels):.2%}")


if __name__ == "__main__":
    main()
