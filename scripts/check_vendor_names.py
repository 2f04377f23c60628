"""Compare the naming rules with torch_musa's own tables.

    check_vendor_names.py FOLDER     the folder with torch_musa's general.json and include.json

Exits 1 if a rule gives another spelling than the tables, outside the known disagreements.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path

from musabridge.port.names import translate_header, translate_name
from musabridge.port.rules import Status

# Blind replacement in the tables (`Cungqr` as `Mungqr`), and half types whose plain name is certain to exist.
# The last two are spelt otherwise by the code that uses them.
KNOWN_DISAGREEMENTS = re.compile(
    r"cusolverDnCun\w+|(?:__)?nv_half\w*|CUDA_VERSION|curandStatePhilox4_32_10_t|CUBLAS_TF32_TENSOR_OP_MATH"
)


def main(folder: Path) -> int:
    outcomes = Counter[str]()
    for table, translate in (("general.json", translate_name), ("include.json", translate_header)):
        for name, theirs in json.loads((folder / table).read_text()).items():
            ours = translate(name)
            if ours is None or ours.status is Status.UNSUPPORTED:
                outcomes["reported as unsupported" if ours else "not covered"] += 1
            elif ours.target == theirs or KNOWN_DISAGREEMENTS.fullmatch(name):
                outcomes["agree" if ours.target == theirs else "known disagreements"] += 1
            else:
                outcomes["disagree"] += 1
                print(f"{name}: {ours.target}, but the table has {theirs}")
    print(", ".join(f"{outcome}: {count}" for outcome, count in outcomes.most_common()))
    return 1 if outcomes["disagree"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
