"""Runs at the start of every Python below musabridge, through PYTHONPATH.

That Python may be of another environment and much older, so this file uses the standard library alone.
"""

import os
import sys

_HERE = os.path.dirname(__file__)  # noqa: PTH120
_LENDER = "MUSABRIDGE_LENDER"


class _RefuseTorch:
    """Without musabridge, torch would report no GPU and the program would choose the CPU."""

    def find_spec(self, name: str, *_: object) -> None:
        # A part of torch, and not torch itself: asking whether torch is installed does no harm.
        if name.startswith("torch.") and _is_requested() and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
            sys.stderr.write(
                f"musabridge: {sys.executable} imports torch but lacks musabridge, so it would find no GPU.\n"
                "  Remedy: install musabridge for that Python. "
                "To use the CPU on purpose, set MUSABRIDGE_ACTIVE=0.\n"
            )
            sys.exit(1)


def _is_requested() -> bool:
    return os.environ.get("MUSABRIDGE_ACTIVE", "").lower() in ("1", "true", "yes", "on")


def _run_the_hidden_one() -> None:
    """Python runs only the first sitecustomize on its path."""
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


def _is_for_a_build() -> bool:
    """pip and build name the backend in a variable. uv keeps such environments in one folder of its cache."""
    named = "_PYPROJECT_HOOKS_BUILD_BACKEND" in os.environ or "PEP517_BUILD_BACKEND" in os.environ
    return named or "/builds-v" in sys.prefix


def _borrow() -> None:
    """Borrows torch from the environment that started the build, if that has the same Python version."""
    version, *folders = os.environ.get(_LENDER, "").split(os.pathsep)
    if version == sys.implementation.cache_tag and not set(folders) <= set(sys.path):
        from importlib.machinery import SourceFileLoader

        lending = type(sys)("musabridge_lending")
        SourceFileLoader(lending.__name__, f"{_HERE}/lending.py").exec_module(lending)
        lending.lend([folder for folder in folders if folder not in sys.path])


def _begin() -> None:
    if _is_for_a_build():
        _borrow()
    else:
        # This is not a build's environment, so builds that start here are for this Python.
        os.environ.pop(_LENDER, None)
    try:
        from musabridge.activation.children import begin
    except (ImportError, SyntaxError):
        sys.meta_path.insert(0, _RefuseTorch())  # type: ignore[arg-type]
    else:
        begin()


try:
    # This must come first, because pip's `sitecustomize` hides the installed packages from an isolated build.
    _run_the_hidden_one()
finally:
    if _is_requested():
        _begin()
