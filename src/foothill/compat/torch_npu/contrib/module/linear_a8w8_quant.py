from foothill.contrib.quantized import LinearA8W8Quant
