"""Install a project that is written for CUDA, and build its kernels for MUSA.

    musabridge install causal-conv1d
    musabridge install 'vllm[audio]==0.24.0'
    musabridge install ./project

The installed torch stays, and requirements that run only on NVIDIA's cards are left out. The environment
changes only once everything is built. After an interruption, the same command goes on where it stopped.
"""

import argparse
import signal
from pathlib import Path

from musabridge.cli import emulation, run


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "project",
        metavar="NAME[EXTRAS][==VERSION] | PATH",
        help="a requirement, a project's folder or an sdist",
    )
    emulation.add_option(parser, "build for this emulator")
    add(
        "--dry-run",
        action="store_true",
        help="download, and say what would change; compile and install nothing",
    )
    add("--no-deps", action="store_true", help="install none of the project's requirements")
    add("--work-dir", type=Path, metavar="FOLDER", help="download and build there, and keep it afterwards")
    add = parser.add_argument_group("where packages come from, besides pip's own settings").add_argument
    add("-i", "--index-url", metavar="URL", help="the index, in place of pip's")
    add("--extra-index-url", action="append", default=[], metavar="URL", help="a further index")
    add(
        "-f",
        "--find-links",
        action="append",
        default=[],
        metavar="PLACE",
        help="a folder or page of packages",
    )
    add("--no-index", action="store_true", help="use no index, only --find-links")


def execute(args: argparse.Namespace) -> int:
    from musabridge.install.index import Index
    from musabridge.install.installer import install
    from musabridge.install.request import Request

    request = Request.parse(args.project)
    index = Index.configured(args.index_url, args.extra_index_url, args.find_links, args.no_index)
    run.set_variables(args.emulate)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the compilers are stopped too.
    install(request, index, args.work_dir, with_requirements=not args.no_deps, is_dry=args.dry_run)
    return 0
