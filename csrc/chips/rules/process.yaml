# Rules about the process and the Python package, and not about one operator.

- name: device_after_fork
  operators: npu
  says: >-
    Cannot re-initialize NPU in forked subprocess: the parent has started the device, so a child
    that uses it needs the 'spawn' start method
  fix: Use multiprocessing.get_context("spawn"), or fork before the first use of the device.
  code: none
  evidence: source
  source: torch_npu/npu/__init__.py
  breaks: |
    import multiprocessing
    torch.npu.init()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(torch.npu.set_device, [0])
  keeps: |
    import multiprocessing
    torch.npu.init()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(torch.npu.device_count)

# Upstream only notices the forks that multiprocessing makes.
- name: device_after_bare_fork
  operators: npu
  says: a child of os.fork may fail or hang on a device that its parent has started
  fix: Start a new process, or fork before the first use of the device.
  evidence: inferred
  source: torch_npu/npu/__init__.py
  breaks: |
    import os
    torch.npu.init()
    if (child := os.fork()) == 0:
        try:
            torch.ones(1, device="npu")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
  keeps: |
    import os
    torch.npu.init()
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)

- name: transfer_rewrites_paths
  operators: [load, from_file]
  kind: defect
  says: transfer_to_npu on the card also turns 'cuda' into 'npu' in this file's name
  fix: Pass a pathlib.Path, or rename the file.
  evidence: source
  source: transfer_to_npu.py
  needs: process
  breaks: |
    import tempfile
    from torch_npu.contrib import transfer_to_npu
    with tempfile.NamedTemporaryFile(suffix=".cuda") as file:
        torch.save(1, file.name)
        torch.load(file.name)
  keeps: |
    import pathlib, tempfile
    from torch_npu.contrib import transfer_to_npu
    with tempfile.NamedTemporaryFile(suffix=".cuda") as file:
        torch.save(1, file.name)
        torch.load(pathlib.Path(file.name))

- &test_kit
  name: test_kit_passes_outliers
  operators: [assertRtolEqual, assertEqual]
  kind: defect
  says: the card's test kit passes this comparison, though some elements exceed the tolerance
  fix: Compare with torch.testing.assert_close.
  evidence: source
  source: torch_npu/testing/testcase.py
  needs: process
  breaks: |
    from torch_npu.testing.testcase import TestCase
    TestCase().assertRtolEqual(torch.eye(200)[0], torch.zeros(200), prec=0.01)
  keeps: |
    from torch_npu.testing.testcase import TestCase
    TestCase().assertRtolEqual(torch.zeros(200), torch.zeros(200), prec=0.01)

- <<: *test_kit
  name: test_kit_passes_lengths
  operators: assertRtolEqual
  says: the card's test kit passes this comparison, though the sequences have different lengths
  breaks: |
    from torch_npu.testing.testcase import TestCase
    TestCase().assertRtolEqual([torch.ones(1)] * 2, [torch.ones(1)])
  keeps: |
    from torch_npu.testing.testcase import TestCase
    TestCase().assertRtolEqual([torch.ones(1)], [torch.ones(1)])
