from foothill.compile.ascend.attention import (
    npu_fused_infer_attention_score,
    npu_fused_infer_attention_score_v2,
)
