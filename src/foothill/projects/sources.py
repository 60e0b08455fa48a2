"""Installs source releases without their requirements, which name packages that need a card."""

import hashlib
import html
import importlib.metadata
import io
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_PIP = [sys.executable, "-m", "pip"]


@dataclass(frozen=True)
class Source:
    file: str
    sha256: str
    environment: dict[str, str]  # For its build.
    requirements: str = ""  # A file in it that can be installed as it is.
    left_out: Sequence[str] = ()  # Paths that are never unpacked.


def install(sources: Sequence[Source], packages: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="foothill-") as scratch:
        folders = [unpack(source, _download(source), Path(scratch)) for source in sources]
        # Foothill is built for the PyTorch that is there, so pip must not replace it.
        wanted = [f"torch=={importlib.metadata.version('torch')}", *packages]
        for source, folder in zip(sources, folders, strict=True):
            wanted += ["-r", str(folder / source.requirements)] * bool(source.requirements)
        subprocess.run([*_PIP, "install", *wanted], check=True)
        for source, folder in zip(sources, folders, strict=True):
            command = [*_PIP, "install", "--no-deps", "--no-build-isolation", str(folder)]
            subprocess.run(command, env=os.environ | source.environment, check=True)


def unpack(source: Source, archive: bytes, scratch: Path) -> Path:
    if (digest := hashlib.sha256(archive).hexdigest()) != source.sha256:
        raise OSError(f"{source.file} must have the SHA-256 {source.sha256}, but has {digest}")
    top = source.file.removesuffix(".tar.gz")

    def keep(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
        path = PurePosixPath(member.name)
        unwanted = any(path.is_relative_to(f"{top}/{each}") for each in source.left_out)
        return None if unwanted else tarfile.data_filter(member, folder)

    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch, filter=keep)
    return scratch / top


def _download(source: Source) -> bytes:
    """From pip's index. `pip download` would unpack all of it, and run its setup.py."""
    print(f"Downloading {source.file}", flush=True)
    project = source.file.partition("-")[0].replace("_", "-")
    with urllib.request.urlopen(f"{_index()}/{project}/", timeout=60) as page:
        link = re.search(rf'href="((?:[^"]*/)?{re.escape(source.file)})[#"]', page.read().decode())
    if link is None:
        raise OSError(f"{page.url} does not list {source.file}")
    url = urllib.parse.urljoin(page.url, html.unescape(link[1]))
    with urllib.request.urlopen(url, timeout=60) as file:
        archive: bytes = file.read()
    return archive


def _index() -> str:
    """pip's help gives the index that its files and variables have chosen."""
    text = subprocess.check_output(
        [*_PIP, "download", "--help"], env=os.environ | {"COLUMNS": "9999"}, text=True
    )
    found = re.search(r"--index-url .*?\(default (\S+)\)", text, re.DOTALL)
    if found is None:
        raise OSError("pip does not say which index it uses")
    return found[1].rstrip("/")
