from foothill.compile.ascend.backends import cache_compile
from foothill.compile.ascend.tuning import set_dim_gears
