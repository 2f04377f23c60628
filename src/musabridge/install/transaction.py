"""Installs wheels so that the environment gets all of them or none.

pip installs them into a copy of the folder tree. Their files are then moved into place under a journal.
"""

import errno
import fcntl
import json
import os
import site
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path

from musabridge.compile_cache.cache import NO_LOCKS
from musabridge.core.atomic import atomic_write
from musabridge.core.errors import MusabridgeError
from musabridge.core.progress import say, showing
from musabridge.install import tools, undo, wheels
from musabridge.install.index import Index
from musabridge.install.installed import Installed, files_of

_FOLDER = ".musabridge-install"


@dataclass(frozen=True)
class Destination:
    packages: Path
    is_users: bool

    @classmethod
    def choose(cls, index: Index) -> "Destination":
        """As pip chooses."""
        is_managed = (Path(sysconfig.get_path("stdlib")) / "EXTERNALLY-MANAGED").exists()
        if is_managed and sys.prefix == sys.base_prefix and not index.switch("break-system-packages"):
            raise MusabridgeError(
                f"The packages of {sys.executable} are managed by the system.",
                "Use a virtual environment, or set PIP_BREAK_SYSTEM_PACKAGES=1.",
            )
        packages = Path(sysconfig.get_path("purelib"))
        if os.access(packages, os.W_OK) and not index.switch("user"):
            return cls(packages, is_users=False)
        if site.ENABLE_USER_SITE:
            return cls(Path(site.getusersitepackages()), is_users=True)
        raise MusabridgeError(f"{packages} cannot be written.", "Use an environment that you can write to.")

    @contextmanager
    def held(self) -> Iterator[int]:
        """Keeps other installations out, and takes back one that a loss of power cut short."""
        self.packages.mkdir(parents=True, exist_ok=True)
        lock = os.open(self.packages, os.O_RDONLY)
        try:
            with showing("waiting for another `musabridge install` in this environment"):
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX)
                except OSError as error:
                    if error.errno not in (
                        *NO_LOCKS,
                        errno.EBADF,
                    ):  # NFS locks only what is open for writing.
                        raise
            if undo.settle(self.packages / _FOLDER):
                say("took back an installation that was cut short")
            yield lock
        finally:
            os.close(lock)

    def install(self, new: Sequence[Path], installed: Installed, lock: int, log: Path) -> None:
        folder = self.packages / _FOLDER
        with _guarded(folder, lock):
            staged = self._stage(new, folder, log)
            names = [wheels.metadata(each).name for each in new]
            replaced = map(installed.distributions.get, names)
            old = {path for each in replaced if each and self._holds(each) for path in _removable(each)}
            _protect([each for name, each in installed.kept.items() if name not in names], {*staged, *old})
            _exchange(folder, staged, old)

    def _holds(self, distribution: Distribution) -> bool:
        """One that lies elsewhere, as in the system's packages, is only hidden by the new one."""
        own = [self.packages, *([] if self.is_users else [Path(sysconfig.get_path("platlib"))])]
        return Path(str(distribution.locate_file(""))).resolve() in [each.resolve() for each in own]

    def _stage(self, new: Sequence[Path], folder: Path, log: Path) -> dict[Path, Path]:
        """Each file, by the place where it belongs."""
        links, root = folder / "wheels", folder / "root"
        links.mkdir()
        for wheel in new:
            (links / wheel.name).symlink_to(wheel)
        # By name, or pip would record the work folder as each package's origin.
        names = [f"{each.name}=={each.version}" for each in map(wheels.metadata, new)]
        options = ["--no-deps", "--no-index", "--ignore-installed", "--no-warn-script-location"]
        options += [f"--root={root}", f"--find-links={links}", *["--user"] * self.is_users]
        variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("PIP_") or "COMPILE" in name
        }
        variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        with showing(f"installing {len(new)} package{'s' * (len(new) > 1)}", after=0):
            command = [sys.executable, "-m", "pip", "install", *options, *names]
            tools.run("pip", command, log, folder=links, variables=variables)
        files = (path for path in root.rglob("*") if not path.is_dir())
        return {_real(Path("/") / path.relative_to(root)): path for path in files}


@contextmanager
def _guarded(folder: Path, lock: int) -> Iterator[None]:
    """A process of its own session ends the transaction, so that this happens after `kill -9` too."""
    command = [sys.executable, "-I", "-S", undo.__file__, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, pass_fds=[lock]) as guard:
        try:
            (folder / undo.BACKUP).mkdir(parents=True)
            yield
        finally:
            guard.communicate()
    if guard.returncode:
        raise MusabridgeError(
            f"{folder} was left behind.", "Run the command again, which clears it up first."
        )


def _real(path: Path) -> Path:
    """A file has one name, although lib64 is a link to lib."""
    return path.parent.resolve() / path.name


def _removable(distribution: Distribution) -> Iterator[Path]:
    if distribution.read_text("RECORD") is None:
        raise MusabridgeError(
            f"{distribution.name} {distribution.version} must be replaced, but has no record of its files.",
            "Remove it with the tool that installed it, or use a virtual environment.",
        )
    for path in map(_real, files_of(distribution)):
        yield path
        if path.suffix == ".py":
            yield from (path.parent / "__pycache__").glob(f"{path.stem}.*.pyc")


def _protect(kept: Sequence[Distribution], touched: set[Path]) -> None:
    """Another distribution may ship the same files, as pytorch-triton does triton's."""
    names = {path.name for path in touched if path.suffix != ".pyc"}
    for distribution in kept:
        # Some ship folders such as `tests` too, which any package may overwrite.
        for path in files_of(distribution, only_own_packages=True):
            if path.name in names and _real(path) in touched:
                raise MusabridgeError(
                    f"The installation would change {path}, a file of {distribution.name}.",
                    "Install with --no-deps, and then only the requirements that leave it alone.",
                )


def _exchange(folder: Path, staged: dict[Path, Path], old: set[Path]) -> None:
    if clash := next((path for path in staged if path.is_dir()), None):
        raise MusabridgeError(f"{clash} is a folder, and a package has a file there.", "Uninstall its owner.")
    leaving = [path for path in {*old, *staged} if path.is_symlink() or path.is_file()]
    folders = sorted(each for each in {up for path in staged for up in path.parents} if not each.exists())
    journal = {"old": leaving, "new": list(staged.keys() - set(leaving)), "folders": folders}
    atomic_write(folder / undo.JOURNAL, json.dumps(journal, default=str))
    for number, path in enumerate(leaving):
        undo.move(path, folder / undo.BACKUP / str(number))
    for each in folders:
        each.mkdir()
    for path, copy in staged.items():
        undo.move(copy, path)
    for each in {path.parent for path in old}:
        with suppress(OSError):  # It is not empty. One that stayed could be imported as a package.
            os.removedirs(each)
    (folder / undo.JOURNAL).unlink()
