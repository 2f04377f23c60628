"""Brings a project's source into the work folder, since a build writes into the folder that it builds."""

import json
import os
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from email.parser import HeaderParser
from pathlib import Path

from musabridge.compile_cache.cache import remove
from musabridge.core.atomic import atomic_write
from musabridge.core.errors import MusabridgeError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PROJECT_FILES = ("pyproject.toml", "setup.py")
# A folder that has one of these is an environment, or holds what an earlier build made, perhaps for NVIDIA.
_LEFT_BEHIND = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt", "CACHEDIR.TAG", "musabridge.lock")


def bring(origin: Path, folder: Path, subdirectory: str = "") -> Path:
    """Files that are unchanged since the last run stay, and so does what was compiled from them."""
    record, source = folder / "source.json", folder / "source"
    files = dict(_files(origin, origin, ())) if origin.is_dir() else {"": origin}
    stamps = {name: [path.lstat().st_size, path.lstat().st_mtime_ns] for name, path in files.items()}
    before = json.loads(record.read_text()) if record.exists() else None
    if before == stamps:
        return source / subdirectory
    folder.mkdir(parents=True, exist_ok=True)
    record.unlink(missing_ok=True)
    # A build keeps its copy of a file that is gone.
    if before is None or before.keys() - stamps.keys() or origin.is_file():
        before = {}
        remove(source)
    if origin.is_file():
        _unpack(origin, source)
    else:
        for name in files.keys() - {name for name in before if before[name] == stamps[name]}:
            _copy(files[name], source / name)
    if not any((source / subdirectory / name).is_file() for name in PROJECT_FILES):
        raise not_a_project(origin)
    atomic_write(record, json.dumps(stamps))
    return source / subdirectory


def not_a_project(path: Path) -> MusabridgeError:
    return MusabridgeError(
        f"{path} has neither {' nor '.join(PROJECT_FILES)}.", "Name the project's top folder, or its sdist."
    )


def declared_name(source: Path) -> str | None:
    """Read without running the project's code, which its recipe may have to prepare for."""
    table = None
    if (project := source / "pyproject.toml").is_file():
        try:
            table = tomllib.loads(project.read_text(encoding="utf-8")).get("project")
        except ValueError as error:
            raise MusabridgeError(
                f"The project's pyproject.toml cannot be read: {error}.",
                "Mend it, and save it as UTF-8 without a byte-order mark.",
            ) from None
    if isinstance(table, dict) and "name" in table:
        return str(table["name"])
    info = source / "PKG-INFO"
    return HeaderParser().parsestr(info.read_text(errors="replace"))["Name"] if info.is_file() else None


def _files(folder: Path, top: Path, place: tuple[str, ...]) -> Iterator[tuple[str, Path]]:
    for path in folder.iterdir():
        name = (*place, path.name)
        if path.is_symlink() and not _stays_inside(path, top):
            # Kept as a link, it would lead a build to the user's own files.
            path = path.resolve()
            if not path.exists() or folder.is_relative_to(path) or name.count(name[-1]) > 2:
                continue
        if path.is_symlink() or path.is_file():
            yield "/".join(name), path
        elif path.is_dir() and not _is_left_behind(path):
            yield from _files(path, top, name)


def _stays_inside(link: Path, top: Path) -> bool:
    if not link.is_relative_to(top) or link.readlink().is_absolute():
        return False
    return not os.path.normpath(link.parent.relative_to(top) / link.readlink()).startswith("..")


def _is_left_behind(folder: Path) -> bool:
    is_setuptools = folder.parent.name == "build" and folder.name.partition(".")[0] in (
        "lib",
        "temp",
        "bdist",
    )
    has_mark = any((folder / name).exists() for name in _LEFT_BEHIND)
    return is_setuptools or has_mark or folder.name == "__pycache__"


def _copy(path: Path, copy: Path) -> None:
    """The copy has the time of now, so that an older version of a file is compiled again too."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    remove(copy)
    shutil.copyfile(path, copy, follow_symlinks=False)
    if not copy.is_symlink():
        copy.chmod(path.stat().st_mode | 0o200)


def _unpack(archive: Path, source: Path) -> None:
    scratch = source.with_name("unpacking")
    remove(scratch)
    scratch.mkdir()
    try:
        if zipfile.is_zipfile(archive):
            shutil.unpack_archive(archive, scratch, "zip")
        else:
            with tarfile.open(archive) as tar:
                _extract(tar, scratch)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise MusabridgeError(
            f"{archive} cannot be unpacked: {str(error).splitlines()[0].rstrip(':')}.",
            "Name a source distribution (.tar.gz or .zip), or a project's folder.",
        ) from None
    # macOS adds entries of its own to an archive.
    tops = [each for each in scratch.iterdir() if not each.name.startswith((".", "__MACOSX"))]
    (tops[0] if len(tops) == 1 and tops[0].is_dir() else scratch).replace(source)
    remove(scratch)


def _extract(tar: tarfile.TarFile, folder: Path) -> None:
    if hasattr(tarfile, "data_filter"):
        tar.extractall(folder, filter="data")
        return
    # Pythons before 3.10.12 and 3.11.4 have no filter.
    for member in tar:
        path = folder / member.name
        target = (path.parent if member.issym() else folder) / member.linkname
        if member.isdev() or not all(
            each.resolve().is_relative_to(folder.resolve()) for each in (path, target)
        ):
            raise tarfile.TarError(f"{member.name!r} would be outside the folder")
        tar.extract(member, folder)
