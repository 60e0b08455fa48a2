"""`foothill run --dry`. The references are real runs, and files as they were before."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from support import ROOT, run

PROGRAMS = Path(__file__).parent / "programs"


def foothill_run(*words, **options):
    return run([sys.executable, "-m", "foothill", "run", *words], **options)


def reported(folder, *words, **options):
    """The finished command, and its run in the report."""
    report = folder.with_suffix(".json")
    done = foothill_run("--report", report, *words, cwd=folder, **options)
    return done, json.loads(report.read_text())["runs"][0]


def contents(folder):
    return {
        str(path.relative_to(folder)): path.is_file() and hash(path.read_bytes())
        for path in folder.rglob("*")
    }


def write_checkpoints(folder, size):
    state = {"weight": torch.zeros(size, size), "step": torch.tensor(7)}
    torch.save(state, folder / "old.pt")
    save_file(state, folder / "old.safetensors")
    with pytest.warns(UserWarning, match="single process"):
        dcp.save(state, checkpoint_id=folder / "distributed")


def test_values_placeholders_bounds_ranks_and_steps(tmp_path):
    write_checkpoints(tmp_path, 4096)
    options = "--dry", "--world", "16", "--rank", "10", "--steps", "2"
    page = tmp_path / "report.html"
    done, report = reported(tmp_path, *options, "--report", page, PROGRAMS / "values.py")
    assert done.stdout.splitlines() == ["step 0 0", "step 0 1", "step 1 0", "step 1 1"]
    dry = report["dry"]
    assert (dry["world"], dry["rank"], dry["steps"], dry["stopped_before"]) == (16, 10, 2, None)
    assert {"nonzero", "index", "masked_select"} < {bound["operator"] for bound in dry["bounds"]}
    reads = [it for it in dry["placeholders"] if "loss.item()" in it["source"]["code"]]
    assert [(it["operator"], it["count"]) for it in reads] == [("item", 3)]
    races = [it["source"]["code"] for it in report["findings"] if it["kind"] == "race"]
    assert races == ["x.add_(1)  # The race."]
    for text in (done.stderr, page.read_text()):
        assert "Dry run as rank 10 of 16: 2 optimizer steps." in text and "Bounds taken" in text


def test_no_file_is_harmed_and_none_is_made_up(tmp_path):
    write_checkpoints(tmp_path, 4)
    (tmp_path / "train.log").write_text("loss 2.5\n")
    (tmp_path / "link.pt").symlink_to("old.pt")
    before = contents(tmp_path)
    done, report = reported(tmp_path, "--dry", PROGRAMS / "saving.py")
    assert done.stdout.split() == ["0"] * 17
    after = contents(tmp_path)
    assert after.pop("known.pt") and after == before
    assert torch.load(tmp_path / "known.pt", "cpu")["weight"].tolist() == [0, 1, 2, 3]
    dry = report["dry"]
    assert dry["stopped_before"] == "save unknown values to old.pt"
    assert dry["stopped_at"]["code"] == 'lambda: torch.save(unknown, "old.pt"),'
    assert dry["kept_files"] == ["old.pt", "train.log"]
    assert dry["removed_files"] == ["new.log", "new.tmp", "opened.pt", "out/step-2/config.json"]


def test_a_program_that_clears_its_output_first_has_no_answer(tmp_path):
    (tmp_path / "out").mkdir()
    code = "import shutil; shutil.rmtree('out')"
    done = foothill_run("--dry", "-c", code, cwd=tmp_path, check=False)
    assert done.returncode == 1 and "where it would remove out." in done.stderr
    assert (tmp_path / "out").is_dir()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--steps 2", "--steps needs --dry"),
        ("--dry --steps 0", "--steps must be at least 1, but got 0"),
        ("--dry --rank 1", "--rank needs --world"),
        ("--dry --world 2 --rank 2", "--rank must be below --world (2), but got 2"),
        ("--dry --world 2 --nproc 2", "choose one"),
    ],
)
def test_bad_options(words, complaint):
    done = foothill_run(*words.split(), "-c", "pass", check=False)
    assert done.returncode == 2 and complaint in done.stderr


def compare_with_a_real_run(folder, models, real_options, *dry_options):
    def measure(*options):
        done, report = reported(folder, *options, PROGRAMS / "models.py", *models)
        found = {(it["kind"], it["operator"], it["source"]["line"]) for it in report["findings"]}
        return json.loads(done.stdout), found

    real, findings = measure(*real_options)
    assert any(kind == "precision" for kind, _, _ in findings)
    for options in dry_options:
        peaks, found = measure("--dry", *options)
        print(options, {name: f"{peaks[name] / peak - 1:+.2%}" for name, peak in real.items()})
        assert found == findings
        for name, peak in real.items():
            if name.startswith("masked"):
                assert peaks[name] >= peak
            else:
                assert peaks[name] == pytest.approx(peak, rel=0.01), name


def test_peaks_and_findings_are_those_of_a_real_run(tmp_path):
    compare_with_a_real_run(tmp_path, ["resnet", "llama", "sorted", "masked"], [], [])


@pytest.mark.slow
def test_the_same_on_two_ranks(tmp_path):
    ranks = ["--nproc", "2"]
    models = ["resnet", "llama", "sorted", "masked"]
    compare_with_a_real_run(tmp_path, models, ranks, ranks, ["--world", "2"])


@pytest.mark.slow
def test_trainers_checkpoints_survive(tmp_path):
    foothill_run(PROGRAMS / "trainer.py", cwd=tmp_path)
    before = contents(tmp_path)
    assert "out/checkpoint-6/model.safetensors" in before
    _, report = reported(tmp_path, "--dry", PROGRAMS / "trainer.py")
    assert report["dry"]["steps"] == 2 and "checkpoint-2" in report["dry"]["stopped_before"]
    assert contents(tmp_path) == before


def test_a_vocabulary_that_a_toy_model_hides_is_refused(tmp_path):
    code = """import torch, torch_npu
for vocabulary in (1000, 151936):
    x = torch.ones(4096, 8192, dtype=torch.int8, device="npu")
    head = torch.ones(8192, vocabulary, dtype=torch.int8, device="npu")
    scale = torch.ones(vocabulary, device="npu")
    logits = torch_npu.npu_quant_matmul(x, head, scale, output_dtype=torch.float16)
    print(*logits.shape)
"""
    done, report = reported(tmp_path, "--dry", "--chip", "950", "-c", code, check=False)
    assert done.returncode == 1 and done.stdout == "4096 1000\n"
    [refusal] = report["findings"]
    assert refusal["source"]["line"] == 6 and "at most 65535 columns" in refusal["detail"]


@pytest.mark.slow
@pytest.mark.parametrize("words", ["--world 64 llama_70b.py", "lora_8b.py"])
def test_the_examples_at_full_size(tmp_path, words):
    *options, name = words.split()
    code = "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]); "
    code += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = ["-m", "foothill", "run", "--dry", *options, ROOT / "examples" / name]
    done = run([sys.executable, "-c", code, sys.executable, *command], cwd=tmp_path)
    assert re.search(r"Dry run.*: 3 optimizer steps", done.stderr) and not os.listdir(tmp_path)
    assert int(done.stdout.split()[-1]) * 1024 < 4e9


@pytest.mark.slow
def test_every_operators_results_have_the_form_of_real_ones():
    folders = {"PYTHONPATH": f"{ROOT}/tests{os.pathsep}{ROOT}/tools"}
    done = foothill_run("--dry", PROGRAMS / "operators.py", "ascend", "aten", env=folders)
    differing = {line.split()[0] for line in done.stdout.splitlines()}
    # Two take a bound. The others have no Meta kernel, and a matrix of ones is singular.
    assert differing == {"nonzero", "argwhere", "linalg.lstsq", "linalg.lstsq.grad_oriented"}
