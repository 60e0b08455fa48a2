from foothill.contrib.quantized import LinearQuant
