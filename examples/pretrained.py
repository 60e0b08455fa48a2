"""Runs pretrained ResNet-50 and GPT-2 on the npu, and compares their answers with the CPU's.

The first run downloads about 650 MB from huggingface.co. The photographs ship with scikit-learn;
they are by danielbuechele and vultilion (Flickr, CC BY 2.0).
"""

import argparse
import copy
import sys

import numpy as np
import torch
import torch_npu  # noqa: F401
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images
from transformers import AutoModelForCausalLM, AutoModelForImageClassification, AutoTokenizer


def to_pixels(photos):
    """ImageNet's usual input: 224 by 224, standardised by channel."""
    crops = [ImageOps.fit(photo.convert("RGB"), (224, 224)) for photo in photos]
    pixels = (np.stack(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).float().contiguous()


@torch.no_grad()
def classify(cpu_model, model, pixels):
    top = model(pixels.npu()).logits.softmax(dim=-1)[0].topk(5)
    for probability, label in zip(top.values.tolist(), top.indices.tolist(), strict=True):
        print(f"  {probability:6.1%}  {model.config.id2label[label]}")
    return top.indices.tolist() == cpu_model(pixels).logits[0].topk(5).indices.tolist()


def fine_tune(model, pixels, steps):
    """Teaches the model new labels for the photographs and their mirror images."""
    labels = torch.arange(len(pixels), device="npu").repeat(2)
    pixels = torch.cat([pixels, pixels.flip(-1)]).npu()
    optimizer = torch.optim.SGD(model.train().parameters(), lr=0.01, momentum=0.9)
    for step in range(steps):
        optimizer.zero_grad()
        loss = model(pixels, labels=labels).loss
        loss.backward()
        optimizer.step()
        print(f"  step {step + 1}: loss {loss.item():.3f}")


def generate(prompt, tokens):
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2", dtype=torch.float32)
    inputs = tokenizer(prompt, return_tensors="pt")
    greedy = {"max_new_tokens": tokens, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
    expected = model.generate(**inputs, **greedy)[0].tolist()
    actual = model.npu().generate(**inputs.to("npu"), **greedy)[0].tolist()
    print(f"  {tokenizer.decode(actual)!r}")
    return actual == expected


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", type=Image.open, help="a photograph of your own to classify")
    parser.add_argument("--prompt", default="From the foothills, the mountain looked")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--steps", type=int, default=4)
    options = parser.parse_args()

    photos = [Image.fromarray(image) for image in load_sample_images().images]
    pixels = to_pixels([options.image or photos[0], photos[1]])
    cpu_model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    model = copy.deepcopy(cpu_model).npu()

    print(f"ResNet-50 on {torch.npu.get_device_name()}")
    same_classes = classify(cpu_model, model, pixels[:1])
    print(f"Top five classes equal the CPU's: {same_classes}\n\nFine-tuning")
    fine_tune(model, pixels, options.steps)
    print("\nGPT-2")
    same_tokens = generate(options.prompt, options.tokens)
    print(f"Greedy tokens equal the CPU's: {same_tokens}")
    sys.exit(0 if same_classes and same_tokens else 1)


if __name__ == "__main__":
    main()
