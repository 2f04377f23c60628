"""The `musabridge` command.

Each module here is one subcommand: its docstring is the help, `configure(parser)` declares the
arguments and `execute(args)` returns the exit status. None imports torch at the top, so that help
and the commands that need no torch stay quick.
"""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence

from musabridge.errors import MusabridgeError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="musabridge", description="Run PyTorch projects written for CUDA on MUSA GPUs, unchanged."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        command = importlib.import_module(f"{__name__}.{found.name}")
        manual = command.__doc__ or ""
        subparser = commands.add_parser(
            found.name,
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
    try:
        return int(args.execute(args))
    except MusabridgeError as error:
        print(f"musabridge: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
