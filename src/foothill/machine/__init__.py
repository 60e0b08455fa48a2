"""What a card's machine has besides `torch_npu`. `ascend/` is the folder in ASCEND_HOME_PATH."""
