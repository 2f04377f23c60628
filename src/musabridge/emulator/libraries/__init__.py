"""The SDK's further libraries, each built when it is first asked for.

The module `<name>.py` stands for `lib<name>.so`. Its `part(platform)` lists that library first.
"""

import functools
import importlib
import pkgutil
from pathlib import Path

from musabridge import compile_cache
from musabridge.core import sdk


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def part(name: str, platform: str) -> compile_cache.Part:
    found: compile_cache.Part = importlib.import_module(f"{__name__}.{name}").part(platform)
    return found


@functools.cache
def build(name: str, platform: str) -> Path:
    compile_cache.ensure_built(built := part(name, platform))
    return compile_cache.location(built) / "lib" / built.libraries[0].filename


def offer(platform: str) -> None:
    """From now on, `core.sdk.find_library` finds these, and `find_header` their headers."""
    builders = {name: functools.partial(build, name, platform) for name in names()}
    sdk.offer_libraries(builders, Path(__file__).parents[1] / "include")
