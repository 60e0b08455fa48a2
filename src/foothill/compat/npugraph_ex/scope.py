from foothill.compile.ascend.tuning import limit_core_num
