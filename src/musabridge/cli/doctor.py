"""Say what was found, what will be used, and how to mend each problem.

Compiles nothing. Exits with 1 if there is a problem.
"""

import argparse
import json

from musabridge.cli import emulation


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    emulation.add_option(parser, "examine this emulator's needs")


def execute(args: argparse.Namespace) -> int:
    from musabridge.cli.diagnosis import diagnose

    report = diagnose(args.emulate)
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        if not report["cache"]["built"]:
            report["devices"] = report["no_kernels"] = "unknown until `musabridge build` has run"
        for name, value in report.items():
            if name != "problems":
                print(f"{name:<11} {_describe(value)}")
        for problem in report["problems"]:
            print(f"\nProblem: {problem['cause']}\n  Remedy: {problem['remedy']}")
        if not report["problems"]:
            print("\nNo problems found.")
    return 1 if report["problems"] else 0


def _describe(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_describe(each)}" for name, each in value.items())
    if isinstance(value, list):
        return f"\n{'':<12}".join(map(_describe, value)) or "none"
    return (
        {None: "not found", True: "yes", False: "no"}[value]
        if value is None or isinstance(value, bool)
        else str(value)
    )
