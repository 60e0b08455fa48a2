from foothill.contrib.attention import MultiheadAttention, _MHAConfig, matmul_transpose

Matmul_transpose = matmul_transpose
