"""One installation from start to end."""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from musabridge.compile_cache.cache import TAG, cache_root, check_writable, remove
from musabridge.core import settings
from musabridge.core.errors import MusabridgeError, naming_files
from musabridge.core.progress import say
from musabridge.install.index import Index
from musabridge.install.installed import Installed
from musabridge.install.planning import Plan, Planner
from musabridge.install.request import Request
from musabridge.install.transaction import Destination

# With these, an object that was compiled earlier would be another.
_BUILD_VARIABLES = (
    "CUDA_HOME",
    settings.EMULATE,
    settings.CARD,
    *settings.ARCHITECTURE_LISTS,
    *settings.NVCC_FLAGS,
)


def install(
    request: Request, index: Index, work_dir: Path | None, with_requirements: bool, is_dry: bool
) -> None:
    """The variables of `musabridge run` must be set."""
    destination = Destination.choose(index)
    with naming_files(destination.packages), destination.held() as lock:
        installed = Installed()
        work = _work_folder(request, installed, work_dir)
        (log := work / "install.log").write_text("")
        downloads = (work_dir or work).absolute() / "downloads"
        plan = Planner(index, installed, work, downloads, log).plan(request, with_requirements)
        print(*_account(plan, installed, is_dry), sep="\n", flush=True)
        if is_dry:
            return
        # Requirements first, so that a failure among them shows before the longest build.
        new = [
            step.origin if isinstance(step.origin, Path) else step.origin.build(step.described)
            for step in reversed(plan.steps.values())
        ]
        destination.install(new, installed, lock, log)
        if not work_dir:
            remove(work)
    top = next(iter(plan.steps.values())).described
    print(f"Installed {top.name} {top.version}.")


def _work_folder(request: Request, installed: Installed, parent: Path | None) -> Path:
    what = request.what
    facts = [sys.prefix, installed.distributions["torch"].version, *map(os.environ.get, _BUILD_VARIABLES)]
    facts.append(str(what) if isinstance(what, Path) else canonicalize_name(what.name))
    key = hashlib.sha256(os.fsencode(repr(facts))).hexdigest()[:12]
    label = re.sub(r"[^a-z0-9]+", "-", what.name.lower())[:40]
    work = (parent.absolute() if parent else cache_root() / "installs") / f"{label}-{key}"
    if parent and isinstance(what, Path) and parent.resolve().is_relative_to(what):
        raise MusabridgeError(
            f"--work-dir {parent} lies in the project's folder.", "Name a folder outside it."
        )
    if os.pathsep in str(work):  # PYTHONPATH could not name it.
        raise MusabridgeError(
            f"The work folder {work} has a colon in its path.", "Name another with --work-dir."
        )
    if (work / TAG).exists():
        say(f"going on with what is in {work}")
    if parent:
        work.mkdir(parents=True, exist_ok=True)
    else:
        check_writable(work)
    (work / TAG).touch()  # It is then never copied as part of a project.
    return work


def _account(plan: Plan, installed: Installed, is_dry: bool) -> Iterator[str]:
    yield "Would install:" if is_dry else "Installing:"
    for name, step in sorted(plan.steps.items()):
        remarks = [] if isinstance(step.origin, Path) else ["built from source"]
        remarks += [f"replaces {installed.metadata[name].version}"] if name in installed.metadata else []
        yield f"  {name} {step.described.version}" + (f" ({', '.join(remarks)})" if remarks else "")
    kept = ", ".join(
        f"{name} {each.version}"
        for name, each in sorted(installed.kept.items())
        if name not in ("musabridge", *plan.steps)
    )
    yield f"Keeping: {kept}"
    sections = {"Left out:": sorted(plan.left_out.values()), "Note:": [*plan.notes, *_upset(plan, installed)]}
    for heading, lines in sections.items():
        if lines:
            yield from (heading, *(f"  {line}" for line in dict.fromkeys(lines)))


def _upset(plan: Plan, installed: Installed) -> Iterator[str]:
    """The other installed packages whose requirements will no longer be met."""
    for name, described in installed.metadata.items():
        for need in described.needs() if name not in plan.steps else ():
            step = plan.steps.get(canonicalize_name(need.name))
            if step and installed.meets(need) and not need.specifier.contains(step.described.version, True):
                version = step.described.version
                yield f"the installed {name} asks for {need.name}{need.specifier}, and gets {version}"
