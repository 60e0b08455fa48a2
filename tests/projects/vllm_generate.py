"""Generates with vLLM. The argument is a folder with a model and `job.json`, and for answers."""

import json
import sys
from pathlib import Path

from vllm import LLM, SamplingParams


def plant_synchronisation():
    from vllm_ascend.attention.attention_v1 import AscendAttentionBackendImpl

    stock = AscendAttentionBackendImpl.forward

    def forward(self, layer, query, *args, **kwargs):
        query.sum().item()
        return stock(self, layer, query, *args, **kwargs)

    AscendAttentionBackendImpl.forward = forward


def main(folder):
    job = json.loads((folder / "job.json").read_text())
    llm = LLM(str(folder), skip_tokenizer_init=True, **job["engine"])
    greedy = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True, logprobs=0)
    answers = []
    for prompts in job["rounds"]:
        for request in llm.generate([{"prompt_token_ids": each} for each in prompts], greedy):
            [output] = request.outputs
            steps = zip(output.token_ids, output.logprobs, strict=True)
            answers.append(
                {
                    "prompt": request.prompt_token_ids,
                    "tokens": list(output.token_ids),
                    "logprobs": [step[token].logprob for token, step in steps],
                    "cached": request.num_cached_tokens,
                }
            )
    (folder / "answers.json").write_text(json.dumps(answers))


if "--plant" in sys.argv:
    import vllm_ascend.ops  # noqa: F401

    plant_synchronisation()
if __name__ == "__main__":
    main(Path(sys.argv[1]))
