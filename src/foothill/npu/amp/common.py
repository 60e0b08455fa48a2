from foothill.npu.devices import is_available


def amp_definitely_not_available() -> bool:
    return not is_available()
