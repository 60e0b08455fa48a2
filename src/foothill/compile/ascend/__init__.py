"""Ascend's backends for `torch.compile`: `npu`, `npugraphs`, `npugraph_ex` and torchair's."""
