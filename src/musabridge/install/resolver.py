"""Chooses versions and finds their files, with uv: pip cannot leave out a requirement's own requirements."""

import dataclasses
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version
from uv import find_uv_bin

from musabridge.compile_cache.cache import remove
from musabridge.core import nvidia_packages
from musabridge.core.errors import MusabridgeError
from musabridge.core.progress import showing
from musabridge.install import tools, wheels
from musabridge.install.downloads import File
from musabridge.install.index import Index, local_path
from musabridge.install.installed import COMPANIONS, NEVER_FETCHED, Installed
from musabridge.install.wheels import Metadata

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*[A-Za-z0-9]")

_UNBUILT = re.compile(r"Failed\s+to\s+(?:download\s+and\s+)?build\s+`([^`]+)`")


class UnreadSourceError(MusabridgeError):
    """uv could not learn the requirements of an sdist, perhaps for lack of its build requirements."""

    def __init__(self, wanted: Requirement, failure: MusabridgeError) -> None:
        super().__init__(failure.cause, failure.remedy)
        self.wanted = wanted


@dataclass(frozen=True)
class Release:
    """Where one version of a package is to be had."""

    name: str
    version: Version | None
    wheel: File | None = None
    sdist: File | None = None
    folder: Path | None = None
    # As a lock file describes it: `url`, `commit-id`.
    repository: Mapping[str, str] | None = None
    subdirectory: str = ""


class Resolver:
    def __init__(self, index: Index, installed: Installed, work: Path, log: Path) -> None:
        self._index, self._installed, self._log = index, installed, log
        self._folder, self._cache = work / "resolver", work / "uv"
        remove(self._folder)
        # uv does not look at the environment, and has never heard of the vendor's torch.
        for name, each in installed.metadata.items():
            if name not in installed.kept:
                others = [
                    need for need in each.requirements if canonicalize_name(need.name) not in installed.kept
                ]
                wheels.write_placeholder(
                    dataclasses.replace(each, requirements=others), self._folder / "installed"
                )
        self._kept = [self._pinned(Metadata(name, installed.release(name))) for name in installed.kept]
        self._kept += [
            f"{name}{installed.fitting(name)}" for name in COMPANIONS if name not in installed.kept
        ]

    def resolve(
        self,
        wanted: Sequence[Requirement],
        projects: Iterable[Metadata],
        left_out: Iterable[str],
        is_lasting: bool,
    ) -> dict[str, Release]:
        """`projects` are built here. What `is_lasting` must not break the packages that are kept."""
        pinned = {each.name: self._pinned(each) for each in projects}
        kept = [line for line in self._kept if canonicalize_name(Requirement(line).name) not in pinned]
        absent = [name for name in NEVER_FETCHED if name not in self._installed.kept]
        excluded = {*left_out, *absent, *_exact_nvidia_names()} - pinned.keys()
        limits = self._needs_of_kept(pinned) if is_lasting else []
        is_strict = True
        while True:
            options = [
                f"--find-links={self._folder / 'installed'}",
                self._option("constraints", [*pinned.values(), *limits, *(kept if is_strict else ())]),
                self._option("overrides", () if is_strict else (line for line in kept if " @ " not in line)),
                self._option("excludes", excluded),
            ]
            failure, found = None, {}
            try:
                with showing("resolving requirements"):
                    found = self._compile(wanted, options, self._preferences())
                names: Iterable[str] = found
            except tools.ToolError as error:
                failure, names = error, map(canonicalize_name, _NAME.findall(error.output))
            # uv takes no patterns, so these become known one round at a time.
            if more := set(filter(nvidia_packages.for_distribution, names)) - excluded - pinned.keys():
                excluded |= more
            elif not failure:
                return found
            elif unbuilt := _UNBUILT.search(failure.output):
                raise UnreadSourceError(Requirement("".join(unbuilt[1].split())), failure)
            elif is_strict:  # No version of some package accepts this torch. The plan says which.
                is_strict = False
                excluded |= self._installed.kept.keys() - pinned.keys()
            else:
                raise _explained(failure)

    def locate(self, wanted: Requirement, source_only: bool = False) -> Release:
        """One release that meets `wanted`, whatever its own requirements are."""
        name = canonicalize_name(wanted.name)
        if folder := folder_of(wanted):  # uv would run its build there.
            return Release(name, None, folder=folder)
        try:
            return self._compile([wanted], ["--no-deps", *["--no-binary", name] * source_only])[name]
        except tools.ToolError as error:
            raise _explained(error) from None

    def source_of(self, release: Release) -> Release | None:
        """The same release with its source, which may lie on another index than its wheel."""
        if release.sdist or release.folder or release.repository:
            return release
        assert release.version
        try:
            return self.locate(Requirement(f"{release.name}=={release.version.public}"), source_only=True)
        except NoSolutionError:
            return None

    def unpack(self, packages: Sequence[Path], folder: Path) -> None:
        """For a build's own use."""
        options = ["--no-deps", f"--target={folder}", "--link-mode=copy"]
        self._uv("Installing the build requirements", ["install", *options, *map(str, packages)])

    def _compile(
        self, wanted: Iterable[Requirement], options: list[str], preferred: str = ""
    ) -> dict[str, Release]:
        self._folder.mkdir(parents=True, exist_ok=True)
        lock, listed = self._folder / "pylock.toml", self._folder / "wanted.in"
        lock.write_text(f'lock-version = "1.0"\ncreated-by = "musabridge"\npackages = [\n{preferred}]\n')
        listed.write_text("\n".join(map(str, wanted)))
        # In an environment of its own, an sdist would download a torch, and get the empty placeholders.
        options = [*options, "--no-build-isolation"]
        options += (f"--constraints={each}" for each in self._index.constraints)
        self._uv(
            "uv", ["compile", "--quiet", "--no-sources", f"--output-file={lock.name}", listed.name, *options]
        )
        with lock.open("rb") as file:
            return {each["name"]: self._release(each) for each in tomllib.load(file).get("packages", [])}

    def _uv(self, what: str, words: list[str]) -> None:
        command = [find_uv_bin(), "pip", *words, *self._index.uv_options(), f"--python={sys.executable}"]
        command += [f"--cache-dir={self._cache}", "--color=never"]
        tools.run(what, command, self._log, folder=self._folder, variables=self._index.uv_variables())

    def _preferences(self) -> str:
        """uv keeps the versions that its output file already has, where it can."""
        versions = ((name, each.version) for name, each in self._installed.metadata.items())
        return "".join(f'{{name = "{name}", version = "{version}"}},\n' for name, version in versions)

    def _needs_of_kept(self, besides: Iterable[str]) -> list[str]:
        installed = self._installed
        needs = (need for name in installed.kept for need in installed.metadata[name].needs())
        return [
            f"{need.name}{need.specifier}"
            for need in needs
            if installed.meets(need) and canonicalize_name(need.name) not in (*installed.kept, *besides)
        ]

    def _pinned(self, described: Metadata) -> str:
        return f"{described.name} @ {wheels.write_placeholder(described, self._folder / 'fixed').as_uri()}"

    def _option(self, name: str, lines: Iterable[str]) -> str:
        (self._folder / f"{name}.in").write_text("\n".join(lines))
        return f"--{name}={name}.in"  # uv would split a whole path at its spaces.

    def _release(self, entry: Mapping[str, Any]) -> Release:
        def file(fields: Mapping[str, Any]) -> File:
            place = fields.get("url") or (self._folder / fields["path"]).resolve().as_uri()
            return File(place, fields.get("hashes", {}))

        files = [*entry.get("wheels", []), *(entry[key] for key in ("sdist", "archive") if key in entry)]
        direct = entry.get("vcs") or entry.get("directory") or entry.get("archive") or {}
        return Release(
            entry["name"],
            Version(entry["version"]) if "version" in entry else None,
            _best([each for each in map(file, files) if each.name.endswith(".whl")]),
            next((each for each in map(file, files) if not each.name.endswith(".whl")), None),
            self._folder / direct["path"] if "directory" in entry else None,
            entry.get("vcs"),
            direct.get("subdirectory", ""),
        )


class NoSolutionError(MusabridgeError):
    """The indexes were read, and have nothing that fits."""


def folder_of(wanted: Requirement) -> Path | None:
    path = local_path(wanted.url) if wanted.url else None
    return path if path and path.is_dir() else None


def _explained(error: tools.ToolError) -> MusabridgeError:
    if "No solution found" not in error.output:
        return error
    return NoSolutionError(
        f"The requirements cannot be met:\n{error.output}",
        "Check the name, the version and pip's index settings. With --no-deps, you choose the requirements.",
    )


def _best(candidates: list[File]) -> File | None:
    fitting = {tag: each for each in candidates for tag in parse_wheel_filename(each.name)[3]}
    return next((fitting[tag] for tag in tags.sys_tags() if tag in fitting), None) if fitting else None


def _exact_nvidia_names() -> list[str]:
    """Known before the first round, since some have an sdist that downloads gigabytes when it is read."""
    return [name for each in nvidia_packages.PACKAGES for name in each.distributions if "*" not in name]
