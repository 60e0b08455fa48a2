"""With the real package, importing this makes its operators exportable."""

from foothill import _C

_C.record_gap("torch_npu.onnx: export models that call torch_npu's operators on a card")
