"""Reads and writes wheels."""

import base64
import csv
import hashlib
import io
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path

from packaging import tags
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from musabridge.core import nvidia_packages
from musabridge.core.atomic import staged
from musabridge.core.errors import MusabridgeError

_ANY = "py3-none-any"


@dataclass(frozen=True)
class Metadata:
    name: str
    version: Version
    requirements: Sequence[Requirement] = ()
    extras: Sequence[str] = ()
    python: str = ""

    @classmethod
    def parse(cls, text: str) -> "Metadata":
        fields = HeaderParser().parsestr(text)
        return cls(
            canonicalize_name(fields["Name"]),
            Version(fields["Version"]),
            [requirement(each, fields["Name"]) for each in fields.get_all("Requires-Dist", [])],
            [canonicalize_name(each) for each in fields.get_all("Provides-Extra", [])],
            fields.get("Requires-Python", ""),
        )

    def needs(self, extras: Iterable[str] = ()) -> list[Requirement]:
        cases = [{"extra": extra} for extra in ("", *extras)]
        return [
            each for each in self.requirements if not each.marker or any(map(each.marker.evaluate, cases))
        ]


def requirement(text: str, owner: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise MusabridgeError(
            f"{owner} has the requirement {text!r}, which is not valid.",
            f"Choose another version of {owner}.",
        ) from None


def metadata(wheel: Path) -> Metadata:
    with _opened(wheel) as archive:
        return Metadata.parse(archive.read(f"{_info_folder(archive)}/METADATA").decode(errors="replace"))


def cuda_evidence(wheel: Path) -> str | None:
    """Why the wheel was built for NVIDIA's cards, as a clause. None if it was not."""
    with _opened(wheel) as archive, tempfile.TemporaryDirectory() as folder:
        for name in filter(nvidia_packages.is_library, archive.namelist()):
            library = Path(archive.extract(name, folder))
            if library.is_file() and (evidence := nvidia_packages.binary_evidence(library)):
                return f"{name} {evidence}"
    return None


def write_placeholder(described: Metadata, folder: Path) -> Path:
    """A wheel without files, never installed, that tells the resolver of a package that is on no index."""
    stem = f"{described.name.replace('-', '_')}-{described.version}"
    lines = ["Metadata-Version: 2.1", f"Name: {described.name}", f"Version: {described.version}"]
    lines += [f"Requires-Python: {described.python}"] if described.python else []
    lines += [f"Requires-Dist: {each}" for each in described.requirements]
    extras = {name for line in lines for name in re.findall(r'extra == "([^"]+)"', line)}
    lines += [f"Provides-Extra: {each}" for each in sorted(extras)]
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{stem}-{_ANY}.whl", "w") as archive:
        archive.writestr(f"{stem}.dist-info/METADATA", "\n".join([*lines, ""]))
        archive.writestr(
            f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {_ANY}\n"
        )
        archive.writestr(f"{stem}.dist-info/RECORD", "")
    return path


def repack(wheel: Path, folder: Path, requirements: Sequence[Requirement], files: Mapping[str, Path]) -> Path:
    """With these requirements in place of its own, so that a later `pip install` fetches no other torch."""
    *stem, python, abi, platform = wheel.stem.split("-")
    tag = old_tag = f"{python}-{abi}-{platform}"
    if platform == "any" and any(map(nvidia_packages.is_library, files)):
        tag = str(next(iter(tags.sys_tags())))
    folder.mkdir(exist_ok=True)
    path = folder / f"{'-'.join(stem)}-{tag}.whl"
    with _opened(wheel) as old, staged(path) as partial, zipfile.ZipFile(partial, "w") as new:
        info = _info_folder(old)
        record = io.StringIO()
        rows = csv.writer(record, lineterminator="\n")

        def write(member: zipfile.ZipInfo, data: bytes) -> None:
            new.writestr(member, data, zipfile.ZIP_STORED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            rows.writerow([member.filename, f"sha256={digest}", len(data)])

        for name, file in files.items():
            write(zipfile.ZipInfo.from_file(file, name, strict_timestamps=False), file.read_bytes())
        for member in old.infolist():
            if member.is_dir() or member.filename in (f"{info}/RECORD", *files):
                continue
            data = old.read(member)
            if member.filename == f"{info}/METADATA":
                data = _with_field(data, "Requires-Dist", map(str, requirements))
            elif member.filename == f"{info}/WHEEL" and tag != old_tag:
                data = _with_field(_with_field(data, "Tag", [tag]), "Root-Is-Purelib", ["false"])
            write(member, data)
        rows.writerow([f"{info}/RECORD", "", ""])
        new.writestr(f"{info}/RECORD", record.getvalue())
    return path


def _with_field(data: bytes, field: str, values: Iterable[str]) -> bytes:
    head, _, body = data.replace(b"\r\n", b"\n").partition(b"\n\n")
    others = re.sub(rf"(?im)^{field}:.*\n(?:[ \t].*\n)*".encode(), b"", head.rstrip(b"\n") + b"\n")
    return others + "".join(f"{field}: {each}\n" for each in values).encode() + b"\n" + body


@contextmanager
def _opened(wheel: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(wheel) as archive:
            yield archive
    except zipfile.BadZipFile as error:
        raise MusabridgeError(f"{wheel} is damaged: {error}.", "Remove it, and fetch it again.") from None


def _info_folder(archive: zipfile.ZipFile) -> str:
    for name in archive.namelist():
        if found := re.fullmatch(r"([^/]+\.dist-info)/METADATA", name):
            return found[1]
    raise zipfile.BadZipFile("it has no metadata")
