"""Check musabridge on this machine's GPU, and print a report to attach to a bug.

    musabridge selftest --json > report.json
    musabridge selftest operators/conv2d conformance/memory

  conformance   small CUDA programs, against an NVIDIA GPU's results
  operators     operators and their gradients, against the CPU
  own_kernels   musabridge's own kernels and the libraries that they call, against the CPU
  assumptions   what musabridge takes for granted about the SDK and torch_musa
  extension     builds one CUDA extension, and checks its kernels
  libraries     builds programs that use cuRAND, cuBLAS, cuFFT, thrust, cub and the like
  kernels       six more builds, including the stable ABI; runs only if you name it

A check that crashes or hangs is a failure, and the others still run. Exits with 1 if any fails.
"""

import argparse
import json
import math
import sys
import textwrap
from collections import Counter
from dataclasses import asdict

from musabridge.activation import children
from musabridge.activation.choice import prepare
from musabridge.cli import emulation
from musabridge.core.provider import AUTO
from musabridge.selftest import machine, parts, supervisor
from musabridge.selftest.check import Result


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 86400:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0 and up to a day")
    return seconds


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", metavar="NAME", nargs="*", help="run only this part, group or check")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    emulation.add_option(parser, "test on this emulator")
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_seconds,
        help="when a check counts as hung (default: 300, and 900 for one that builds)",
    )


def _counts(results: list[Result]) -> dict[str, int]:
    counts = Counter(result.outcome for result in results)
    return {outcome: counts[outcome] for outcome in ("passed", "failed", "skipped")}


def _summary(results: list[Result]) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in _counts(results).items())


def execute(args: argparse.Namespace) -> int:
    chosen = parts.select(args.names)
    emulate = prepare(args.emulate) or AUTO
    progress = sys.stderr if args.json else sys.stdout
    results: list[Result] = []
    for part, names in chosen.items():
        print(f"{part}:", file=progress, flush=True)
        first = len(results)
        for result in supervisor.run(part, names, children.variables(emulate), args.timeout):
            results.append(result)
            if result.outcome != "passed":
                detail = textwrap.indent(result.detail, "    ")
                print(f"  {result.outcome}: {result.name}\n{detail}", file=progress, flush=True)
        print(f"  {_summary(results[first:])}", file=progress, flush=True)

    # Last, since `doctor` lists the GPUs only once the native parts are built.
    facts, doctor = machine.facts(), machine.doctor(args.emulate, as_json=args.json)
    if args.json:
        report = {**facts, "doctor": doctor, **_counts(results), "checks": list(map(asdict, results))}
        print(json.dumps(report, indent=2))
    else:
        variables = " ".join(f"{name}={value}" for name, value in facts.pop("variables").items())
        print("", *(f"{name:<11} {value}" for name, value in facts.items()), sep="\n")
        print(f"{'variables':<11} {variables or 'none'}\n{doctor}\n\nSelf-test: {_summary(results)}.")
    return 1 if _counts(results)["failed"] else 0
