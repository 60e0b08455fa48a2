from foothill.compile.ascend.backends import cache_compile_for_npugraph_ex as cache_compile

__all__ = ["cache_compile"]
