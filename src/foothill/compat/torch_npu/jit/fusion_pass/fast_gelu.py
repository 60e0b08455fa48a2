from foothill.utils.jit import fast_gelu_pass
