"""The programs in CUDA_HOME: each is a shell script that starts Python on `main`.

A script finds its home from its own name. Two variables tell it which Python and which installation to use.
Without them it takes those that wrote it, and checks that they have not changed.
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from musabridge.compile_cache.cache import Entry
from musabridge.core.atomic import atomic_write
from musabridge.core.errors import MusabridgeError, naming_files
from musabridge.core.programs import COMPILER_WRAPPERS, become
from musabridge.core.settings import CACHE_DIR, INSTALLATION, PYTHON
from musabridge.cuda_home.home import LAUNCHER, NVCC, PACKAGE, Home, Installation, read_origin

MCC, PREPARE, SMI = "sdk/bin/mcc", "prepare", "bin/nvidia-smi"
_REMEDY = "Start the build with `musabridge run`, and let it find nvcc again."
# The current folder is taken off the path first, since a project may have a json.py.
_IMPORT_PATH = (
    "import sys; sys.path[:] = filter(None, sys.path); import json, os; "
    f'sys.path.insert(0, os.path.dirname(json.loads(os.environ["{INSTALLATION}"])["places"]["musabridge"])); '
)
_CODE = f"{_IMPORT_PATH}from {__name__} import main; sys.exit(main(*sys.argv[1:]))"
# nvidia-smi does not need the home.
_SMI_CODE = f"{_IMPORT_PATH}from musabridge.stand_ins.nvml.smi import main; sys.exit(main(*sys.argv[3:]))"
# The script takes our wrappers off PATH and out of CXX, so that the programs it starts reach the real
# compilers. CMake puts the wrapper that it found in CXX.
_START = f"""#!/bin/sh
set -f; IFS=:; kept=
for folder in $PATH; do case $folder in */{COMPILER_WRAPPERS}) ;; *) kept=$kept:$folder ;; esac; done
PATH=${{kept#:}}; unset IFS
case $CXX in */{COMPILER_WRAPPERS}/*) CXX=${{CXX##*/{COMPILER_WRAPPERS}/}} ;; esac
"""
# Called by a compiler's name, or with the compiler first. Only a call that may concern CUDA waits for Python.
_SKIP_PLAIN_CALLS = f"""[ "${{0##*/}}" = {Path(LAUNCHER).name} ] || set -- "${{0##*/}}" "$@"
program=$1; shift
case " $* " in
  *cuda*|*torch*|*" @"*) ;;
  *" -c "*) exec "$program" "$@" ;;
  *".o "*|*".a "*|*" -l"*) ;;
  *) exec "$program" "$@" ;;
esac
set -- "$program" "$@"
"""
_SCRIPT = """case ${installation} in
  *{fingerprint}*) ;;
  *) export {python}={own_python} {installation}={own_installation} ;;
esac
if [ ! -x "${python}" ]; then
  printf '%s (musabridge): error: %s is gone.\\n  Remedy: %s\\n' {title} "${python}" {remedy} >&2
  exit 1
fi
exec "${python}" -c {code} {name} "$0" "$@"
"""


def write(home: Home, name: str) -> None:
    words = {
        "fingerprint": home.installation.fingerprint,
        "own_python": sys.executable,
        "own_installation": home.installation.to_json(),
        "remedy": _REMEDY,
        "code": _SMI_CODE if name == SMI else _CODE,
        "name": name,
        "title": Path(SMI if name == SMI else NVCC).name,
    }
    quoted = {field: shlex.quote(word) for field, word in words.items()}
    (home.path / name).parent.mkdir(parents=True, exist_ok=True)
    start = _START + (_SKIP_PLAIN_CALLS if name == LAUNCHER else "")
    atomic_write(
        home.path / name, start + _SCRIPT.format(python=PYTHON, installation=INSTALLATION, **quoted), 0o755
    )


def main(name: str, script: str, *arguments: str) -> int:
    folder = Path(script).resolve().parents[name.count("/")]
    try:
        with naming_files(Path()):
            if name == LAUNCHER:
                from musabridge.build.host_compiler import for_stand_in

                name, arguments = NVCC, tuple(for_stand_in(folder, arguments) or become(arguments))
            os.environ[CACHE_DIR] = str(folder.parent)
            return _run(name, _checked(folder), arguments)
    except MusabridgeError as error:
        print(f"nvcc (musabridge): error: {error}", file=sys.stderr)
        return 1
    except subprocess.CalledProcessError as error:
        return max(error.returncode, 1)
    except KeyboardInterrupt:
        return 130


def _checked(folder: Path) -> Home:
    origin, places = read_origin(folder), json.loads(os.environ[INSTALLATION])["places"]
    places["musabridge"] = str(PACKAGE)  # Python's start-up may have imported another copy.
    home = Home(Entry(folder), Installation(origin["is_ours"], origin["emulator"], places))
    exists = all(map(os.path.isdir, places.values()))
    if not (exists and home.installation.fingerprint == origin["fingerprint"] and home.is_usable()):
        raise MusabridgeError(
            f"{folder} was made for a musabridge, torch or SDK that has since changed or moved.", _REMEDY
        )
    return home


def _run(name: str, home: Home, arguments: tuple[str, ...]) -> int:
    """Each program imports only what it needs, since a build starts them for every source."""
    if name == MCC:
        from musabridge.emulator.mcc import driver

        return driver.main(str(home.path / "sdk"), arguments)
    if name == NVCC:
        from musabridge.build import nvcc

        nvcc.main(home.path, home.installation.places, arguments)
        return 0
    from musabridge.cuda_home.toolkit import Toolkit

    toolkit = Toolkit(home)
    toolchain = (toolkit.prepare_to_link if "--link" in arguments else toolkit.prepare)()
    if "--cmake" in arguments:
        from musabridge.cuda_home import cmake

        print(cmake.facts(home, toolchain, toolkit.architectures()))
    else:
        print(*toolkit.architectures() if "--architectures" in arguments else ())
    return 0
