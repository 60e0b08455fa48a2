"""Names of the real package that can be imported, and are a gap when called."""

from foothill.errors import missing_class


def _optimizer(name: str) -> type:
    return missing_class("torch_npu.optim", name, f"torch_npu.optim.{name}: use torch.optim")


OPTIMIZERS = {
    f"NpuFused{kind}": _optimizer(f"NpuFused{kind}")
    for kind in (
        *("OptimizerBase", "SGD", "Adadelta", "Lamb", "Adam"),
        *("AdamW", "AdamP", "BertAdam", "RMSprop", "RMSpropTF"),
    )
}

optimize = missing_class("torch_npu.jit", "optimize", "torch_npu.jit.optimize: leave it out")
