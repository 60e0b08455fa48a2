from foothill.contrib.layers import Mish, SiLU

Swish = SiLU
