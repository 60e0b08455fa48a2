"""Lets PyPI's torchvision be imported beside a CPU build of PyTorch.

Its library does not load there, and no check calls it. `scripts/check` has every Python process of
a project's environment import this.
"""

import sys


class Finder:
    """It finds nothing, and only prepares for the module that would fail."""

    def find_spec(self, name, path, target=None):
        if name == "torchvision._meta_registrations":
            import torch

            for operator in "nms", "qnms":
                if not hasattr(torch.ops.torchvision, operator):
                    schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
                    torch.library.define(f"torchvision::{operator}", schema)


sys.meta_path.insert(0, Finder())
