from foothill.quant.dtypes import DType, cast_from_fp8, cast_to_fp8, cast_to_fp8_noalloc
