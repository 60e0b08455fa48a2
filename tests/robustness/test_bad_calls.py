"""Every operator, called in every wrong way, gives a right answer or a clear error.

To see which spoiled calls were accepted, run with -rP.
"""

import contextlib
import faulthandler
import itertools
import multiprocessing
import random
import re
import resource
import signal
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from robustness.mutations import mutations
from robustness.trials import Trial
from robustness.valid_calls import CALLS
from samples import GROUP, ONLY_WITH_OUT
from support import find_operator, on_npu, use_chip

KNOWN = set(torch._C._dispatch_get_all_op_names())
PUBLIC = ("npu::", "atb::")
IDS = [call.operator.partition("::")[2] for call in CALLS]
# These only lead to PyTorch's own code, which checks their arguments.
PYTORCHS_OWN = """
    _convolution.deprecated _efficientzerotensor _has_compatible_shallow_copy_type _lazy_clone
    _local_scalar_dense _nested_tensor_from_mask_left_aligned _nested_view_from_buffer
    _reshape_alias as_strided as_strided_ empty.memory_format empty_like empty_strided gru.data
    gru.input index_put lstm.data lstm.input max_pool1d record_stream resize_ set_
    set_.source_Storage
    set_.source_Storage_storage_offset set_.source_Tensor unfold view view_as_complex view_as_real
    _pack_padded_sequence _pad_packed_sequence adaptive_max_pool3d adaptive_max_pool3d.out
    grid_sampler_2d grid_sampler_2d_backward grid_sampler_3d grid_sampler_3d_backward max_pool2d
    max_pool2d_with_indices.out max_pool3d max_pool3d_with_indices
    max_pool3d_with_indices.out
    native_layer_norm native_layer_norm_backward scaled_dot_product_attention __rshift__.Tensor
    eq.Tensor eq.Tensor_out eq_.Tensor ge.Tensor ge.Tensor_out ge_.Tensor gt.Tensor gt.Tensor_out
    gt_.Tensor le.Tensor le.Tensor_out le_.Tensor lt.Tensor lt.Tensor_out lt_.Tensor ne.Tensor
    ne.Tensor_out ne_.Tensor maximum maximum.out minimum minimum.out
    normal_ repeat_interleave.self_Tensor _to_sparse _to_sparse.sparse_dim index_put_ linear
    constant_pad_nd
"""
HANG_SECONDS = 10  # Of CPU time.
# A huge broadcast may be valid, and take hours. Then it is enough that the work has begun.
HEAD_START_SECONDS = 0.03
SANITIZERS_REPORT = re.compile("runtime error: |ERROR: AddressSanitizer")
# AddressSanitizer ends the process where `new` would throw.
SANITIZERS_BAD_ALLOC = re.compile("AddressSanitizer: (allocator is out of|requested allocation)")


def run_trials(trial, spoiled, progress, sender):
    use_chip("A2")  # This also lets a forked child have the device.
    faulthandler.disable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    limit_memory()
    for name in ("hcom", "group", "group_ep"):
        if trial.arguments.get(name) == GROUP:
            trial.arguments[name] = group_of_one()
    for chip, lenient, label, changes in spoiled[progress.value :]:
        use_chip(chip, lenient=lenient)
        limit = HEAD_START_SECONDS if "huge broadcast" in label else HANG_SECONDS
        signal.setitimer(signal.ITIMER_VIRTUAL, limit)
        try:
            if trial.run(changes, label):
                print(f"accepted: {trial.call.operator}: {chip}, {lenient=}, {label}", flush=True)
        except Exception as error:
            sender.send((progress.value, str(error).strip().splitlines()[0][:250]))
        progress.value += 1


def check(call, choose, capture):
    """Each of choose(mutations) is a chip, a mode, a label and changes.

    They run in a child process, and after a crash or a hang the next child takes up the rest.
    """
    trial = Trial(call)
    spoiled = [(call.chip, call.lenient, "valid", {})]
    spoiled += choose(list(mutations(trial.schema, trial.arguments, trial.written)))
    fork = multiprocessing.get_context("fork")
    progress = fork.Value("i", 0, lock=False)
    faults, accepted = [], ""
    while progress.value < len(spoiled) and len(faults) < 100:
        receiver, sender = fork.Pipe(duplex=False)
        child = fork.Process(target=run_trials, args=(trial, spoiled, progress, sender))
        child.start()
        sender.close()
        with contextlib.suppress(EOFError):
            while True:
                faults.append(receiver.recv())
        child.join()
        output = capture.readouterr()
        accepted += output.out
        if progress.value < len(spoiled):
            # The timer may also cut a sanitizer's report short.
            if child.exitcode == -signal.SIGVTALRM and not SANITIZERS_REPORT.search(output.err):
                if "huge broadcast" not in spoiled[progress.value][2]:
                    faults.append((progress.value, "hung"))
            elif not SANITIZERS_BAD_ALLOC.search(output.err):
                report = re.sub(r"\[W.*\n", "", output.err)[:3000]
                faults.append((progress.value, f"crashed with code {child.exitcode}\n{report}"))
            progress.value += 1
    print(accepted, end="")
    lines = []
    for index, fault in faults:
        chip, lenient, label, _ = spoiled[index]
        lines.append(f"{call.operator}: {chip}{', lenient' * lenient}, {label}: {fault}")
    if lines:
        pytest.fail("\n".join(lines), pytrace=False)


def limit_memory():
    """Keeps calls that are merely large from filling the host."""
    torch.npu.empty_cache()
    for device in (0, 1):
        room = torch.npu.memory_reserved(device) + 2**26
        capacity = torch.npu.get_device_properties(device).total_memory
        torch.npu.set_per_process_memory_fraction(room / capacity, device)
    in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + 2**31, in_use + 2**31))


def group_of_one():
    dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
    return dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(0)


@pytest.fixture(autouse=True)
def quiet_and_local(monkeypatch):
    monkeypatch.setenv("TORCH_NPU_WARNING_DISABLE", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.mark.parametrize("call", CALLS, ids=IDS)
def test_one_fault(call, capfd):
    def in_both_modes(spoiled):
        for mutation, lenient in itertools.product(spoiled, (False, True)):
            yield call.chip, lenient, *mutation

    check(call, in_both_modes, capfd)


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS, ids=IDS)
def test_two_faults_on_any_chip(call, capfd):
    def pairs(spoiled):
        draw = random.Random(call.operator)
        joint = [mutation for mutation in spoiled if mutation[0].startswith("every")]
        for _ in range(200):
            first, second = draw.choice(draw.choice([joint, spoiled])), draw.choice(spoiled)
            chip = draw.choice(["A2", "950", "310P", "910A"])
            yield chip, draw.random() < 0.7, f"{first[0]} and {second[0]}", first[1] | second[1]

    check(call, pairs, capfd)


@pytest.mark.parametrize(
    "call",
    [call for call in CALLS if call.operator.startswith(PUBLIC) and GROUP not in call.args],
    ids=lambda call: call.operator,
)
def test_none_for_a_tensor_is_explained(call):
    use_chip(call.chip, lenient=call.lenient)
    operator = find_operator(call.operator)
    for i, argument in enumerate(operator._schema.arguments[: len(call.args)]):
        if str(argument.type) != "Tensor":
            continue
        args = list(on_npu(call.args))
        args[i] = None
        with pytest.raises(RuntimeError, match=r"None|must be given|no tensor arguments"):
            operator(*args, **on_npu(call.kwargs))


def test_every_operator_has_a_valid_call():
    own = re.compile(r"(?m)^(Autograd)?PrivateUse1.*registered at \S*csrc/ops/")
    wanted = {
        name
        for name in KNOWN
        if name.startswith(PUBLIC)
        or (name.startswith("aten::") and own.search(torch._C._dispatch_dump(name)))
    }
    assert "aten::mm" in wanted
    wanted -= {f"aten::{name}" for name in PYTORCHS_OWN.split()}
    wanted -= ONLY_WITH_OUT
    wanted -= {"aten::quantize_per_channel", "aten::quantize_per_tensor"}  # No plain results.
    missing = wanted - {call.operator for call in CALLS}
    assert not missing, f"valid_calls.py needs a call of {', '.join(sorted(missing))}"
