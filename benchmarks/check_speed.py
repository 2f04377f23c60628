"""How long `musabridge check` takes on a large Python project, beside Python's own parser.

    check_speed.py [FOLDER]     default: the installed transformers

Exits 1 if a target is missed.
"""

import ast
import importlib.util
import resource
import subprocess
import sys
import time
import warnings
from pathlib import Path


def main(folder: Path) -> int:
    sources = [path.read_bytes() for path in folder.rglob("*.py")]
    warnings.simplefilter("ignore")
    start = time.process_time()
    for source in sources:
        ast.parse(source)
    parsing = time.process_time() - start

    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "musabridge", "check", folder], capture_output=True, text=True
    )
    elapsed, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if "Verdict:" not in done.stdout:
        sys.exit(done.stderr)
    ratio = (usage.ru_utime + usage.ru_stime) / parsing
    print(f"{len(sources)} files, {sum(map(len, sources)) / 1e6:.0f} MB; parsing alone takes {parsing:.1f} s")
    rows = (("CPU time, relative to parsing", ratio, 3), ("seconds on the clock", elapsed, 30))
    for title, value, limit in rows:
        print(f"{title}: {value:.1f} (at most {limit}){'' if value <= limit else ' MISSED'}")
    return 0 if all(value <= limit for _, value, limit in rows) else 1


if __name__ == "__main__":
    given = sys.argv[1:] or importlib.util.find_spec("transformers").submodule_search_locations
    sys.exit(main(Path(given[0])))
