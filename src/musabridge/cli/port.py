"""Port CUDA sources to MUSA.

    musabridge port csrc -o csrc_musa
    musabridge port csrc --diff

Only toolkit and torch names in code change. File names stay, so compile `.cu` files with `mcc -x musa`.
What will not carry over is printed; `musabridge check` says more. To build an extension you need not port it:
`musabridge run pip install --no-build-isolation .` ports a copy by itself.
"""

import argparse
import difflib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from musabridge.port import INCLUDE_DIR, Options, Ported
from musabridge.port.tree import Tree, port_in_place, port_to


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", type=Path, help="a source file, or a folder")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("-o", "--output", metavar="OUT", type=Path, help="write a ported copy here")
    action.add_argument("--diff", action="store_true", help="print the changes as a patch, and write nothing")
    action.add_argument("--in-place", action="store_true", help="rewrite the sources")


def _print_diffs(tree: Tree) -> Iterator[Ported]:
    for entry in tree.sources():
        data, ported = tree.port(entry)
        name = os.fsencode(entry.relative_to(tree.root))
        # A tab ends a name with spaces.
        name += b"\t" if b" " in name else b""
        old, new = (re.findall(rb"[^\n]*\n|[^\n]+", text) for text in (data, ported.data))
        for line in difflib.diff_bytes(difflib.unified_diff, old, new, b"a/" + name, b"b/" + name):
            sys.stdout.buffer.write(
                line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
            )
        yield ported


def execute(args: argparse.Namespace) -> int:
    tree = Tree(args.source, Options())
    results = (
        _print_diffs(tree)
        if args.diff
        else port_in_place(tree)
        if args.in_place
        else port_to(tree, args.output)
    )
    count, needs_helpers = 0, False
    for ported in results:
        count += 1
        needs_helpers |= ported.needs_helpers
        for finding in ported.findings:
            if finding.severity != "note":
                print(finding, file=sys.stderr)
    print(f"Source files ported: {count}.", file=sys.stderr)
    if needs_helpers:
        print(f"Add this folder to the include path: {INCLUDE_DIR}", file=sys.stderr)
    return 0
