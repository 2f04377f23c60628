"""Say whether a project will run on MUSA, and what in it will not carry over.

    musabridge check .
    musabridge check . --env --card S4000
    NVCC_APPEND_FLAGS="-Iinclude -DWITH_CUDA" musabridge check csrc --compile

It reads Python, notebooks, shell scripts, requirements, C++ and CUDA, and runs none of them. Errors will
fail. Warnings may fail, differ or be slow, and notes need no action. The exit status is 1 if there is an
error. Where a MUSA SDK is installed, ported names are looked up in its headers.
"""

import argparse
import importlib.metadata
import json
import re
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.version import Version

from musabridge import stand_ins
from musabridge.activation.choice import OLDEST_TORCH, choose_provider
from musabridge.cli.printing import print_bytes
from musabridge.core import cards
from musabridge.core.architectures import ARCHITECTURES
from musabridge.core.errors import MusabridgeError
from musabridge.core.provider import Provider
from musabridge.core.sdk import Sdk, find_sdk
from musabridge.port import Finding, Options
from musabridge.port.tree import Skipped, Tree, sdk_names

if TYPE_CHECKING:
    from musabridge.check.target import Target


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", type=Path, nargs="?", help="a file, or a project's folder")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the findings as JSON")
    form.add_argument("--sarif", action="store_true", help="print them as SARIF 2.1.0, for code scanning")
    parser.add_argument(
        "--env",
        action="store_true",
        help="also check this Python's installed packages, and the variables that are set",
    )
    # Under the name `card`, it would choose the emulator's.
    parser.add_argument(
        "--card",
        dest="target_card",
        choices=cards.CARDS,
        help=f"the target card (default for Python: {cards.DEFAULT.name})",
    )
    parser.add_argument(
        "--torch-musa",
        metavar="RELEASE",
        help="check for this release, such as 2.9.1 (default: the installed one, or musabridge's backend)",
    )
    parser.add_argument(
        "--compile",
        action="store_true",
        help="also compile each .cu file: with the SDK's mcc, or else with Clang 14, on which mcc is built",
    )
    parser.add_argument(
        "--arch",
        action="append",
        choices=ARCHITECTURES,
        help="for C++: mp_22 is the MTT S4000, mp_31 the S5000; may be repeated (default: --card's, or all)",
    )


@dataclass
class _Report:
    files: int = 0
    findings: list[Finding] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    has_sources: bool = False
    has_python: bool = False
    compiled: dict[str, Any] | None = None


def _release(text: str) -> Version:
    # A vendor's build may add anything after the number.
    if found := re.match(r"\d+(\.\d+)+(\.?post\d+)?", text):
        return Version(found[0])
    raise MusabridgeError(
        f"{text!r} is not a release of torch_musa.", "Give one to --torch-musa, such as 2.9.1."
    )


def _target(args: argparse.Namespace, sdk: Sdk | None) -> "Target":
    from musabridge.check import environment
    from musabridge.check.target import Target

    installed = next(iter(importlib.metadata.distributions(name="torch_musa")), None)
    release = args.torch_musa or (installed and installed.version)
    # The cards are listed oldest first, and the oldest lacks most.
    named = [each for each in cards.CARDS.values() if each.architecture.name in (args.arch or ())]
    card = cards.CARDS[args.target_card] if args.target_card else next(iter(named), cards.DEFAULT)
    target = Target(
        Version(OLDEST_TORCH), Path(stand_ins.__file__).parent, card, _release(release) if release else None
    )
    if not (installed or sdk):
        return target
    backends = Provider("torch_musa" if installed else "sdk").capabilities.triton_backends
    return replace(target, has_triton=environment.has_triton(backends), has_port=environment.has_port)


def _check_sources(
    tree: Tree,
    sources: list[Path],
    architectures: list[str],
    args: argparse.Namespace,
    sdk: Sdk | None,
    report: _Report,
) -> None:
    findings: list[Finding] = []
    unreadable = dict(tree.unreadable_folders)
    for entry in sources:
        try:
            findings += tree.port(entry)[1].findings
        except MusabridgeError as error:
            unreadable[entry] = error.with_traceback(None)  # Its frames hold the file's bytes.
    report.skipped += tree.skipped()
    for path, problem in unreadable.items():
        findings.append(Finding(str(path), 1, "error", "unreadable", problem.cause, problem.remedy))
        report.skipped.append(Skipped(str(path), "it cannot be read as source"))
    if args.compile:
        from musabridge.cuda_home.trial import Trial

        trial = Trial(choose_provider(None) if sdk else None, args.path, architectures)
        kernels = [each for each in sources if each.suffix == ".cu" and each not in unreadable]
        # The porter's own finding about a line has the better remedy.
        known = {(Path(each.path).resolve(), each.line) for each in findings if each.severity == "error"}
        findings += [
            each for each in trial.findings(kernels) if (Path(each.path).resolve(), each.line) not in known
        ]
        report.compiled = {"files": len(kernels), "compiler": trial.compiler}
    report.files += len(sources)
    report.has_sources = bool(sources)
    report.findings += findings


def _check(args: argparse.Namespace, sdk: Sdk | None, target: "Target") -> _Report:
    from musabridge.check import environment, files
    from musabridge.check.project import Project

    report, imported = _Report(), None
    if args.path:
        architectures = args.arch or ([target.card.architecture.name] if args.target_card else [])
        options = Options(
            architectures=tuple(ARCHITECTURES[name] for name in architectures or ARCHITECTURES),
            review=True,
            sdk_names=sdk_names(sdk.include) if sdk else None,
        )
        tree = Tree(args.path, options, files.why_left_out)
        project = Project(tree, target)
        _check_sources(
            tree,
            [each for each in tree.sources() if each not in project.kinds],
            architectures,
            args,
            sdk,
            report,
        )
        report.files += len(project.kinds)
        report.findings += project.findings()
        report.skipped += project.skipped
        report.has_python, imported = bool(project.kinds), project.imports()
    if args.env:
        report.findings += environment.findings(imported, target)
    return report


def _summary(report: _Report, sdk: Sdk | None, target: "Target") -> list[str]:
    counts = Counter(finding.severity for finding in report.findings)
    left_out = f", skipped: {len(report.skipped)}" if report.skipped else ""
    against = (
        f"Names were looked up in {sdk.include}." if sdk else "No MUSA SDK was found to look names up in."
    )
    lines = [
        f"Files: {report.files}, errors: {counts['error']}, warnings: {counts['warning']}, "
        f"notes: {counts['note']}{left_out}.{f' {against}' if report.has_sources else ''}"
    ]
    lines += ["Files given to {compiler}: {files}.".format_map(report.compiled)] if report.compiled else []
    return lines + (
        [f"Python was checked for the {target.card.name}, on {target.provider}."] if report.has_python else []
    )


def execute(args: argparse.Namespace) -> int:
    from musabridge.check import sarif
    from musabridge.check.verdict import verdict

    if not (args.path or args.env):
        raise MusabridgeError("Nothing was named to check.", "Give a file or a folder, or --env, or both.")
    sdk = find_sdk()
    target = _target(args, sdk)
    report = _check(args, sdk, target)
    judged = verdict(report.findings) if report.files or report.findings or args.env else None
    outcome = judged.outcome if judged else None
    lines: list[object]
    if args.sarif:
        lines = [json.dumps(sarif.log(report.findings, report.skipped, outcome), indent=2)]
    elif args.json:
        content = {
            "files": report.files,
            "sdk": sdk and str(sdk.root),
            "card": target.card.name,
            "provider": target.provider,
            "findings": list(map(asdict, report.findings)),
            "skipped": list(map(asdict, report.skipped)),
            **({"compiled": report.compiled} if report.compiled else {}),
            "verdict": outcome,
            "reasons": list(map(asdict, judged.reasons if judged else ())),
        }
        lines = [json.dumps(content, indent=2)]
    else:
        ending = judged.lines() if judged else ["No verdict: there is no file here that can be checked."]
        lines = [*report.findings, *report.skipped, *_summary(report, sdk, target), *ending]
    # File names need not be valid in the terminal's encoding.
    print_bytes(f"{line}\n".encode(errors="surrogateescape") for line in lines)
    return 1 if any(each.severity == "error" for each in report.findings) else 0
