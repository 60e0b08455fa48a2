from foothill.quant.modules import QuantConv2d
