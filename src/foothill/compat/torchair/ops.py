from foothill.compile.ascend.attention import (
    npu_fused_infer_attention_score,
    npu_fused_infer_attention_score_v2,
)
from foothill.compile.ascend.tuning import (
    npu_create_tagged_event,
    npu_record_tagged_stream,
    npu_tagged_event_record,
    npu_tagged_event_wait,
    record,
    wait,
)
from foothill.utils.graph_output import npu_print
