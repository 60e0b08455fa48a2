import csv
import json
import resource
import threading

import pytest
import torch
import torch_npu
from support import in_fork
from torch_npu import profiler
from torch_npu.profiler import ProfilerAction, ProfilerActivity


def work():
    x = torch.ones(3, 5).npu()
    return torch_npu.npu_linear(x, x)


def names_in(trace):
    return [event["name"] for event in json.loads(trace.read_text())["traceEvents"]]


def test_each_cycle_writes_a_trace_and_a_table(tmp_path):
    config = profiler._ExperimentalConfig(
        export_type=[profiler.ExportType.Text],
        profiler_level=profiler.ProfilerLevel.Level1,
        aic_metrics=profiler.AiCMetrics.PipeUtilization,
    )
    with profiler.profile(
        activities=[ProfilerActivity.CPU, ProfilerActivity.NPU],
        schedule=profiler.schedule(1, 2, warmup=1, repeat=2),
        on_trace_ready=profiler.tensorboard_trace_handler(tmp_path / "new", "rank0"),
        record_shapes=True,
        experimental_config=config,
    ) as session:
        for _ in range(10):
            work()
            session.step()
    steps = []
    for output in (tmp_path / "new").glob("rank0_*_ascend_pt/ASCEND_PROFILER_OUTPUT"):
        names = names_in(output / "trace_view.json")
        steps.append(sorted(name for name in names if name.startswith("ProfilerStep")))
        with open(output / "operator_details.csv") as file:
            rows = [row for row in csv.DictReader(file) if row["Name"] == "npu::npu_linear"]
        assert [row["Input Shapes"] for row in rows] == ["[[3, 5], [3, 5], []]"] * 2
    assert sorted(steps) == [[f"ProfilerStep#{n}" for n in pair] for pair in ((2, 3), (6, 7))]


def test_results_can_wait_for_analyse(tmp_path):
    handler = profiler.tensorboard_trace_handler(str(tmp_path), analyse_flag=False)
    session = profiler.profile(activities=[ProfilerActivity.NPU], on_trace_ready=handler)
    session.start()
    work()
    session.stop()
    assert not list(tmp_path.glob("*/ASCEND_PROFILER_OUTPUT"))
    profiler.profiler.analyse(tmp_path)
    (trace,) = tmp_path.glob("*/ASCEND_PROFILER_OUTPUT/trace_view.json")
    assert "npu::npu_linear" in names_in(trace)
    with pytest.raises(FileNotFoundError, match="holds no folder"):
        profiler.profiler.analyse(tmp_path / "elsewhere")


def test_exports(tmp_path):
    with profiler.profile(record_shapes=True, profile_memory=True, with_stack=True) as session:
        session.add_metadata("model", 'the "first"')
        kept = work() + torch.empty(1 << 18, 1, 1, device="npu")
        kept.sum()
    session.export_chrome_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["model"] == 'the "first"'
    session.export_stacks(tmp_path / "stacks.txt", "self_npu_time_total")
    assert "test_profiler.py" in (tmp_path / "stacks.txt").read_text()
    session.export_memory_timeline(tmp_path / "memory.json")
    _, sizes = json.loads((tmp_path / "memory.json").read_text())
    assert max(map(sum, sizes)) >= kept.nbytes
    with pytest.raises(IsADirectoryError):
        session.export_chrome_trace(tmp_path)
    assert not hasattr(session, "key_averages")


@pytest.mark.parametrize("export", ["chrome_trace", "stacks", "memory_timeline"])
def test_a_failed_export_leaves_the_old_file(tmp_path, export):
    with profiler.profile(record_shapes=True, profile_memory=True, with_stack=True) as session:
        work()
    (path := tmp_path / "old.json").write_text("old")

    def on_a_full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))
        with pytest.raises(OSError):
            getattr(session, f"export_{export}")(path)

    in_fork(on_a_full_disk)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_other_threads_are_recorded(tmp_path):
    def child():
        profiler.profile.enable_profiler_in_child_thread()
        work()
        profiler.profile.disable_profiler_in_child_thread()

    with profiler.profile() as session:
        thread = threading.Thread(target=child)
        thread.start()
        thread.join()
    session.export_chrome_trace(tmp_path / "trace.json")
    assert "npu::npu_linear" in names_in(tmp_path / "trace.json")


def test_schedule_takes_active_second():
    action_at = profiler.schedule(1, 2, 1, 1, 1)
    assert [action_at(step).value for step in range(6)] == [0, 0, 1, 2, 3, 0]
    assert action_at(4) is ProfilerAction.RECORD_AND_SAVE
    with pytest.raises(ValueError, match=r"negative, but got -1\n.*ERR04003"):
        action_at(-1)


def test_bad_options():
    assert profiler.supported_export_type() == {"db", "text"}
    with pytest.raises(ValueError, match="active must be an integer of at least 1, but got 0"):
        profiler.schedule(1, 0)
    with pytest.raises(ValueError, match=r"profiler_level must be from .* but got 'Level9'"):
        profiler._ExperimentalConfig("Level9")
    with pytest.raises(ValueError, match="activities must be"):
        profiler.profile(activities=["npu"])
    with pytest.warns(UserWarning, match="writes no database"):
        profiler._ExperimentalConfig(export_type=profiler.ExportType.Db)
    with pytest.raises(RuntimeError, match="recorded nothing"):
        profiler.profile().export_chrome_trace("unwritten.json")
