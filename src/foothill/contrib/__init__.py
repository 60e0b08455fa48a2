"""The layers and functions of `torch_npu.contrib`. `QuantConv2d` is in `foothill.quant`.

Each class names its module in the real package, so that a pickled model loads on either side.
"""
