from foothill.contrib.quantized import LinearWeightQuant
