"""`foothill.compile.ascend` has the backends."""
