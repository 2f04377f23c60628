"""Port CUDA sources to MUSA.

    musabridge port csrc -o csrc_musa
    musabridge port csrc --diff

Only toolkit and torch names in code change. File names stay, so compile `.cu` files with `mcc -x musa`.
What will not carry over is printed; `musabridge check` says more. To build an extension you need not port it:
`musabridge run pip install .` ports a copy by itself.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from musabridge.cli.printing import print_bytes
from musabridge.core.errors import blaming
from musabridge.port import INCLUDE_DIR, Options, Ported
from musabridge.port.diff import unified_diff
from musabridge.port.output import Report, port_in_place, port_to
from musabridge.port.tree import Tree

_PATCH_BYTES_IN_MEMORY = 16 << 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", type=Path, help="a source file, or a folder")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("-o", "--output", metavar="OUT", help="write a ported copy here; nothing is replaced")
    action.add_argument("--diff", action="store_true", help="print the changes as a patch, and write nothing")
    action.add_argument("--in-place", action="store_true", help="rewrite the sources")


def _print_patch(tree: Tree, report: Report) -> None:
    """Only when it is whole, since a reader would apply a part."""
    tree.require_readable_folders()
    with tempfile.SpooledTemporaryFile(_PATCH_BYTES_IN_MEMORY) as patch:
        for entry in tree.sources():
            data, ported = tree.port(entry)
            with blaming(Path("The patch"), "kept in a temporary file", "Set TMPDIR to a folder with room."):
                for piece in unified_diff(entry.relative_to(tree.root), data, ported.data):
                    patch.write(piece)
            report(ported)
        patch.seek(0)
        print_bytes(patch)


def execute(args: argparse.Namespace) -> int:
    tree = Tree(args.source, Options())
    skipped, needs_helpers = tree.skipped(), False

    def report(ported: Ported) -> None:
        nonlocal needs_helpers
        needs_helpers |= ported.needs_helpers
        for finding in ported.findings:
            if finding.severity != "note":
                print(finding, file=sys.stderr)

    if args.diff:
        _print_patch(tree, report)
    elif args.in_place:
        port_in_place(tree, report)
    else:
        names_new_folder = args.output.endswith("/") and not tree.is_folder
        port_to(tree, Path(args.output, tree.path.name if names_new_folder else ""), report)
    for each in skipped:
        print(each, file=sys.stderr)
    left_out = f" Skipped: {len(skipped)}." if skipped else ""
    print(f"Source files ported: {len(tree.sources())}.{left_out}", file=sys.stderr)
    if needs_helpers:
        print(f"Add this folder to the include path: {INCLUDE_DIR}", file=sys.stderr)
    return 0
