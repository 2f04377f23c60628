"""What the environment has, and which of that an installation must leave alone."""

import csv
import functools
import importlib.metadata
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from musabridge.install.wheels import Metadata

# Never taken from an index: its torch and triton are for NVIDIA, and the vendor's are not on it.
NEVER_FETCHED = ("torch", "torch-musa", "triton", "musabridge")
# Their libraries fit one release of torch.
COMPANIONS = ("torchvision", "torchaudio")
# From this release on, torchaudio uses torch's stable ABI and so fits later torches too.
_STABLE_TORCHAUDIO = 11
_TORCHVISION_AHEAD = 15
_PACKAGES = ("torch", "torch_musa", "triton", *COMPANIONS)


class Installed:
    def __init__(self) -> None:
        self.distributions: dict[str, Distribution] = {}
        self.metadata: dict[str, Metadata] = {}
        # `python -m` puts the current folder first, and a project's leftover egg-info is no installation.
        folders = [each for each in sys.path if each not in ("", str(Path.cwd())) or "-packages" in each]
        for distribution in importlib.metadata.distributions(path=folders):
            fields = distribution.metadata
            name = canonicalize_name(fields["Name"]) if fields and "Name" in fields else None
            if name and name not in self.distributions:
                with suppress(InvalidVersion):  # No requirement can be met by it.
                    version = Version(distribution.version or "")
                    self.metadata[name] = Metadata(name, version, tuple(_requirements(distribution)))
                self.distributions[name] = distribution

    @functools.cached_property
    def kept(self) -> dict[str, Distribution]:
        """With whatever supplies `triton`, which the vendor's does under more than one name."""
        return {
            name: distribution
            for name, distribution in self.distributions.items()
            if name in self.metadata
            and (name in (*NEVER_FETCHED, *COMPANIONS) or ("triton" in name and _ships_triton(distribution)))
        }

    @property
    def has_torch_for_cuda(self) -> bool:
        return Path(str(self.distributions["torch"].locate_file("torch/lib/libtorch_cuda.so"))).exists()

    def release(self, name: str) -> Version:
        """A vendor's 2.7.1a0+git5a3 is meant to meet `==2.7.1`."""
        return Version(self.metadata[name].version.base_version)

    def fitting(self, companion: str) -> SpecifierSet:
        major, minor = self.release("torch").release[:2]
        if companion == "torchvision":
            return SpecifierSet(f"==0.{minor + _TORCHVISION_AHEAD}.*")
        return SpecifierSet(f">={major}.{min(minor, _STABLE_TORCHAUDIO)},<{major}.{minor + 1}")

    def meets(self, requirement: Requirement) -> bool:
        found = self.metadata.get(canonicalize_name(requirement.name))
        return found is not None and requirement.specifier.contains(found.version, prereleases=True)


def files_of(distribution: Distribution, only_own_packages: bool = False) -> Iterator[Path]:
    """Unlike `distribution.files`, this does not look at each of torch's 12,000 files."""
    for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()):
        if row and (not only_own_packages or row[0].partition("/")[0] in _PACKAGES):
            yield Path(str(distribution.locate_file(row[0])))


def _ships_triton(distribution: Distribution) -> bool:
    return any(path.match("triton/__init__.py") for path in files_of(distribution, only_own_packages=True))


def _requirements(distribution: Distribution) -> Iterator[Requirement]:
    for text in distribution.requires or ():
        with suppress(InvalidRequirement):  # Older tools let such lines through.
            requirement = Requirement(text)
            requirement.url = None
            yield requirement
