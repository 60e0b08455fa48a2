from foothill.contrib.layers import roll
