# What a graph cannot capture, and waits that would hang a card.

- name: chip_cannot_capture
  operators: NPUGraph
  chips: [910A, 310B]
  says: the chip's runtime cannot capture graphs
  fix: Run the model eagerly on this chip.
  code: ERR00007
  evidence: source
  source: AclInterface.cpp
  breaks: |
    captured(lambda: None)
  keeps: f(3) + 1

- &in_capture
  name: sync_in_capture
  operators: NPUGraph
  says: >-
    the host cannot wait during a capture: NPU function error: aclrtSynchronizeStream, error code is
    107027, stream is captured
  fix: Keep values and shapes on the device, as with torch.where, or move the call out of the capture.
  code: ERR00100
  fatal: true
  evidence: card
  source: https://github.com/vllm-project/vllm-ascend/issues/14566
  breaks: |
    x = f(3); captured(lambda: x.sum().item())
  keeps: |
    x = f(3); captured(lambda: x.sum())

- <<: *in_capture
  name: blocking_copy_in_capture
  says: >-
    a blocking copy to or from the host cannot be captured: NPU function error: aclrtMemcpy, error
    code is 107030, the current capture mode does not support this operation
  fix: Make the tensor before the capture, or copy pinned memory with non_blocking=True.
  source: https://github.com/vllm-project/vllm-ascend/issues/10309
  breaks: |
    captured(lambda: torch.ones(3).npu())
  keeps: |
    x = torch.ones(3).pin_memory(); captured(lambda: x.npu(non_blocking=True))

- <<: *in_capture
  name: stream_not_joined
  says: >-
    NPU function error: aclmdlRICaptureEnd, error code is 107025, capture model contains a stream
    that was not joined to the original stream
  fix: Before the capture ends, call wait_stream on its stream for each side stream.
  fatal: false
  source: https://github.com/vllm-project/vllm-ascend/issues/13792
  breaks: |
    x, side = f(3), torch.npu.Stream()
    def work():
        side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side):
            x.add_(1)
    captured(work)
  keeps: |
    x, side = f(3), torch.npu.Stream()
    def work():
        side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side):
            x.add_(1)
        torch.npu.current_stream().wait_stream(side)
    captured(work)

- <<: *in_capture
  name: too_many_graphs
  says: >-
    graphs have used up the card's 2048 streams: NPU function error: aclmdlRICaptureBegin, error
    code is 207008
  fix: Capture fewer batch sizes, or reset the graphs that are no longer needed.
  fatal: false
  source: https://github.com/vllm-project/vllm-ascend/issues/1168
  needs: process
  breaks: "[captured(lambda: None) for _ in range(2049)]"
  keeps: "[captured(lambda: None) for _ in range(64)]"

- &front_end
  name: graph_in_capture
  operators: NPUGraph
  says: a stream that is being captured can neither replay a graph nor begin another
  fix: End the capture first.
  code: ERR00100
  fatal: true
  evidence: source
  source: NPUGraph.cpp
  breaks: |
    graph = captured(lambda: None); captured(graph.replay)
  keeps: |
    graph = captured(lambda: None); graph.replay()

- <<: *front_end
  name: capture_with_full_task_queue
  says: Do not support TASK_QUEUE_ENABLE = 2 during NPU graph capture
  fix: Set TASK_QUEUE_ENABLE to 1 or 0.
  code: ERR00007
  fatal: false
  needs: process
  breaks: |
    import os; os.environ["TASK_QUEUE_ENABLE"] = "2"; captured(lambda: None)
  keeps: |
    import os; os.environ["TASK_QUEUE_ENABLE"] = "1"; captured(lambda: None)

- <<: *front_end
  name: capture_with_expandable_pinned_memory
  says: ACLGraph capture is not supported when pin_memory_expandable_segments=True.
  fix: Take that key out of PYTORCH_NPU_ALLOC_CONF.
  code: ERR00007
  fatal: false
  needs: process
  breaks: |
    import os
    os.environ["PYTORCH_NPU_ALLOC_CONF"] = "pin_memory_expandable_segments:True"
    captured(lambda: None)
  keeps: |
    import os
    os.environ["PYTORCH_NPU_ALLOC_CONF"] = "expandable_segments:True"
    captured(lambda: None)

- <<: *front_end
  name: aclop_in_capture
  chips: [910A, 310P, A2, 310B, A3]
  says: >-
    Cannot run aclop operators during NPU graph capture. Current working aclop is this operator's:
    it needs jit_compile off, and allow_internal_format = False
  fix: Set both options to False and keep tensors in ND, or move the call out of the capture.
  code: ERR00007
  fatal: false
  source: NPUGraphsUtils.h
  breaks: |
    x = f(3)
    def work():
        torch.npu.set_compile_mode(jit_compile=True)
        return x.exp()
    captured(work)
  keeps: x = f(3); captured(x.exp)

- &generator
  name: generator_in_capture
  operators: NPUGraph
  says: a generator cannot be made, cloned, seeded at random or moved during NPU graph capture
  fix: Do this before the capture.
  code: ERR00007
  evidence: source
  source: NPUGeneratorImpl.cpp
  breaks: |
    captured(lambda: torch.Generator("npu"))
  keeps: |
    own = torch.Generator("npu"); captured(lambda: torch.rand(3, device="npu", generator=own))

- <<: *generator
  name: new_seed_in_capture
  says: >-
    NPUGeneratorImpl::set_current_seed can be called during stream capture only if new seed is the
    same as the original seed.
  fix: Seed before the capture, or before a replay.
  code: none
  breaks: |
    torch.npu.manual_seed(1); captured(lambda: torch.npu.manual_seed(2))
  keeps: |
    torch.npu.manual_seed(1); captured(lambda: torch.npu.manual_seed(1))

- <<: *generator
  name: host_philox_in_capture
  says: >-
    Cannot call NPUGeneratorImpl::philox_engine_inputs during NPU graph capture: this operator takes
    its seed on the host
  fix: Draw with torch.rand and compare, or draw outside the graph.
  breaks: x = f(3); captured(x.bernoulli_)
  keeps: x = f(3); captured(x.uniform_)

- <<: *generator
  name: host_philox_in_capture_on_950
  chips: [950]
  says: >-
    Cannot call NPUGeneratorImpl::philox_engine_inputs during NPU graph capture: on this chip,
    dropout and exponential_ take their seed on the host
  fix: Draw with torch.rand, or draw outside the graph.
  source: NativeDropoutKernelNpuOpApi.cpp, ExponentialKernelNpuOpApi.cpp
  breaks: |
    x = f(3); captured(lambda: F.dropout(x))
  keeps: x = f(3); captured(x.uniform_)

- name: external_event_waited_twice
  operators: ExternalEvent
  says: >-
    External event: A single record operation cannot be associated with multiple wait operations.
  fix: Use an event for each wait.
  code: ERR00005
  fatal: true
  evidence: source
  source: NPUEvent.cpp
  breaks: event = torch.npu.ExternalEvent(); event.record(); event.wait(); event.wait()
  keeps: event = torch.npu.ExternalEvent(); event.record(); event.wait()

- name: wait_never_recorded
  operators: ExternalEvent
  says: a stream waits for an ExternalEvent that is never recorded, so the card would hang
  fix: Record the event, or update the graph, after each replay and before the host waits.
  code: ERR00100
  evidence: manual
  source: "manual: ExternalEvent"
  hangs: true
  breaks: torch.npu.ExternalEvent().wait(); torch.npu.synchronize()
  keeps: event = torch.npu.ExternalEvent(); event.record(); event.wait(); torch.npu.synchronize()
