"""`pytest --musa` runs a project's CUDA tests as `musabridge run` would.

Every pytest in the environment loads this module, so it imports the rest only when the option is given.
"""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator

import pytest

import musabridge
from musabridge.core import cards, settings
from musabridge.core.errors import MusabridgeError

_OPTION = "--musa"
_AUTO = "auto"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("musabridge", "CUDA tests on MUSA (musabridge)")
    group.addoption(
        _OPTION,
        nargs="?",
        const=_AUTO,
        metavar="cpu|nvidia|torch_musa[=RELEASE]",
        help="make `cuda` mean `musa`, on that emulator; alone, on this machine's MUSA or else on the CPU",
    )
    group.addoption(
        "--musa-card", choices=list(cards.CARDS), help="the card that the CPU emulator plays; implies --musa"
    )


def _is_requested(options: object) -> bool:
    return any(getattr(options, name, None) is not None for name in ("musa", "musa_card"))


@contextlib.contextmanager
def _stopping_pytest() -> Iterator[None]:
    try:
        yield
    except MusabridgeError as error:
        raise pytest.UsageError(f"{_OPTION}: {error}") from None


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> None:
    options = early_config.known_args_namespace
    if not _is_requested(options):
        return
    _keep_paths_from_option(args)
    again = parser.parse_known_args(args)
    options.musa, options.file_or_dir = again.musa, again.file_or_dir
    named = options.musa if options.musa != _AUTO else None
    if options.musa_card:
        os.environ[settings.CARD] = options.musa_card
    with _stopping_pytest():
        _request(
            named or os.environ.get(settings.EMULATE) or ("cpu" if options.musa_card else _AUTO), early_config
        )


def _keep_paths_from_option(args: list[str]) -> None:
    """In `pytest --musa tests`, argparse would take the folder for the emulator's name."""
    from musabridge.core.provider import EMULATORS
    from musabridge.stand_ins import vendor

    for index, (word, following) in enumerate(itertools.pairwise(args)):
        if word == _OPTION and following not in (_AUTO, *EMULATORS) and not vendor.is_named_by(following):
            args[index] = f"{_OPTION}={_AUTO}"


def _request(emulate: str, config: pytest.Config) -> None:
    """This leaves importing torch to the project, whose conftest.py may first set CUDA_VISIBLE_DEVICES."""
    from musabridge.activation import children, choice, lifecycle
    from musabridge.patching import Journal, imports

    capture = config.pluginmanager.getplugin("capturemanager")
    # The first activation compiles for minutes, and says so.
    uncaptured = capture.global_and_fixture_disabled if capture else contextlib.nullcontext

    def activate() -> None:
        with uncaptured():
            lifecycle.activate_after_import()

    if "torch" in sys.modules:  # Another plugin has imported it.
        with uncaptured():
            musabridge.activate(emulate)
        return
    has_begun = settings.flag(settings.ACTIVE)  # As in a worker of xdist, or under `musabridge run`.
    choice.prepare(emulate)
    os.environ.update(children.variables(emulate))
    imports.after_import(Journal(), "torch", activate)
    if not has_begun:
        children.begin()


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Without a GPU, the CUDA tests would be skipped and the run would pass."""
    if not _is_requested(session.config.option):
        return
    import torch

    with _stopping_pytest():
        # If the activation has failed, counting raises its error again.
        if not (torch.cuda.device_count() and musabridge.status()["active"]):
            raise MusabridgeError(
                "the tests would find no MUSA GPU.",
                f"Check that {settings.CUDA_DEVICES} is not empty, and that {settings.ACTIVE} is not 0.",
            )


def pytest_report_header(config: pytest.Config) -> list[str]:
    if not _is_requested(config.option):
        return []
    import torch

    status, count = musabridge.status(), torch.cuda.device_count()
    if status["emulator"] is None:
        where = (
            f"MUSA hardware, through {'musabridge' if status['provider'] == 'sdk' else status['provider']}"
        )
    else:
        where = f"the emulator {status['emulator']!r}, which plays an {cards.emulated().name}"
    return [f"musabridge: cuda means musa, on {where} (GPUs: {count}, torch {torch.__version__})"]
