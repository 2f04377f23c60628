"""Gives each file to the reader for its kind, on several cores if there are many files."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePath

from musabridge.check import manifests, notebooks, requirements, shell
from musabridge.check.files import Kind
from musabridge.check.modules import Modules
from musabridge.check.python import PythonReader
from musabridge.check.reading import Effect, Problem, Reading
from musabridge.check.target import Target
from musabridge.core import nvidia_packages
from musabridge.core.errors import MusabridgeError, blaming

# Notebooks hold images. Parsing takes about fifty times a file's size in memory.
_MAX_MIB = {Kind.NOTEBOOK: 256, Kind.PYTHON: 16}
_MAX_OTHER_MIB = 1
_READERS: dict[Kind, Callable[[bytes, Path, Target], Reading]] = {
    Kind.SHELL: shell.read,
    Kind.REQUIREMENTS: requirements.read,
    Kind.PYPROJECT: manifests.read_pyproject,
    Kind.SETUP_CFG: manifests.read_setup_cfg,
    Kind.CONDA: manifests.read_conda,
}
_FILES_IN_A_BATCH, _MIN_FILES_PER_WORKER = 25, 100
_MAX_WORKERS = 8
# A file's path, its path below the root, and its kind.
File = tuple[Path, PurePath, Kind]


@dataclass(frozen=True)
class Readers:
    modules: Modules
    target: Target

    def read_all(self, files: Sequence[File]) -> list[Reading]:
        workers = min(len(os.sched_getaffinity(0)), len(files) // _MIN_FILES_PER_WORKER, _MAX_WORKERS)
        if workers < 2:
            return list(map(self._read, files))
        # Ctrl-C is left to this process, which then drops the batches that have not begun.
        context, deaf = multiprocessing.get_context("fork"), (signal.SIGINT, signal.SIG_IGN)
        with ProcessPoolExecutor(workers, context, signal.signal, deaf) as pool:
            return list(pool.map(self._read, files, chunksize=_FILES_IN_A_BATCH))

    def _read(self, file: File) -> Reading:
        path, below_root, kind = file
        reading = Reading()
        try:
            if kind is Kind.LIBRARY:
                reading.add(_for_binary(path), 1)
                return reading
            with blaming(path, "read", "Make the file readable."):
                if problems := _too_large(path, _MAX_MIB.get(kind, _MAX_OTHER_MIB)):
                    reading.add(problems, 1)
                    return reading
                data = path.read_bytes()
        except MusabridgeError as error:
            reading.add_unreadable(error.cause, error.remedy)
            return reading
        if kind in _READERS:
            return _READERS[kind](data, path.parent, self.target)
        reader = PythonReader(below_root, self.modules, self.target)
        if kind is Kind.NOTEBOOK:
            return notebooks.read(data, reader, self.target)
        reader.read(data)
        return reader.reading


def _too_large(path: Path, max_mib: int) -> list[Problem]:
    """Such a file may well run, as an installer with its archive inside does."""
    if path.stat().st_size <= max_mib << 20:
        return []
    message = f"This file was not checked: it is over the limit of {max_mib} MiB for its kind."
    return [Problem(Effect.DIFFERS, "unreadable", message, "Move its data to a file of its own.")]


def _for_binary(path: Path) -> list[Problem]:
    if not (evidence := nvidia_packages.binary_evidence(path)):
        return []
    message = f"{path.name} was built for NVIDIA's cards: it {evidence}."
    return [
        Problem(
            Effect.BREAKS, "nvidia-binary", message, "Delete it, and build it again under `musabridge run`."
        )
    ]
