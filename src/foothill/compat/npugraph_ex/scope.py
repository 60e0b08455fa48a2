from foothill.compile.ascend.tuning import deterministic, limit_core_num, npu_stream_switch
