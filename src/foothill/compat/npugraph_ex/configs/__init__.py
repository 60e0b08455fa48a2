from npugraph_ex.configs import compiler_config
