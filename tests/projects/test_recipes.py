"""The commands of docs/guide/frameworks.md, against the CPU. `scripts/check` runs these."""

import collections
import importlib.util
import json
import re
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file
from support import ROOT, run

pytestmark = pytest.mark.slow

GUIDE = (ROOT / "docs/guide/frameworks.md").read_text()
GATE = ["--fail-on", "refusal,defect,race,fallback"]
STEPS = 5
ON_THE_CPU = {
    **{"use_cpu": "true", "optim": "adamw_torch"},
    **{"per_device_train_batch_size": "8", "output_dir": "tiny/cpu"},
}


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    (folder / "examples").symlink_to(ROOT / "examples")
    run([sys.executable, "examples/recipes/make_tiny.py"], cwd=folder)
    return folder


def documented(file):
    """The options of `foothill run` in the guide's first command for that file, and the program."""
    found = re.search(rf"(?m)^foothill run ((?:--\w+ \d )*)(.*recipes/{file}.*)$", GUIDE)
    return found[1].split(), found[2].split()


def train(folder, command, check=True):
    """Gives the result, and how often each kind of optimiser stepped on each device."""
    log = folder / "spy.log"
    log.write_text("")
    env = dict(re.findall(r"(\w+)=(\w+)", re.search(r"(?m)^export .*", GUIDE)[0]))
    env |= {"PYTHONPATH": str(Path(__file__).with_name("spy")), "SPY_LOG": str(log)}
    env |= {f"{name}_CACHE": str(folder / "cache") for name in ("HF_DATASETS", "MODELSCOPE")}
    result = run(command, env=env, cwd=folder, timeout=1800, check=check)
    return result, collections.Counter(log.read_text().splitlines())


def on_foothill(*words):
    return [sys.executable, "-m", "foothill", "run", *GATE, *words]


def checkpoint(output):
    last = output / f"checkpoint-{STEPS}"
    history = json.loads((last / "trainer_state.json").read_text())["log_history"]
    [weights] = last.glob("*.safetensors")
    return [entry["loss"] for entry in history if "loss" in entry], load_file(weights)


def assert_same_training(losses, weights, wanted_losses, wanted_weights, tolerance=1e-4):
    assert len(losses) == STEPS and losses[-1] < losses[0] - 0.1
    assert losses == pytest.approx(wanted_losses, rel=tolerance)
    # Adam moves a weight by about the rate however small its gradient is, so rounding can send a
    # few astray. Hence the mean error, in units of the rate.
    errors = [(weights[name] - wanted).flatten() for name, wanted in wanted_weights.items()]
    assert torch.cat(errors).abs().mean() / 0.003 < 10 * tolerance


@pytest.mark.parametrize(
    "project, file, ranks, option",
    [
        pytest.param(project, file, ranks, option, marks=needs(module), id=project)
        for project, module, file, ranks, option in [
            ("trl", "trl", "trl_sft.py", 1, "--{} {}"),
            ("ms-swift", "swift", "ms_swift.yaml", 2, "--{} {}"),
            ("llama-factory", "llamafactory", "llama_factory.py", 2, "{}={}"),
        ]
    ],
)
def test_the_fused_optimiser_trains_as_adamw_does_on_the_cpu(folder, project, file, ranks, option):
    options, program = documented(file)
    _, steps = train(folder, on_foothill(*options, *program))
    assert steps == {f"NpuFusedAdamW npu:{rank}": STEPS for rank in range(ranks)}

    # Each step takes all eight chats, so it does not matter how they are dealt out.
    changes = " ".join(option.format(*change) for change in ON_THE_CPU.items()).split()
    python = [sys.executable] * program[0].endswith(".py")
    _, steps = train(folder, [*python, *program, *changes])
    assert steps == {"AdamW cpu": STEPS}
    assert_same_training(*checkpoint(folder / "tiny" / project), *checkpoint(folder / "tiny/cpu"))


@needs("llamafactory")
@pytest.mark.parametrize("project", ["llama-factory"])
def test_the_plain_command_is_told_that_it_loses_gradients(folder, project):
    command = ["llamafactory-cli", "train", "examples/recipes/llama_factory.yaml"]
    result, steps = train(
        folder,
        on_foothill("--devices", "1", *command, f"output_dir=tiny/plain-{project}"),
        check=False,
    )
    assert steps == {"NpuFusedAdamW npu:0": STEPS}
    assert result.returncode == 1 and re.search(r"defect +optim.NpuFusedAdamW", result.stderr)


@needs("deepspeed")
@pytest.mark.parametrize(
    "words, tolerance", [("", 1e-4), ("--stage 3", 1e-4), ("--bf16", 1e-2)], ids=str
)
def test_deepspeed_trains_as_a_plain_loop_does_on_the_cpu(folder, words, tolerance):
    options, program = documented("deepspeed_zero.py")
    result, steps = train(folder, on_foothill(*options, *program, *words.split()))
    assert steps == {"FusedAdam npu:0": STEPS, "FusedAdam npu:1": STEPS}
    losses = [float(loss) for loss in re.findall(r"(?m)^loss (\S+)", result.stdout)]
    weights = torch.load(folder / "tiny/deepspeed/pytorch_model.bin", map_location="cpu")
    assert_same_training(losses, weights, *plain_loop(folder / "tiny"), tolerance)


def plain_loop(tiny):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny / "model").train()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny / "model")
    lines = (tiny / "chats.jsonl").read_text().splitlines()
    chats = [json.loads(line)["messages"] for line in lines]
    tokens = tokenizer.apply_chat_template(chats, return_tensors="pt")["input_ids"]
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003, weight_decay=0.1)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses, model.state_dict()
