from foothill.contrib.data import FusedColorJitter
