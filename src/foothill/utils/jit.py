"""`torch_npu.jit`: rewrites of TorchScript."""

from typing import Any

import torch


def fast_gelu_pass(jit_mod: Any) -> None:
    """Each exact gelu in the graph becomes the card's approximation."""
    graph = jit_mod.graph
    for node in graph.findAllNodes("aten::gelu"):
        x, approximate, *out = node.inputs()
        if out or approximate.toIValue() != "none":
            continue
        fast = graph.create("npu::fast_gelu", [x]).insertBefore(node)
        node.output().replaceAllUsesWith(fast.output().setType(node.output().type()))
        node.destroy()


def optimize(jit_mod: Any) -> None:
    """In place, and for inference: a module is left in evaluation mode."""
    if isinstance(jit_mod, torch.jit.ScriptModule) and hasattr(jit_mod, "training"):
        jit_mod.eval()
    fast_gelu_pass(jit_mod)
