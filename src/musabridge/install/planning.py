"""Decides, for the project and each requirement, whether to keep, download, build or leave it out."""

import copy
import dataclasses
import functools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from musabridge.compile_cache.cache import remove
from musabridge.core import nvidia_packages
from musabridge.core.errors import MusabridgeError
from musabridge.core.progress import say, showing
from musabridge.install import downloads, recipe, sources, tools, wheels
from musabridge.install.building import Project
from musabridge.install.index import Index
from musabridge.install.installed import COMPANIONS, NEVER_FETCHED, Installed
from musabridge.install.request import Request
from musabridge.install.resolver import Release, Resolver, UnreadSourceError, folder_of
from musabridge.install.wheels import Metadata

_FROM_VENDOR = "Moore Threads has its own build, which comes with torch_musa."
_FETCH_SOURCE = "Fetch its source, and give `musabridge install` that folder."


@dataclass(frozen=True)
class Step:
    """One package to install."""

    described: Metadata
    origin: Project | Path


@dataclass
class Plan:
    steps: dict[str, Step] = field(default_factory=dict)
    # By name, why. The first package that asks for it is named.
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Planner:
    def __init__(self, index: Index, installed: Installed, work: Path, downloads: Path, log: Path) -> None:
        self._downloads = downloads
        self._index, self._installed, self._work, self._log = index, installed, work, log
        self._resolver = Resolver(index, installed, work, log)
        # The requested project, and the packages that are built here, with their requirements as declared.
        self._projects: dict[str, Step] = {}
        self._left_out: dict[str, str] = {}

    def plan(self, request: Request, with_requirements: bool) -> Plan:
        what = request.what
        top = self._from_path(what) if isinstance(what, Path) else self._from_index(what)
        name, extras = top.described.name, sorted(map(canonicalize_name, request.extras))
        self._check(top.described, extras)
        self._projects[name] = top
        if not with_requirements:
            return Plan({name: self._adjusted(top)})
        wanted = Requirement(f"{name}[{','.join(extras)}]")
        # A package that turns out to need building may have other requirements than its wheel for CUDA.
        while True:
            known = (len(self._projects), len(self._left_out))
            plan = self._walk(wanted, self._resolve(wanted))
            if known == (len(self._projects), len(self._left_out)):
                return plan

    def _resolve(self, wanted: Requirement) -> dict[str, Release]:
        """The sources that uv must not read, or cannot, are read here as projects."""
        while True:
            projects = [self._adjusted(each).described for each in self._projects.values()]
            needs = (need for each in projects for need in each.needs(wanted.extras))
            if not (unread := next(filter(folder_of, needs), None)):
                try:
                    return self._resolver.resolve([wanted], projects, self._left_out, is_lasting=True)
                except UnreadSourceError as error:
                    unread = error.wanted
            release = self._resolver.locate(unread, source_only=True)
            self._projects[release.name] = self._from_source(release)

    def _check(self, described: Metadata, extras: Sequence[str]) -> None:
        name, version = described.name, described.version
        _refuse_kept(name)
        if name in COMPANIONS and not self._installed.fitting(name).contains(version.base_version):
            raise MusabridgeError(
                f"{name} {version} does not fit torch {self._installed.release('torch')}.",
                f"Install '{name}{self._installed.fitting(name)}'.",
            )
        if unknown := [each for each in extras if each not in described.extras]:
            raise MusabridgeError(
                f"{name} {version} has no extra named {unknown[0]}.",
                f"Choose among: {', '.join(described.extras)}." if described.extras else "Leave it out.",
            )

    def _from_path(self, path: Path) -> Step:
        folder = self._work / "project"
        with showing(f"copying {path}"):
            source = sources.bring(path, folder)
        name = sources.declared_name(source)
        step = self._describe(name or path.name, source, folder)
        if not name and recipe.find(step.described.name) is not recipe.find(path.name):
            return self._describe(step.described.name, source, folder)
        return step

    def _from_index(self, wanted: Requirement) -> Step:
        name = canonicalize_name(wanted.name)
        _refuse_kept(name)
        if (package := nvidia_packages.for_distribution(name)) and not wanted.url:
            raise MusabridgeError(f"{name} runs only on NVIDIA's cards.", package.remedy)
        special = recipe.find(name)
        if special.check:
            special.check()
        specifier = wanted.specifier
        if tried := list(specifier.filter(special.tried)):
            specifier = SpecifierSet(f"=={max(tried, key=Version)}")
        elif name in COMPANIONS and not specifier:
            specifier = self._installed.fitting(name)
        release = self._resolver.locate(wanted if wanted.url else Requirement(f"{name}{specifier}"))
        if source := self._resolver.source_of(release):
            return self._from_source(source)
        wheel, evidence = self._wheel(release)
        if not wheel or special is not recipe.PLAIN:
            raise MusabridgeError(f"{name} {release.version} {_only_a_wheel(evidence)}", _FETCH_SOURCE)
        return Step(wheels.metadata(wheel), wheel)

    def _from_source(self, release: Release) -> Step:
        folder = self._work / f"{release.name}-{release.version or 'source'}"
        origin = release.folder
        if release.sdist:
            origin = downloads.fetch(release.sdist, self._downloads, self._index)
        elif release.repository:
            origin = self._clone(release.repository["url"], release.repository["commit-id"])
        assert origin
        with showing(f"unpacking {origin.name}"):
            source = sources.bring(origin, folder, release.subdirectory)
        step = self._describe(release.name, source, folder)
        if step.described.name != release.name:
            raise MusabridgeError(
                f"{origin} holds {step.described.name}, and not {release.name}.", "Correct that requirement."
            )
        return step

    def _clone(self, url: str, commit: str) -> Path:
        folder = self._work / f"git-{commit}"
        if not folder.exists():
            remove(partial := self._work / "git-partial")
            commands = [
                ["clone", "--no-checkout", "--", url, str(partial)],
                ["-C", str(partial), "checkout", commit],
                ["-C", str(partial), "submodule", "update", "--init", "--recursive"],
            ]
            with showing(f"cloning {url}"):
                for words in commands:
                    tools.run("git", ["git", *words], self._log)
            partial.replace(folder)
        return folder

    def _describe(self, name: str, source: Path, folder: Path) -> Step:
        special = recipe.find(name)
        if special.check:
            special.check()
        self._left_out |= {canonicalize_name(name): why for name, why in special.leave_out.items()}
        project = Project(name, source, folder, special, self._log)
        described = project.describe(functools.partial(self._supply, name))
        if special.tried and Version(described.version.public) not in map(Version, special.tried):
            say(f"{name} {described.version.public} has not been tried; {', '.join(special.tried)} has")
        requirements = [*described.requirements, *map(Requirement, special.add)]
        return Step(dataclasses.replace(described, requirements=requirements), project)

    def _supply(self, owner: str, texts: Sequence[str], folder: Path) -> None:
        needs = [wheels.requirement(text, owner) for text in texts]
        wanted = list(self._usable(needs))
        releases = self._resolver.resolve(wanted, [], self._left_out, is_lasting=False) if wanted else {}
        missing = [each for each in releases.values() if not self._is_there(each)]
        files = [file for each in missing if (file := each.wheel or each.sdist)]
        packages = [downloads.fetch(each, self._downloads, self._index) for each in files]
        record, listing = folder / "contents.txt", "\n".join(each.name for each in packages)
        if not record.exists() or record.read_text() != listing:
            remove(folder)
            folder.mkdir()
            if packages:
                self._resolver.unpack(packages, folder)
            record.write_text(listing)

    def _wheel(self, release: Release) -> tuple[Path | None, str | None]:
        """The release's wheel if it can be used, or else why it is for NVIDIA's cards."""
        if not release.wheel:
            return None, None
        # A torch that is built for CUDA, as under the NVIDIA emulator, can load the index's torchvision.
        is_loadable = release.name in COMPANIONS and self._installed.has_torch_for_cuda
        if nvidia_packages.is_cuda_build(release.wheel.name) and not is_loadable:
            return None, "its version has CUDA's label"
        path = downloads.fetch(release.wheel, self._downloads, self._index)
        evidence = None if is_loadable else wheels.cuda_evidence(path)
        return (None, evidence) if evidence else (path, None)

    def _walk(self, wanted: Requirement, releases: dict[str, Release]) -> Plan:
        plan = Plan()
        seen: set[tuple[str, frozenset[str]]] = set()
        known = len(self._projects)
        queue = deque([("", wanted)])
        with showing("fetching requirements") as progress:
            while queue:
                owner, need = queue.popleft()
                name = canonicalize_name(need.name)
                progress.update(f"{len(seen)} of about {len(releases)}, {name}")
                if name not in self._projects and self._is_settled(owner, need, plan):
                    continue
                if (key := (name, frozenset(need.extras))) in seen:
                    continue
                seen.add(key)
                if name not in releases:
                    # The next round resolves it, or an installed package differs from its copy on the index.
                    if len(self._projects) > known or owner not in plan.steps:
                        continue
                    raise MusabridgeError(
                        f"{owner} requires {name}, and its index does not say so.", f"Install {name} first."
                    )
                step = self._projects.get(name) or plan.steps.get(name) or self._choose(releases[name])
                if step:
                    plan.steps[name] = self._adjusted(step)
                if described := step.described if step else self._installed.metadata.get(name):
                    queue.extend((name, each) for each in described.needs(need.extras))
        return plan

    def _is_settled(self, owner: str, need: Requirement, plan: Plan) -> bool:
        """Whether nothing is to be fetched for `need`. The plan says why, where a user would wonder."""
        name, installed = canonicalize_name(need.name), self._installed
        is_new = owner in plan.steps
        if name in installed.kept:
            if is_new and not (installed.meets(need) or need.specifier.contains(installed.release(name))):
                version = installed.metadata[name].version
                plan.notes.append(f"{owner} asks for {name}{need.specifier}; {name} {version} is kept")
            return True
        if name in COMPANIONS and name not in self._left_out and is_new:
            pins = [each.version for each in need.specifier if each.operator == "=="]
            if pins and not installed.fitting(name).contains(pins[0].removesuffix(".*")):
                plan.notes.append(f"{owner} asks for {name}{need.specifier}, which does not fit this torch")
        if (why := self._why_left_out(name)) and name not in installed.metadata:
            plan.left_out.setdefault(name, f"{name}, which {owner} requires: {why}")
        return why is not None

    def _why_left_out(self, name: str) -> str | None:
        if package := nvidia_packages.for_distribution(name):
            return f"it runs only on NVIDIA's cards. {package.remedy}"
        if name in NEVER_FETCHED:
            return f"an index has no build of it for MUSA. {_FROM_VENDOR}"
        return self._left_out.get(name)

    def _choose(self, release: Release) -> Step | None:
        """None if it is installed, or must be left out."""
        if self._is_there(release):
            return None
        name = release.name
        wheel, evidence = self._wheel(release) if recipe.find(name) is recipe.PLAIN else (None, None)
        if wheel:
            return Step(wheels.metadata(wheel), wheel)
        if source := self._resolver.source_of(release):
            self._projects[name] = self._from_source(source)
            return self._projects[name]
        remedy = _FROM_VENDOR if name in COMPANIONS else _FETCH_SOURCE
        self._left_out[name] = f"it {_only_a_wheel(evidence)} {remedy}"
        return None

    def _is_there(self, release: Release) -> bool:
        found = self._installed.metadata.get(release.name)
        return release.name in self._installed.kept or (
            found is not None and found.version == release.version
        )

    def _adjusted(self, step: Step) -> Step:
        usable = list(self._usable(step.described.requirements))
        return Step(dataclasses.replace(step.described, requirements=usable), step.origin)

    def _usable(self, needs: Sequence[Requirement]) -> Iterator[Requirement]:
        """Without those that are left out, and with any version of torch and its companions."""
        for need in needs:
            name = canonicalize_name(need.name)
            if name in (*self._installed.kept, *COMPANIONS) and name not in self._left_out:
                yield Requirement(f"{name}; {need.marker}" if need.marker else name)
            elif name in self._projects and need.url:
                unplaced = copy.copy(need)
                unplaced.url = None
                yield unplaced
            elif name in self._projects or not self._why_left_out(name):
                yield need


def _only_a_wheel(evidence: str | None) -> str:
    detail = f" ({evidence})" if evidence else ""
    return f"has no source distribution, and its wheel is for NVIDIA's cards{detail}."


def _refuse_kept(name: str) -> None:
    if name in NEVER_FETCHED:
        raise MusabridgeError(
            f"`musabridge install` never installs or replaces {name}.",
            "Use pip for that, with the build that fits your MUSA installation.",
        )
