"""Forks, threads, interrupts and exits."""

import ctypes
import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.multiprocessing as mp
import torch_npu
from support import findings, in_fork, run, run_python, use_chip
from torch import nn

ON = {"FOOTHILL_CHIP": "A2"}
NZ = 29


def small_model():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.GroupNorm(2, 4), nn.Flatten()),
        nn.Linear(64, 3),
    )


def in_a_plain_fork(body):
    """Unlike in_fork's, this child cannot have the device."""
    child = mp.get_context("fork").Process(target=body)
    child.start()
    child.join()
    assert child.exitcode == 0, "the captured output has the traceback"


def test_a_forked_child_cannot_use_its_parents_device():
    inherited = [torch.ones(2, device="npu")]

    def child():
        assert torch.npu.is_available() and torch.npu.device_count() == 2
        assert torch.npu._is_in_bad_fork() and not torch.npu.is_initialized()
        torch.manual_seed(0)
        torch.npu.empty_cache()
        torch.npu.memory_allocated()
        layer = nn.Linear(2, 2)
        layer(torch.ones(2)).sum().backward()
        for use in [
            lambda: torch.ones(1).npu(),
            lambda: inherited[0].sin(),
            lambda: torch.npu.set_device(0),
            torch.npu.current_device,
            torch.npu.get_soc_version,
            torch.npu.Stream,
            torch.npu.synchronize,
            torch.accelerator.synchronize,
        ]:
            with pytest.raises(RuntimeError, match="Cannot re-initialize NPU in forked subprocess"):
                use()
        inherited.clear()

    in_a_plain_fork(child)
    assert torch.npu.is_initialized() and inherited[0].sum() == 2


def test_a_lenient_child_goes_on_after_one_finding():
    use_chip("A2", lenient=True)
    x = torch.ones(2, device="npu")
    with findings() as found:
        in_a_plain_fork(lambda: x.sin().cos())
    assert [(it.kind.value, it.count) for it in found] == [("refusal", 1)]


def test_which_questions_start_the_device():
    code = """
        import multiprocessing, os, torch, torch_npu.testing.testcase

        def use():
            try:
                torch.ones(1, device="npu")
            except RuntimeError:
                os._exit(1)

        def stops_children(question):
            if (parent := os.fork()) == 0:
                eval(question, vars(torch.npu) | {"torch": torch})
                child = multiprocessing.get_context("fork").Process(target=use)
                child.start()
                child.join()
                os._exit(10 + child.exitcode)
            return os.waitstatus_to_exitcode(os.waitpid(parent, 0)[1]) - 10

        for question in input().split():
            print(stops_children(question), end="", flush=True)
    """
    harmless = [
        "is_available()",
        "device_count()",
        "get_device_name(0)",
        "torch.manual_seed(1)",
        "memory_allocated()",
        "empty_cache()",
        "set_compile_mode(False)",
        "is_initialized()",
    ]
    starting = [
        "current_device()",
        "get_device_name()",
        "get_device_properties(0)",
        "is_bf16_supported()",
        "set_device(1)",
        "mem_get_info(0)",
        "get_rng_state()",
        "torch.empty(0).npu()",
    ]
    answers = run_python(code, env=ON, input=" ".join(harmless + starting)).stdout
    assert answers == "0" * len(harmless) + "1" * len(starting)


def test_a_child_forked_after_parallel_work_can_do_its_own():
    torch.set_num_threads(2)
    x = torch.randn(384, 384, device="npu")

    def work():
        return (x @ x).sin()  # An own kernel, and one of PyTorch's.

    expected = work()

    def child():
        assert torch.get_num_threads() == 2
        assert torch.equal(work(), expected)

    in_fork(child)
    assert torch.equal(work(), expected)


def test_a_child_can_seed_while_a_thread_of_its_parent_draws():
    noise = torch.empty(2**22, device="npu")
    started, stop = threading.Event(), threading.Event()

    def draw():
        while not stop.is_set():
            started.set()
            noise.normal_()

    def child():
        torch.npu.manual_seed_all(1)
        assert torch.rand(3, device="npu").max() < 1

    with ThreadPoolExecutor(1) as pool:
        pool.submit(draw)
        try:
            started.wait()
            for _ in range(3):
                in_fork(child)
        finally:
            stop.set()


def test_share_memory_shares_with_a_forked_child_and_still_counts():
    before = torch.npu.memory_allocated()
    weight = torch_npu.npu_format_cast(torch.ones(32, 32, device="npu").half(), NZ)
    x = torch.ones(32, 32, device="npu").half()
    assert (x @ weight).unique().tolist() == [32]
    counted = torch.npu.memory_allocated()
    weight.share_memory_()
    assert (torch.npu.memory_allocated(), torch_npu.get_npu_format(weight)) == (counted, NZ)
    assert (x @ weight).unique().tolist() == [32]
    in_fork(lambda: weight.add_(1))
    assert (x @ weight).unique().tolist() == [64]
    with pytest.raises(RuntimeError, match="not resizable"):
        weight.resize_(2**16)
    weight = x = None
    assert torch.npu.memory_allocated() == before


def test_a_queue_carries_shared_tensors_by_reference():
    layer = nn.Linear(2, 2).npu(1).share_memory()
    queue = mp.get_context("fork").SimpleQueue()
    queue.put((layer, layer.weight.detach()[1], torch.empty(0, device="npu").share_memory_()))
    received, row, empty = queue.get()
    assert (row.device, empty.shape) == (torch.device("npu:1"), (0,))
    nn.init.ones_(received.weight)
    row.add_(1)
    assert layer.weight.tolist() == [[1, 1], [2, 2]]


@pytest.mark.slow
def test_spawned_workers_share_a_model_and_return_batches(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import torch\n"
        "def add_one(rank, tensor):\n"
        "    tensor[rank] += 1\n"
        "if __name__ == '__main__':\n"
        "    shared = torch.zeros(2, device='npu').share_memory_()\n"
        "    torch.multiprocessing.spawn(add_one, (shared,), nprocs=2)\n"
        "    loader = torch.utils.data.DataLoader(\n"
        "        list(shared), 2, num_workers=1, multiprocessing_context='spawn')\n"
        "    print(*loader)\n"
    )
    assert run([sys.executable, program], env=ON).stdout == "tensor([1., 1.], device='npu:0')\n"


def test_a_dlpack_alias_keeps_the_memory_alive():
    before = torch.npu.memory_allocated()
    alias = torch.from_dlpack(torch.ones(100, device="npu"))
    assert torch.npu.memory_allocated() == before + 512
    assert torch.zeros(100, device="npu").sum() == 0 and alias.sum() == 100
    del alias
    assert torch.npu.memory_allocated() == before


def test_many_threads_get_the_results_of_one():
    weight = torch_npu.npu_format_cast(torch.randn(3, 40, device="npu").half(), NZ)
    images = torch.randn(20, 2, 6, 6)

    def train(model):
        torch.set_num_threads(1)
        with torch.npu.stream(torch.npu.Stream()):
            optimizer = torch.optim.SGD(model.npu().parameters(), 0.01)
            for _ in range(5):
                optimizer.zero_grad()
                (model(images.npu()).half() @ weight).float().square().mean().backward()
                optimizer.step()
                torch.npu.empty_cache()
        return nn.utils.parameters_to_vector(model.parameters()).tolist()

    expected = train(small_model())
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(train, [small_model() for _ in range(16)])) == [expected] * 16


def test_ctrl_c_stops_a_loop_of_kernels_and_loses_nothing():
    def child():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        gc.callbacks.clear()  # An interrupt inside Hypothesis's callback would be swallowed.
        model, images = small_model().npu(), torch.randn(512, 2, 6, 6, device="npu")

        def gradient():
            return torch.autograd.grad(model(images).square().sum(), model[0].weight)[0]

        expected = gradient()
        before = torch.npu.memory_allocated()
        for delay in range(1, 11):
            try:
                threading.Timer(delay / 500, os.kill, (os.getpid(), signal.SIGINT)).start()
                while True:
                    gradient()
            except KeyboardInterrupt:
                pass
            assert torch.npu.memory_allocated() == before
            assert torch.equal(gradient(), expected)
        # An interrupted operator must not have left the chip's rules switched off.
        assert images.double().dtype == torch.float32

    in_fork(child)


LIVE_AT_EXIT = """
import ctypes, sys, threading, torch, torch_npu

x = torch.ones(256, 256, device="npu:1", requires_grad=True)
weight = torch_npu.npu_format_cast(x.detach().half(), 29)
(x @ x).sum().backward()
cycle = [x.half() @ weight, torch.to_dlpack(x.grad), torch.ones(3).pin_memory()]
cycle += [cycle, torch.npu.Event(), torch.Generator("npu"), x.grad.clone().share_memory_()]
ctypes.pythonapi.Py_IncRef(ctypes.py_object(x.sin()))
local = threading.local()
local.tensor = x.cos()

def hold(tensor):
    ready.set()
    threading.Event().wait()

ready = threading.Event()
threading.Thread(target=hold, args=(x.exp(),), daemon=True).start()
ready.wait()
sys.exit(7)
"""


def test_exit_with_live_tensors():
    result = run_python(LIVE_AT_EXIT, env=ON, check=False)
    assert (result.returncode, result.stderr) == (7, "")


@pytest.mark.slow
def test_200_short_processes_exit_cleanly():
    def one(index):
        # Every tenth also keeps a journal of findings.
        launcher = ["-m", "foothill", "run"] if index % 10 == 0 else []
        result = run([sys.executable, *launcher, "-c", LIVE_AT_EXIT], env=ON, check=False)
        return result.returncode, "" if launcher else result.stderr

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(one, range(200))) == {(7, "")}


def host_bytes_in_use():
    """What malloc has handed out and not got back. Unlike the resident size, it is exact."""

    class Mallinfo(ctypes.Structure):
        _fields_ = [("fields", ctypes.c_size_t * 10)]

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Mallinfo
    fields = mallinfo().fields
    return fields[4] + fields[7]  # hblkhd and uordblks


@pytest.mark.parametrize("steps", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_training_keeps_memory_flat(steps):
    torch.set_num_threads(1)
    model = small_model().npu()
    model[-1].weight.data = torch_npu.npu_format_cast(model[-1].weight.data, NZ)
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler("npu")

    def train(steps):
        for step in range(steps):
            images = torch.randn(16 + step % 10, 2, 6, 6).pin_memory().npu(non_blocking=True)
            optimizer.zero_grad()
            with torch.autocast("npu"):
                loss = model(images).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            with pytest.raises(RuntimeError):
                torch_npu.npu_group_norm_silu(images, None, None, 3)
        gc.collect()
        return torch.npu.memory_allocated(), torch.npu.memory_reserved(), host_bytes_in_use()

    *device_before, host_before = train(50)
    *device_after, host_after = train(steps)
    assert device_after == device_before
    assert host_after - host_before < 2**17
