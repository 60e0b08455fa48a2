from foothill import _gaps

globals().update(_gaps.OPTIMIZERS)
