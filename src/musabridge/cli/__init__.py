"""The `musabridge` command.

Each of COMMANDS is a module here: its docstring is the help, `configure(parser)` declares the
arguments and `execute(args)` returns the exit status. None imports torch at the top, so that help
and the commands that need no torch stay quick.
"""

import argparse
import importlib.metadata
import os
import signal
import sys
from collections.abc import Sequence

from musabridge.cli import emulation
from musabridge.core.errors import MusabridgeError

COMMANDS = ("build", "cache", "check", "doctor", "install", "ops", "port", "run", "selftest")


class _Version(argparse.Action):
    """Unlike argparse's own, it looks the version up only when asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("musabridge", importlib.metadata.version("musabridge"))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="musabridge",
        description="Run PyTorch projects written for CUDA on MUSA GPUs, unchanged.",
        epilog="Start with `musabridge run train.py`. `musabridge COMMAND --help` says more about each.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print musabridge's version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        command = importlib.import_module(f"{__name__}.{name}")
        manual = command.__doc__ or ""
        subparser = commands.add_parser(
            name,
            help=manual.partition("\n")[0],
            description=manual,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.configure(subparser)
        subparser.set_defaults(execute=command.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    emulation.choose_card(args)
    try:
        status = int(args.execute(args))
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # As after `| head`. Python would flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except MusabridgeError as error:
        print(f"musabridge: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
