"""A running job is profiled when its settings file changes."""

import json
import os

import pytest
import torch
from torch_npu.profiler import dynamic_profile

from foothill.profiler import dynamic


@pytest.fixture
def edit(tmp_path, monkeypatch):
    monkeypatch.setattr(dynamic, "_job", dynamic._Job())
    dynamic_profile.init(str(tmp_path / "watched"))
    file = tmp_path / "watched" / "profiler_config.json"

    def change(**settings):
        later = file.stat().st_mtime_ns + 10**9
        file.write_text(
            json.dumps(json.loads(file.read_text()) | {"prof_dir": str(tmp_path)} | settings)
        )
        os.utime(file, ns=(later, later))

    return change


def train(steps):
    for number in steps:
        with torch.profiler.record_function(f"work {number}"):
            torch.ones(2, device="npu").neg()
        dynamic_profile.step()


def profiled(folder):
    traces = [json.loads(it.read_text()) for it in folder.glob("*_ascend_pt/FRAMEWORK/trace.json")]
    names = [event["name"] for trace in traces for event in trace["traceEvents"]]
    return sorted(int(name[5:]) for name in names if name.startswith("work "))


def test_an_edit_chooses_the_steps(edit, tmp_path):
    train(range(2))
    edit(start_step=4, warmup=1, active=2, experimental_config={"aic_metrics": "AiCoreNone"})
    train(range(2, 9))
    assert profiled(tmp_path) == [5, 6]
    edit(start_step=-1, warmup=0, active=1)
    train(range(9, 12))
    assert profiled(tmp_path) == [5, 6, 10]


def test_a_resumed_job_and_a_start_by_hand(edit, tmp_path):
    dynamic_profile.set_state({"cur_step": 100})
    edit(start_step=101)
    train(range(100, 103))
    dynamic_profile.start()
    train(range(103, 105))
    assert profiled(tmp_path) == [101, 103]


def test_other_ranks_and_bad_settings_leave_the_job_alone(edit, tmp_path):
    edit(start_step=1, is_rank=True, rank_list=[3])
    train(range(3))
    for settings in {"start_step": 1}, {"start_step": -1, "active": 0}, {"start_step": "soon"}:
        edit(is_rank=False, **settings)
        with pytest.warns(UserWarning, match="dynamic_profile"):
            train([3])
    train(range(2))
    assert profiled(tmp_path) == []
