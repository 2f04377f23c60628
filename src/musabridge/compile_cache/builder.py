"""Fills the build cache: compiles every missing part at once, then links and publishes them in order."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path

from musabridge.compile_cache import compiler, eviction
from musabridge.compile_cache.cache import Entry, cache_root
from musabridge.compile_cache.native import entry, is_built, location
from musabridge.compile_cache.part import Library, Part, Unit
from musabridge.core.atomic import atomic_write
from musabridge.core.errors import blaming
from musabridge.core.progress import Progress, showing


def build(parts: Sequence[Part]) -> None:
    with ExitStack() as stack:
        # Locks are taken in sorted order. Otherwise two builders could wait for each other.
        for each in sorted(set(map(entry, parts))):
            stack.enter_context(each.building())
        if missing := [part for part in parts if not is_built(part)]:
            compiler.check_python_headers()
            for part in missing:
                entry(part).clear()
            # A new folder each time, since compilers of a killed build may still be writing to theirs.
            scratch = Entry.named("building", os.urandom(8).hex())
            try:
                with scratch.building():
                    _Build(scratch.path).run(missing)
            finally:
                if scratch.path.is_dir():
                    scratch.discard()
    eviction.enforce_limit(entry(parts[0]))


class _Build:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.compiler = compiler.find_compiler()

    def run(self, parts: Sequence[Part]) -> None:
        names = ", ".join(part.name for part in parts)
        for part in parts:
            with blaming(location(part) / "lib", "made"):
                (location(part) / "lib").mkdir()
        title = f"compiling {names} into {cache_root()} (once; up to two minutes)"
        with showing(title, after=0) as progress:
            self._compile_all(parts, progress)
            for part in parts:
                for library in part.libraries:
                    self._link(part, library)
                entry(part).publish()

    def _compile_all(self, parts: Sequence[Part], progress: Progress) -> None:
        jobs = [
            (part, library, unit) for part in parts for library in part.libraries for unit in library.units
        ]
        # Most files first, so that the cores finish together.
        jobs.sort(key=lambda job: -len(job[2]))
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            running = [pool.submit(self._compile, *job) for job in jobs]
            progress.update(f"0/{len(jobs)}")
            for count, done in enumerate(as_completed(running), 1):
                done.result()
                progress.update(f"{count}/{len(jobs)}")
        finally:
            pool.shutdown(cancel_futures=True)

    def _compile(self, part: Part, library: Library, unit: Unit) -> None:
        for name in map(str, unit):
            if name in part.generated:
                text = part.generated[name]()
                # The copy in the cache entry is for people to read.
                for folder in (self.scratch, location(part)):
                    atomic_write(folder / name, text)
        command = self.compiler.compile_command(unit, library.compile_flags)
        compiler.run(command, self._object(library, unit), _log(part))

    def _link(self, part: Part, library: Library) -> None:
        folder = location(part) / "lib"
        objects = [self._object(library, unit) for unit in library.units]
        flags = [
            *(str(folder / name) for name in library.siblings),
            "-Wl,-rpath,$ORIGIN",
            *library.link_flags,
        ]
        output = self.scratch / library.filename
        compiler.run(self.compiler.link_command(objects, library.filename, flags), output, _log(part))
        with blaming(folder / library.filename, "written"):
            output.replace(folder / library.filename)

    def _object(self, library: Library, unit: Unit) -> Path:
        return self.scratch / f"{library.filename}.{library.units.index(unit)}.o"


def _log(part: Part) -> Path:
    return location(part) / "compiler.log"
