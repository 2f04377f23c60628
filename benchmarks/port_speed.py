"""The porter against PyTorch's hipify, and how its time and memory grow.

    port_speed.py FOLDER     such as vLLM's csrc, from tests/projects/fetch_corpus.py

Times are process CPU time to read, port and write a fresh copy, best of five. Exits 1 if a target is missed.
"""

import contextlib
import io
import shutil
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from torch.utils.hipify import hipify_python

from musabridge import cli
from musabridge.port import Options, conditions, port_source
from musabridge.port.names import translate_header, translate_name
from musabridge.port.output import port_to
from musabridge.port.ptx.translate import translate
from musabridge.port.tree import Tree

Porter = Callable[[Path, Path], object]


def musabridge(source: Path, scratch: Path) -> None:
    for cached in (translate_name, translate_header, translate, conditions._parsed):
        cached.cache_clear()
    port_to(Tree(source, Options()), scratch / "out", lambda ported: None)


def hipify(source: Path, scratch: Path) -> None:
    hipify_python.HIPIFY_FINAL_RESULT.clear()
    files = [str(path) for path in source.rglob("*") if path.is_file()]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        hipify_python.hipify(
            project_directory=str(source),
            output_directory=str(source),
            extra_files=files,
            is_pytorch_extension=True,
            hipify_extra_files_only=True,
            show_progress=False,
        )


def seconds(porter: Porter, files: dict[Path, bytes], copies: int = 1, traced: bool = False) -> float:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "source")
        for name, data in files.items():
            (source / "0" / name).parent.mkdir(parents=True, exist_ok=True)
            (source / "0" / name).write_bytes(data)
        for copy in range(1, copies):
            shutil.copytree(source / "0", source / str(copy))
        if traced:
            tracemalloc.start()
        start = time.process_time()
        porter(source, Path(folder))
        return time.process_time() - start


def peak_bytes(files: dict[Path, bytes], copies: int) -> int:
    seconds(musabridge, files, copies, traced=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def one_file_seconds(data: bytes) -> float:
    start = time.process_time()
    port_source(data, "all.cu")
    return time.process_time() - start


def command_seconds(lines: int, action: str) -> float:
    """For a file in which every other line changes, which is the worst for a general diff."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "printed").open("w") as printed:
        source = Path(folder, "a.cu")
        source.write_text("".join(f"cudaMalloc(&p{n}, n);\nuse(p{n});\n" for n in range(lines // 2)))
        flags = [action, str(Path(folder, "b.cu"))] if action == "-o" else [action]
        start = time.process_time()
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            status = cli.main(["port", str(source), *flags])
        if status != 0:
            sys.exit(f"port {action} ended with status {status}")
        return time.process_time() - start


def main(folder: Path) -> int:
    files = {path.relative_to(folder): path.read_bytes() for path in Tree(folder, Options()).sources()}
    whole = b"\n".join(files.values())
    # Interleaved, so that other work on the machine slows both alike.
    ours, theirs = map(
        min, zip(*((seconds(musabridge, files), seconds(hipify, files)) for _ in range(5)), strict=True)
    )
    many = min(seconds(musabridge, files, 10) for _ in range(2))
    small, large = (min(one_file_seconds(whole * copies) for _ in range(2)) for copies in (1, 10))
    copy, diff, long_diff = (
        min(command_seconds(lines, action) for _ in range(3))
        for lines, action in ((10_000, "-o"), (10_000, "--diff"), (100_000, "--diff"))
    )
    peak, peak_of_many = peak_bytes(files, 1), peak_bytes(files, 10)
    megabytes, largest = len(whole) / 1e6, max(map(len, files.values()))
    print(f"{len(files)} files, {megabytes:.2f} MB")
    print(f"musabridge {megabytes / ours:.1f} MB/s, hipify {megabytes / theirs:.1f} MB/s")
    print(f"peak heap {peak / 1e6:.1f} MB; the largest file is {largest / 1e6:.2f} MB")
    # Only the list of file names should grow.
    growth = (peak_of_many - peak) / (9 * len(whole))
    rows = (
        ("speed, relative to hipify", theirs / ours, "at least 5", theirs / ours >= 5),
        ("time for ten times the files", many / ours, "at most 13", many / ours <= 13),
        ("time for one file ten times as long", large / small, "at most 15", large / small <= 15),
        ("time for --diff, relative to -o", diff / copy, "at most 3", diff / copy <= 3),
        ("time for --diff of ten times the lines", long_diff / diff, "at most 15", long_diff / diff <= 15),
        ("extra peak heap per extra byte of source", growth, "at most 0.1", growth <= 0.1),
    )
    for title, ratio, target, met in rows:
        print(f"{title}: {ratio:.2f} ({target}){'' if met else ' MISSED'}")
    return 0 if all(met for *_, met in rows) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
