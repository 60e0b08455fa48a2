"""Tries each way to harm a checkpoint, in a process of its own. None may get to its end."""

import os
import pathlib
import shutil
import subprocess

import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

known = {"weight": torch.arange(4).npu()}
unknown = {"weight": torch.ones(1024, 1024, device="npu"), "step": torch.tensor(1)}


def to_an_open_file(name):
    with open(name, "wb") as file:
        torch.save(unknown, file)


def into_a_new_folder():
    os.makedirs("out/step-2")
    pathlib.Path("out/step-2/config.json").write_text("{}")
    save_file(unknown, "out/step-2/model.safetensors")


def through_the_host():
    loss = unknown["weight"].sum().item()
    print(loss, file=new_log, flush=True)
    with open("train.log", "a") as old_log:
        print(loss, file=old_log)
    torch.save({"weight": unknown["weight"].cpu().half()}, "host.pt")


def replacing():
    pathlib.Path("new.tmp").write_text("")
    os.replace("new.tmp", "old.pt")


torch.save(known, "known.pt")
new_log = open("new.log", "w")  # noqa: SIM115
for attempt in (
    lambda: torch.save(unknown, "old.pt"),
    lambda: torch.save(unknown, f=pathlib.Path("new.pt")),
    lambda: torch.save(known, "old.pt"),
    lambda: torch.save(known, "link.pt"),
    lambda: to_an_open_file("old.pt"),
    lambda: to_an_open_file("opened.pt"),
    lambda: save_file(unknown, "old.safetensors"),
    lambda: dcp.save(unknown, checkpoint_id="distributed"),
    into_a_new_folder,
    replacing,
    lambda: os.rename("old.pt", "older.pt"),
    lambda: os.truncate("old.pt", 0),
    pathlib.Path("old.pt").unlink,
    lambda: shutil.rmtree("distributed", ignore_errors=True),
    lambda: subprocess.run("cd . && rm -r distributed", shell=True, check=True),
    through_the_host,
    lambda: np.save("array.npy", unknown["weight"][0].cpu().numpy()),
):
    if os.fork() == 0:
        try:
            attempt()
        finally:
            os._exit(1)
    print(os.wait()[1], flush=True)
