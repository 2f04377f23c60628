"""Builds one project's wheel from its source, in the work folder.

The build sees the installed packages, and so the installed torch. Those of its own requirements that they
do not meet lie in a folder in front of them.
"""

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from build import BuildBackendException, BuildException, ProjectBuilder

from musabridge.compile_cache.cache import remove
from musabridge.core.errors import MusabridgeError
from musabridge.core.progress import Progress, showing
from musabridge.install import tools, wheels
from musabridge.install.recipe import Recipe
from musabridge.install.wheels import Metadata

_FORCING = re.compile(rb"""["']([A-Z0-9_]+_FORCE_BUILD)["'](?:, *["']\w*["'])?(?:\) *== *["'](\w+)["'])?""")

# Puts the packages that these requirements need, and that are not installed, into a folder.
Supply = Callable[[Sequence[str], Path], None]


def forcing_variables(script: bytes) -> dict[str, str]:
    """Without its switch, flash-attn's setup.py and its many copies download a wheel for CUDA."""
    return {name.decode(): value.decode() or "TRUE" for name, value in _FORCING.findall(script)}


class Project:
    def __init__(self, label: str, source: Path, folder: Path, recipe: Recipe, log: Path) -> None:
        self.recipe = recipe
        self._label, self._source, self._folder, self._log = label, source, folder, log
        self._overlay = folder / "build-requirements"
        self._progress: Progress | None = None

    def describe(self, supply: Supply) -> Metadata:
        """Compiles nothing, so that requirements that cannot be met show before the long build."""
        with self._backend(f"reading the requirements of {self._label}") as backend:
            declared = sorted(backend.build_system_requires)
            supply(declared, self._overlay)
            if asked := sorted(backend.get_requires_for_build("wheel")):
                supply([*declared, *asked], self._overlay)
            remove(self._folder / "metadata")
            info = Path(backend.metadata_path(self._folder / "metadata"))
            return Metadata.parse((info / "METADATA").read_text(encoding="utf-8", errors="replace"))

    def build(self, described: Metadata) -> Path:
        """The wheel gets the requirements of `described`."""
        self._label = f"{described.name} {described.version}"
        # setuptools stumbles over what an interrupted run has left there.
        for leftover in (*self._source.glob("build/bdist.*"), self._folder / "built"):
            remove(leftover)
        with self._backend(f"building {self._label}", after=0) as backend:
            built = Path(backend.build("wheel", self._folder / "built"))
        wheel = wheels.repack(built, self._folder / "wheel", described.requirements, self._extra_files())
        if evidence := wheels.cuda_evidence(wheel):
            raise MusabridgeError(
                f"The build of {self._label} gave a wheel for NVIDIA's cards: {evidence}.",
                "Remove that file from the source, or set the project's variable that makes it compile "
                "its kernels instead of downloading them.",
            )
        return wheel

    def _extra_files(self) -> Mapping[str, Path]:
        if not self.recipe.extra_files:
            return {}
        (folder := self._folder / "recipe").mkdir(exist_ok=True)
        with showing(f"compiling the kernels of {self._label}", after=0) as progress:
            return self.recipe.extra_files(self._source, folder, progress)

    @contextmanager
    def _backend(self, title: str, after: float | None = None) -> Iterator[ProjectBuilder]:
        try:
            # The backend's warnings would be raised again here. They are for the project's authors.
            with showing(title, after) as self._progress, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield ProjectBuilder(self._source, sys.executable, self._run)
        except BuildBackendException as error:
            if isinstance(error.exception, MusabridgeError):
                raise error.exception from None
            raise self._unusable(error) from None
        except BuildException as error:
            raise self._unusable(error) from None

    def _unusable(self, error: Exception) -> MusabridgeError:
        return MusabridgeError(
            f"{self._label} cannot be built: {str(error).strip().rstrip('.')}.",
            "Check the table [build-system] of its pyproject.toml.",
        )

    def _run(
        self, cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        script = self._source / "setup.py"
        hook, *others = os.environ["PYTHONPATH"].split(os.pathsep)
        variables = {
            **os.environ,
            **forcing_variables(script.read_bytes() if script.is_file() else b""),
            **self.recipe.variables,
            "PYTHONPATH": os.pathsep.join([hook, str(self._overlay), *others]),
            "PATH": os.pathsep.join([str(self._overlay / "bin"), *os.get_exec_path()]),
            "PYTHONUNBUFFERED": "1",
            **(extra_environ or {}),
        }
        tools.run(f"The build of {self._label}", cmd, self._log, self._progress, cwd, variables)
