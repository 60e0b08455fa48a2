from torchair.configs import compiler_config
