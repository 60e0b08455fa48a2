from foothill.contrib.attention import MatmulApply, matmul_transpose
