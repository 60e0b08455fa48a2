"""It has no public names. `foothill.patches.compile_backends` registers the backends."""
