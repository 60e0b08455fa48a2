from foothill.contrib.layers import Conv, Focus, autopad, fast_slice
