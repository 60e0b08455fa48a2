from foothill.testing import device_tests as _device_tests

_device_tests.retarget()
