"""Import this to use a fused optimiser with transformers' Trainer.

Trainer calls model.zero_grad(), which drops the gradients. On a card, NpuFusedAdamW would then go
on with those of the first step. This has them set to zero where they are.
"""

import functools

import torch

torch.nn.Module.zero_grad = functools.partialmethod(torch.nn.Module.zero_grad, set_to_none=False)
