"""Every change that Foothill makes to PyTorch or to Python.

`device.PATCHES` is applied when the device loads, and `transfer.PATCHES` when a program asks for
`transfer_to_npu`. tests/patches/ fails if an entry has no test, or if anything else changes.
"""
