"""Makes `torch.compile` work on the npu, with the rules, findings and results of eager mode.

Importing the compiler takes seconds, so each part waits until PyTorch imports the module that it
patches (foothill.patches.device).
"""
