from foothill.compile.ascend.options import TorchairConfig as CompilerConfig
