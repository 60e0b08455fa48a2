from foothill.utils.jit import optimize
