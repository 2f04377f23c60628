#!/usr/bin/env python3
"""Unpack real CUDA projects from their source distributions, running none of their code.

    fetch_corpus.py DEST [NAME==VERSION ...]     default: the projects below

They are other people's code: test against them, keep DEST out of the repository.
"""

import hashlib
import html
import io
import os
import re
import sys
import tarfile
from pathlib import Path
from urllib.parse import urldefrag, urljoin
from urllib.request import urlopen

from pip._internal.models.index import PyPI

PROJECTS = [
    "vllm==0.24.0",
    "causal-conv1d==1.7.0",
    "torch-scatter==2.1.2",
    "spatial-correlation-sampler==0.5.0",
    "flash-attn==2.8.3.post2",
    "torch-cluster==1.6.3",
    "torch-spline-conv==1.2.2",
    "nerfacc==0.5.3",
    "torchsort==0.1.10",
    "lightgbm==4.5.0",
]


def fetch(name: str, version: str, folder: Path) -> None:
    index = os.environ.get("PIP_INDEX_URL", PyPI.simple_url).rstrip("/")
    with urlopen(f"{index}/{name}/", timeout=120) as page:
        links = [
            urljoin(page.url, html.unescape(h)) for h in re.findall(r'href="([^"]+)"', page.read().decode())
        ]
    url, digest = next(link for link in map(urldefrag, links) if link.url.endswith(f"-{version}.tar.gz"))
    with urlopen(url, timeout=300) as download:
        data = download.read()
    if digest != f"sha256={hashlib.sha256(data).hexdigest()}":
        sys.exit(f"{name}: checksum mismatch")
    partial = folder.with_name(f".{name}.partial")
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        archive.extractall(partial, filter="data")
    next(partial.iterdir()).rename(folder)
    partial.rmdir()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for spec in sys.argv[2:] or PROJECTS:
        name, version = spec.split("==")
        folder = Path(sys.argv[1], name)
        if not folder.exists():
            fetch(name, version, folder)
        print(folder)
