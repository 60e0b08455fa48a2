"""ONNX Runtime and OpenVINO as peers for a whole model, in float32 on PyTorch's thread count."""

import os
import tempfile
from pathlib import Path

import torch
from harness import Case

# Both report their use over the network unless told not to before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import onnxruntime
import openvino

# Longer than the idle threads of OpenMP and of OpenVINO's TBB go on spinning.
REST_SECONDS = 0.02


def export(model, inputs, path):
    """`model` is on the CPU, takes the tensors `inputs` by position, and returns one tensor."""
    torch.onnx.export(model, tuple(inputs), path, verbose=False)


def with_onnx_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads then spin between a run's operators, but not once the run is over.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


def with_openvino(path, inputs):
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",  # It would take bfloat16 wherever the processor has it.
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    feed = [x.numpy() for x in inputs]
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]


def runtimes(path, inputs):
    """Each peer's name, and a function that runs the exported model and returns an array."""
    return {
        "ONNX Runtime": with_onnx_runtime(path, inputs),
        "OpenVINO": with_openvino(path, inputs),
    }


def inference_case(family, name, model, inputs, ours, tolerance=1e-5):
    """`ours` computes model(*inputs) on the npu. Every contender is checked against float64."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        export(model, inputs, path)
        peers = runtimes(path, inputs)

    def check():
        state = dict(model.named_parameters()) | dict(model.named_buffers())
        with torch.no_grad():
            wide = {key: widened(value) for key, value in state.items()}
            exact = torch.func.functional_call(model, wide, tuple(map(widened, inputs)))
        results = {"Foothill": ours().cpu()} | {who: torch.tensor(f()) for who, f in peers.items()}
        errors = {who: float((y - exact).norm() / exact.norm()) for who, y in results.items()}
        assert all(error < tolerance for error in errors.values()), errors
        return "errors: " + ", ".join(f"{who} {error:.1e}" for who, error in errors.items())

    return Case(family, name, ours, peers, check, rest_seconds=REST_SECONDS, min_rounds=21)


def widened(x):
    return x.double() if x.is_floating_point() else x
