"""`foothill.compile.ascend` has the backends."""

from foothill import _imports

__getattr__ = _imports.on_demand(__name__, "npugraph_ex torchair")
