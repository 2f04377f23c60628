"""Try the last commit as a new user would: installed from a wheel, then from a git URL, and read-only.

Every command runs outside the checkout, with an empty home folder. Exits 1 if one fails or writes to the
installation, or if the installed package's files are not exactly the tracked ones.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KERNEL = "#include <cuda_runtime.h>\nvoid release(void* memory) { cudaFree(memory); }\n"
PROGRAM = "import torch\nprint(2 * torch.ones(2).cuda())\n"
# musabridge's arguments, and what its output must hold.
COMMANDS = {
    "--version": "musabridge ",
    "--help": "selftest",
    "doctor": "No problems found",
    "check kernel.cu": "errors: 0",
    "port kernel.cu --diff": "musaFree",
    "port kernel.cu -o ported.cu": "ported: 1",
    "run --report program.py": "tensor([2., 2.], device='musa:0')",
    "run nvcc -V": "musabridge",
    "run nvcc -c kernel.cu": "",
    "ops": "add.Tensor",
    "selftest": " 0 failed",
}
# Root may write anywhere until it gives that right up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []


def call(*words: object) -> str:
    return subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True).stdout


def stamps(folder: Path) -> dict[Path, int]:
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@contextmanager
def read_only(folder: Path) -> Iterator[None]:
    call("chmod", "-R", "a-w", folder)
    try:
        if subprocess.run([*UNPRIVILEGED, "touch", folder / "probe"], capture_output=True).returncode == 0:
            sys.exit(f"{folder} could not be made read-only.")
        yield
    finally:
        call("chmod", "-R", "u+w", folder)


def file_problems(venv: Path) -> Iterator[str]:
    tracked = call("git", "-C", ROOT, "ls-tree", "-r", "--name-only", "HEAD:src").splitlines()
    (site,) = venv.glob("lib/*/site-packages")
    files = (path for path in (site / "musabridge").rglob("*") if path.is_file() and path.suffix != ".pyc")
    installed = {str(path.relative_to(site)) for path in files}
    yield from (f"{name} is not installed" for name in {*tracked, "musabridge/py.typed"} - installed)
    yield from (f"{name} is installed, and not tracked" for name in installed - set(tracked))


def command_problems(venv: Path, home: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as work:
        Path(work, "kernel.cu").write_text(KERNEL)
        Path(work, "program.py").write_text(PROGRAM)
        for arguments, expected in COMMANDS.items():
            started = time.monotonic()
            done = subprocess.run(
                [*UNPRIVILEGED, venv / "bin" / "musabridge", *arguments.split()],
                cwd=work,
                # The environment is not activated, as in a Dockerfile.
                env={"HOME": str(home), "PATH": os.environ["PATH"]},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            print(f"  musabridge {arguments}: exit {done.returncode} in {time.monotonic() - started:.0f} s")
            if done.returncode or expected not in done.stdout:
                print(done.stdout)
                yield f"musabridge {arguments} failed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default="torch", help="the requirement to install first")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    problems: list[str] = []
    with tempfile.TemporaryDirectory(prefix="musabridge-release-") as scratch:
        venv, clone, home = (Path(scratch, name) for name in ("venv", "clone", "home"))
        pip = [venv / "bin" / "python", "-I", "-m", "pip", "--quiet", "--disable-pip-version-check"]
        home.mkdir()
        call(sys.executable, "-m", "venv", venv)
        call(*pip, "install", args.torch)
        call("git", "-c", "advice.detachedHead=false", "clone", "--quiet", ROOT, clone)
        call(*pip, "wheel", "--no-deps", "--wheel-dir", scratch, clone)
        for source in (*Path(scratch).glob("*.whl"), f"git+{clone.as_uri()}"):
            print(f"From {source}:")
            call(*pip, "install", source)
            with read_only(venv):
                before = stamps(venv)
                problems += [*file_problems(venv), *command_problems(venv, home)]
                problems += [f"{path} was written" for path, _ in stamps(venv).items() - before.items()]
            call(*pip, "uninstall", "--yes", "musabridge")
    print(*problems or ["The release works."], sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
