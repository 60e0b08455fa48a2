"""Decoding in a replayed graph, beside the time that reading the weights once takes.

With llama.cpp's `llama-bench` on the path, the same model is timed there too. It is another
process, so it runs before the rounds and not between them.
"""

import copy
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch
import transformers
from bench_eager import SMOLLM2_135M
from bench_limits import read
from harness import Case

PROMPT_TOKENS = 128
CACHE_TOKENS = 256


def decoder(model, **compiling):
    """Gives the logits of one token after the prompt, as often as it is called."""
    cache = transformers.StaticCache(model.config, max_cache_len=CACHE_TOKENS)
    tokens = torch.arange(PROMPT_TOKENS + 1, device=model.device)[None]
    token = tokens[:, -1:].clone()

    def step(token):
        # The cache goes by position, since transformers has renamed the argument.
        logits = model(token, None, None, cache).logits
        for layer in cache.layers:
            layer.cumulative_length.sub_(1)
        return logits

    with torch.no_grad():
        model(tokens[:, :-1], None, None, cache)
    run = torch.no_grad()(torch.compile(step, fullgraph=True, **compiling) if compiling else step)
    return lambda: run(token)


def captured(step):
    """As a server does: a replay then checks none of Dynamo's guards."""
    step()
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        logits = step()
    return lambda: (graph.replay(), logits)[1]


def write_gguf(model, path):
    """The weights' order within a head differs in llama.cpp, which costs nothing."""
    import gguf

    config = model.config
    file = gguf.GGUFWriter(path, "llama")
    file.add_block_count(config.num_hidden_layers)
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_vocab_size(config.vocab_size)
    file.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        values = weight.detach().to(torch.float16 if weight.dim() == 2 else torch.float32)
        file.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values.numpy())
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def llama_cpp_seconds(model):
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(model, path := Path(folder, "model.gguf"))
        options = f"-p 0 -n 32 -d {PROMPT_TOKENS} -r 7 -t {torch.get_num_threads()} -o json"
        done = subprocess.run(
            ["llama-bench", "-m", path, *options.split()], capture_output=True, check=True
        )
    rates = sorted(json.loads(done.stdout)[0]["samples_ts"])
    return 1 / rates[len(rates) // 2]


def cases():
    model = transformers.AutoModelForCausalLM.from_config(SMOLLM2_135M).bfloat16().eval()
    on_npu = copy.deepcopy(model).npu()
    weights = torch.cat([weight.detach().flatten() for weight in model.parameters()])
    exact = decoder(model.float())()
    for name, ours in {
        "NPUGraph": captured(decoder(on_npu, backend="npu")),
        "npugraph_ex": decoder(on_npu, backend="npugraph_ex"),
    }.items():

        def check(ours=ours):
            for _ in range(2):  # The second starts from what the first left.
                assert (ours().cpu().float() - exact).norm() < 0.05 * exact.norm()
            if shutil.which("llama-bench"):
                return f"llama.cpp at 16 bits takes {llama_cpp_seconds(model) * 1e3:.2f} ms"

        family = f"SmolLM2-135M decoding in {name}, bfloat16"
        peers = {"reading the weights once": lambda: read(weights)}
        yield Case(family, f"1 token after {PROMPT_TOKENS}", ours, peers, check, min_rounds=21)
