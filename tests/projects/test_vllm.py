"""vLLM and vllm-ascend, unchanged, against transformers. `scripts/check vllm` runs these."""

import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
import torch
import transformers
from projects import tiny_models
from support import run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("vllm_ascend"), reason="needs vllm-ascend"),
]
FOOTHILL = [sys.executable, "-m", "foothill", "run"]
LOCAL = {
    **{"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"},
    **{"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"},
}
GRAPHS = {"compilation_config": {"cudagraph_capture_sizes": [1, 2, 4]}}
EAGER = {"enforce_eager": True}
TWO_RANKS = {"tensor_parallel_size": 2}


def generate(folder, engine, chip="A2", words=(), strict=False):
    """Prompts are prefilled 160 tokens at a time, and the last shares two blocks with the first."""
    long, short, other = (torch.randint(2, 512, (n,)).tolist() for n in (300, 7, 40))
    limits = {"max_model_len": 512, "max_num_batched_tokens": 160, "max_num_seqs": 4}
    engine = limits | {"enable_prefix_caching": True, "num_gpu_blocks_override": 32} | engine
    job = {"engine": engine, "rounds": [[long, short, other], [long[:280] + short]]}
    (folder / "job.json").write_text(json.dumps(job))
    script = Path(__file__).with_name("vllm_generate.py")
    options = ["--chip", chip, "--report", "report.json", *["--lenient"] * (not strict)]
    command = [*FOOTHILL, *options, script, folder, *words]
    return run(command, env=LOCAL, cwd=folder, timeout=1800, check=not strict)


@pytest.mark.parametrize(
    "kind, chip, engine",
    [
        pytest.param(kind, chip, engine, id=f"{kind}-{chip}-{name}")
        for kind, chip, modes in [
            ("dense", "A2", "eager graphs ranks"),
            ("dense", "A3", "graphs"),
            ("dense", "310P", "eager graphs"),
            ("moe", "A2", "eager graphs experts"),
            ("mla", "A2", "eager graphs experts"),
            ("w8a8", "A2", "eager graphs ranks"),
        ]
        for name, engine in {
            **{"eager": EAGER, "graphs": GRAPHS, "ranks": GRAPHS | TWO_RANKS},
            "experts": GRAPHS | TWO_RANKS | {"enable_expert_parallel": True},
        }.items()
        if name in modes.split()
    ],
)
def test_small_models_match_transformers(tmp_path, kind, chip, engine):
    reference = tiny_models.save(
        kind, torch.float16 if chip == "310P" else torch.bfloat16, tmp_path
    )
    generate(tmp_path, engine | ({"quantization": "ascend"} if kind == "w8a8" else {}), chip)
    answers = json.loads((tmp_path / "answers.json").read_text())
    assert [answer["cached"] for answer in answers] == [0, 0, 0, 256]
    for answer in answers:
        tokens = torch.tensor(answer["tokens"])
        with torch.no_grad():
            logits = reference(torch.tensor([answer["prompt"] + answer["tokens"][:-1]])).logits
        logprobs = logits[0, -len(tokens) :].log_softmax(-1)
        chosen = logprobs.gather(1, tokens[:, None])[:, 0]
        # Logits have a deviation of 1 and are rounded to 2^-6, so a wrong step is off by about 3.
        torch.testing.assert_close(torch.tensor(answer["logprobs"]), chosen, rtol=0, atol=0.15)
        torch.testing.assert_close(chosen, logprobs.amax(1), rtol=0, atol=0.15)
    assert not refusals(tmp_path)  # So strict mode would have done the same.


def refusals(folder):
    [only] = json.loads((folder / "report.json").read_text())["runs"]
    return [f"{f['operator']}: {f['detail']}" for f in only["findings"] if f["kind"] == "refusal"]


def test_a_synchronisation_in_a_captured_layer_fails(tmp_path):
    tiny_models.save("dense", torch.bfloat16, tmp_path)
    assert generate(tmp_path, GRAPHS, words=["--plant"], strict=True).returncode != 0
    assert any("captur" in refusal for refusal in refusals(tmp_path))


def test_w8a8_with_a_float16_scale_fails(tmp_path):
    tiny_models.save("w8a8", torch.float16, tmp_path)
    result = generate(tmp_path, EAGER | {"quantization": "ascend"}, strict=True)
    assert result.returncode != 0
    assert any(r.startswith("npu_quant_matmul") and "scale" in r for r in refusals(tmp_path))


def test_the_readmes_server_gives_the_tokens_of_transformers(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    wanted = model.generate(**prompt, do_sample=False, max_new_tokens=16)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    body = {"messages": messages, "temperature": 0, "max_tokens": 16, "return_token_ids": True}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    command = [*FOOTHILL, "vllm", "serve", name, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=os.environ | LOCAL, cwd=tmp_path) as server:
        try:
            [choice] = ask_when_ready(request, server)["choices"]
        finally:
            server.send_signal(signal.SIGTERM)
    assert choice["token_ids"] == wanted[0, prompt["input_ids"].shape[1] :].tolist()


def ask_when_ready(request, server):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(3600):
        assert server.poll() is None, "the server has stopped"
        try:
            with direct.open(request, timeout=900) as response:
                return json.load(response)
        except urllib.error.URLError as error:
            if not isinstance(error.reason, ConnectionError):
                raise
            time.sleep(1)
    raise TimeoutError("the server did not start")
