"""The emulator's mcc: mcc's command line and its refusals, over nvcc or the host's compiler."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from musabridge.core.settings import TORCH_AUTOLOAD
from musabridge.emulator.mcc import linking
from musabridge.emulator.mcc.compiler import RefusedError
from musabridge.emulator.mcc.cxx import UnsupportedError
from musabridge.emulator.mcc.layout import SETTINGS
from musabridge.emulator.mcc.on_cpu import CpuCompiler
from musabridge.emulator.mcc.on_nvidia import NvidiaCompiler
from musabridge.emulator.mcc.options import UsageError, parse

_VERSION = "mcc version 5.1.0 (musabridge's emulator, not Moore Threads' compiler)"
_LOCATE = "-print-file-name="


def _locate(filename: str, platform: str) -> Path | str:
    """As Clang does, it gives back a name that it does not know."""
    from musabridge.emulator import libraries

    os.environ[TORCH_AUTOLOAD] = "0"
    name = filename.removeprefix("lib").removesuffix(".so")
    return libraries.build(name, platform) if name in libraries.names() else filename


def main(root: str, arguments: Sequence[str]) -> int:
    if "--version" in arguments:
        print(_VERSION)
        return 0
    try:
        settings = json.loads(Path(root, SETTINGS).read_text())
        if asked := [word for word in arguments if word.startswith(_LOCATE)]:
            print(_locate(asked[0].removeprefix(_LOCATE), "nvidia" if settings["nvcc"] else "cpu"))
            return 0
        with tempfile.TemporaryDirectory(prefix="mcc-") as scratch:
            if linking.OPTION in arguments and "-c" not in arguments:
                linking.link(arguments, settings["nvcc"], Path(scratch))
                return 0
            job = Path(root), parse(arguments), Path(scratch)
            if settings["nvcc"]:
                NvidiaCompiler(*job).run(settings["nvcc"], frozenset(settings["cuda_names"]))
            else:
                CpuCompiler(*job).run()
    except (UsageError, OSError) as error:
        print(f"mcc: error: {error}", file=sys.stderr)
        return 1
    except UnsupportedError as error:
        print(error, file=sys.stderr)
        return 1
    except (RefusedError, subprocess.CalledProcessError):
        return 1
    return 0
