from foothill.compile.ascend.options import NpugraphExConfig as CompilerConfig
from foothill.compile.ascend.options import apply_keywords as _process_kwargs_options
