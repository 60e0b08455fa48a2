from foothill.compile.ascend.tuning import deterministic, limit_core_num

__all__ = ["deterministic", "limit_core_num"]
