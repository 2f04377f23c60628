"""The `nvidia-smi` on the PATH of a program under musabridge. Its exit statuses are NVIDIA's."""

import argparse
import signal
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path

from musabridge.core import settings
from musabridge.core.errors import MusabridgeError, blaming
from musabridge.stand_ins.nvml import cards, fields, reports
from musabridge.stand_ins.nvml.cards import Card
from musabridge.stand_ins.nvml.errors import CODES, NVMLError

_NO_CARD, _NO_DRIVER, _OTHER_FAILURE = 6, 9, 255


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "nvidia-smi",
        description="musabridge's stand-in. It shows the MUSA cards; for all else, use mthreads-gmi.",
        allow_abbrev=False,
    )
    report = parser.add_mutually_exclusive_group().add_argument
    report("-L", "--list-gpus", action="store_true", help="a line for each card")
    report("-q", "--query", action="store_true", help="a list of each card's readings")
    report("--query-gpu", type=_words, metavar="FIELDS", help="these fields of each card")
    report("--query-compute-apps", type=_words, metavar="FIELDS", help="these fields of each process")
    report("--help-query-gpu", action="store_true", help="the fields of a card")
    report("--version", action="store_true")
    parser.add_argument("--format", type=_words, default=["csv"], help="csv[,noheader][,nounits]")
    parser.add_argument("-d", "--display", type=lambda text: _words(text.upper()), help="the sections of -q")
    parser.add_argument("-i", "--id", type=_words, help="only these cards, by index, UUID or bus address")
    parser.add_argument("-f", "--filename", type=Path, help="write to this file")
    parser.add_argument("-l", "--loop", type=float, nargs="?", const=5, metavar="SECONDS", help="repeat")
    parser.add_argument("-lms", "--loop-ms", type=float, metavar="MILLISECONDS", help="repeat")
    return parser


def _check(
    parser: argparse.ArgumentParser, what: str, given: Iterable[str] | None, known: Iterable[str]
) -> None:
    if unknown := [each for each in given or () if each not in known]:
        parser.error(f'"{unknown[0]}" is not a valid {what}. Choose from: {", ".join(known)}.')


def _parse(arguments: Iterable[str]) -> argparse.Namespace:
    parser = _parser()
    args, unknown = parser.parse_known_args(list(arguments))
    if unknown:
        parser.error(f"musabridge's stand-in has no {' '.join(unknown)}; use `mthreads-gmi`.")
    _check(parser, "format", args.format, ("csv", "noheader", "nounits"))
    _check(parser, "section", args.display, reports.SECTIONS)
    _check(parser, "field to query", args.query_gpu, [*fields.CARD_FIELDS, *fields.CARD_ALIASES])
    _check(
        parser, "field to query", args.query_compute_apps, [*fields.PROCESS_FIELDS, *fields.PROCESS_ALIASES]
    )
    args.pause = args.loop if args.loop_ms is None else args.loop_ms / 1000
    if args.pause is not None and not 0 < args.pause < 1e9:
        parser.error("the time between repeats must be a positive number.")
    return args


def _named(
    names: Iterable[str], table: Mapping[str, fields.Field], aliases: Mapping[str, str]
) -> list[tuple[str, fields.Field]]:
    return [(name, table[name]) for name in (aliases.get(each, each) for each in names)]


def _csv(args: argparse.Namespace, chosen: list[Card], is_first: bool) -> Iterator[str]:
    if args.query_gpu:
        columns = _named(args.query_gpu, fields.CARD_FIELDS, fields.CARD_ALIASES)
        subjects: list[tuple[object, ...]] = [(card,) for card in chosen]
    else:
        columns = _named(args.query_compute_apps, fields.PROCESS_FIELDS, fields.PROCESS_ALIASES)
        subjects = [(card, pid) for card in chosen for pid in card.processes()]
    if is_first and "noheader" not in args.format:
        yield reports.csv_header(columns)
    for subject in subjects:
        yield reports.csv_row(columns, subject, "nounits" not in args.format)


def _report(args: argparse.Namespace, chosen: list[Card], is_first: bool) -> Iterable[str]:
    if args.query_gpu or args.query_compute_apps:
        return _csv(args, chosen, is_first)
    if args.help_query_gpu:
        return [f'"{name}"' for name in (*fields.CARD_FIELDS, *fields.CARD_ALIASES)]
    if args.version:
        return [f"{name:<20}: {value}" for name, value in reports.versions().items()]
    if args.query:
        return reports.details(chosen, args.display)
    return (reports.listing if args.list_gpus else reports.table)(chosen)


def _run(args: argparse.Namespace) -> None:
    names = args.id or map(str, range(len(cards.installed())))
    chosen = [cards.by_index(int(name)) if name.isdecimal() else cards.by_name(name) for name in names]
    if not chosen:
        raise NVMLError(CODES["NOT_FOUND"], "No devices were found; run `musabridge doctor`.")
    with blaming(args.filename, "written") if args.filename else nullcontext():
        output = args.filename.open("w") if args.filename else sys.stdout
    is_first = True
    while is_first or args.pause:
        time.sleep(0 if is_first else args.pause)
        output.writelines(f"{line}\n" for line in _report(args, chosen, is_first))
        output.flush()
        is_first = False


def main(*arguments: str) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Scripts pipe it into `head`.
    try:
        if settings.choice(settings.VIEW, "cuda", "musa") == "musa":
            raise NVMLError(CODES["DRIVER_NOT_LOADED"], "the GPUs here are MUSA's; use `mthreads-gmi`.")
        _run(_parse(arguments))
    except (NVMLError, MusabridgeError) as error:
        print(f"nvidia-smi (musabridge): {error}", file=sys.stderr)
        code = getattr(error, "value", None)
        is_missing = code in (CODES["NOT_FOUND"], CODES["INVALID_ARGUMENT"])
        return (
            _NO_CARD if is_missing else _NO_DRIVER if code == CODES["DRIVER_NOT_LOADED"] else _OTHER_FAILURE
        )
    except KeyboardInterrupt:
        pass  # The way to end a loop.
    return 0
