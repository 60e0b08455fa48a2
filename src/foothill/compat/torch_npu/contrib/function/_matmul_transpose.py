from foothill.contrib.attention import MatmulApply
