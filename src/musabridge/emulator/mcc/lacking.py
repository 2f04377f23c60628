"""Names the feature behind a host compiler's error, where it is one that the CPU emulator lacks."""

import re
from collections.abc import Iterator

# A feature, and what an error says of it.
FEATURES = {
    "tensor cores (wmma)": r"\b(?:mma\.h|wmma|mtmusa)\b",
    "textures and surfaces": r"\b(?:(?:tex|surf)[123]D\w*|musa\w*(?:Texture|Surface)\w*|texture_\w+\.h)",
    "this part of thrust": r"\bthrust\b",
    "this part of cub": r"\bcub\b",
    "libcu++'s atomics, barriers and pipelines": r"\bmusa/|\bmusa_(?:pipeline|awbarrier)|__pipeline_\w+",
    "this part of cooperative groups": r"\bcooperative_groups\b|\bcg\b",
    "this part of the maths libraries": r"\bmu(?:blas|rand|fft|sparse|solver|Complex)\w*",
    "the driver interface": r"\b(?:mu[A-Z]\w+|MU(?:result|device|context|stream|module|function)\w*)",
    "managed memory": r"\bmusa(?:MallocManaged|MemPrefetchAsync|MemAdvise)\b",
    "shuffles and votes without a mask": r"\b__(?:shfl(?:_up|_down|_xor)?|ballot|any|all)\b",
    "inline PTX that the porter has not translated": r"\basm\b|no such instruction",
    "constant expressions that depend on __CUDA_ARCH__ in __host__ __device__ functions": r"\bin_kernel\b",
}
_REMEDY = "  Remedy: Use `--emulate nvidia` on an NVIDIA GPU, or a machine with the MUSA SDK."


def notes(errors: str) -> Iterator[str]:
    said = "\n".join(re.findall(r"\b[Ee]rror: (.*)", errors))
    found = [feature for feature, pattern in FEATURES.items() if re.search(pattern, said)]
    yield from (f"mcc: note: the CPU emulator lacks {feature}" for feature in found)
    if found:
        yield _REMEDY
