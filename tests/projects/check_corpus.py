"""Port real projects and verify the result, by means that share no code with the porter.

    check_corpus.py CORPUS [--toolkit NVIDIA_INCLUDE_DIR ...]

CORPUS is what fetch_corpus.py unpacked. Guards are evaluated by g++'s preprocessor. A toolkit name is
one with an NVIDIA prefix that NVIDIA's headers declare; without headers, that column is not measured.
"""

import argparse
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from musabridge.core.architectures import ARCHITECTURES, cuda_capability
from musabridge.port import Options, Ported, musa_name, port_source
from musabridge.port.guards import declared_versions
from musabridge.port.tree import Tree

COMMENT = r"//(?:\\\r?\n|[^\n])*|/\*.*?\*/"
LITERAL = r"""R"(?P<end>\w*)\(.*?\)(?P=end)"|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+\'"""
TOKEN = re.compile(
    rf"(?P<comment>{COMMENT})|(?P<include>#\s*include\s*[<\"][^\n>\"]*.)|(?P<string>{LITERAL})", re.S
)
ASM = re.compile(r'\b(?:__)?asm(?:__)?\b[^;(]*\((?:"(?:\\.|[^"\\])*"|[^";])*', re.S)
CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:el)?(if.*)", re.M)
PREFIXED = re.compile(
    r"\b(?:cuda[A-Z]|cu[A-Z]|CU[a-z_]|CUDA(?:RT)?_|__(?:nv|NV|CUDACC|CUDA_ARCH)_|nv_|nccl[A-Z]|NCCL_|nvtx[A-Z]"
    r"|nvjpeg[A-Z]|(?:cu(?:blas|rand|fft|sparse|solver|dnn))[A-Z]|CU(?:BLAS|BLASLT|RAND|FFT|SPARSE|SOLVER|DNN)_)\w*"
)
DECLARED = re.compile(
    r"#\s*define\s+(\w+)|(?:struct|enum|union)\s+(\w+)|}\s*(\w+);|\btypedef [^;{]*?(\w+);|(\w+)\s*[(=]"
)
FAULTS = (
    "includes broken",
    "strings changed",
    "comments changed",
    "guards flipped",
    "second pass",
    "names left",
)


def code_of(text: str) -> str:
    """With comments, literals and includes gone, and each line where it was."""
    return TOKEN.sub(lambda token: " " + "\\\n" * token[0].count("\n"), text)


def tokens(text: str, kind: str) -> list[str]:
    return [token[0] for token in TOKEN.finditer(text) if token.lastgroup == kind]


def conditions(text: str) -> list[str]:
    return CONDITION.findall(re.sub(r"\\\r?\n", " ", code_of(text)))


def toolkit_names(folders: Iterable[Path]) -> set[str]:
    headers = (path for folder in folders for path in folder.rglob("*.h") if "cccl" not in path.parts)
    declared = {
        "".join(found) for path in headers for found in DECLARED.findall(code_of(path.read_text("latin-1")))
    }
    # The toolkit defines this one only to say that it is gone.
    return set(filter(PREFIXED.fullmatch, declared)) - {"__CUDACC_VER__"}


def text_faults(
    tree: Tree, path: Path, old: str, ported: Ported, toolkit: set[str]
) -> Iterator[tuple[str, str]]:
    new = ported.data.decode("latin-1")
    body = re.sub(r"#(?:include <musabridge/|define (?i:musabridge)_).*\n|#line 1\r?\n", "", new)
    for before, after in zip(tokens(old, "include"), tokens(body, "include"), strict=True):
        name = re.split('[<">]', before)[1]
        folders = (path.parent, *(folder / sub for folder in path.parents for sub in ("", "include")))
        if before != after and any((f / name).is_file() for f in folders if f.is_relative_to(tree.root)):
            yield "includes broken", before
    if tokens(old, "comment") != tokens(body, "comment"):
        yield "comments changed", ""
    # The strings of an asm statement are its code, and go when it is translated.
    in_asm = Counter(tokens(" ".join(ASM.findall(old)), "string"))
    old_strings, new_strings = Counter(tokens(old, "string")), Counter(tokens(body, "string"))
    for string in (old_strings - new_strings - in_asm) + (new_strings - old_strings):
        yield "strings changed", string
    if port_source(ported.data, path, tree.options).data != ported.data:
        yield "second pass", ""
    reported = " ".join(finding.message for finding in ported.findings)
    live = re.sub(r"#\s*(?:error|warning)(?:\\\r?\n|.)*", "", code_of(body))
    for name in toolkit.intersection(PREFIXED.findall(live)):
        if name not in reported:
            yield "names left", name


def branches(tests: Iterable[str], macros: dict[str, object]) -> list[str]:
    text = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    text += "".join(f"#{test}\n+\n#else\n-\n#endif\n" for test in tests)
    # Tests that call a project's macro fail to parse, on both sides alike.
    return subprocess.run(
        ["g++", "-E", "-P", "-xc++", "-"], input=text, capture_output=True, text=True
    ).stdout.split()


def flipped(pairs: set[tuple[str, str]]) -> set[str]:
    """Tried on each architecture and on the host, with all other macros unset and then all set."""
    if not pairs:
        return set()
    old, new = zip(*pairs, strict=True)
    # Clang always acts as nvcc does under --expt-relaxed-constexpr.
    defined = "__CUDACC__", "__NVCC__", "__CUDACC_RELAXED_CONSTEXPR__"
    nvcc: dict[str, object] = {**declared_versions(), **dict.fromkeys(defined, 1)}
    mcc: dict[str, object] = {"__MUSACC__": "", "__MUSA__": 1, "MUSA_VERSION": 50100, "MUSART_VERSION": 50100}
    others = set(re.findall(r"\b[A-Z_]\w*", " ".join(old))) - {*nvcc, *mcc, "__CUDA_ARCH__", "__has_include"}
    found = set()
    for arch in (None, *ARCHITECTURES.values()):
        cuda = nvcc | ({"__CUDA_ARCH__": "{}{}0".format(*cuda_capability(arch))} if arch else {})
        musa = mcc | ({"__MUSA_ARCH__": arch.macro} if arch else {})
        for names in ((), others):
            before = branches(old, cuda | dict.fromkeys(names, 1))
            after = branches(new, musa | dict.fromkeys(map(musa_name, names), 1) | dict.fromkeys(names, 1))
            found |= {test for test, a, b in zip(old, before, after, strict=True) if a != b}
    return found


def check(project: Path, toolkit: set[str]) -> int:
    tree = Tree(project, Options())
    faults, guards, size = Counter[str](), set[tuple[str, str]](), 0
    for path in tree.sources():
        data, ported = tree.port(path)
        size += len(data)
        old = data.decode("latin-1")
        for kind, detail in text_faults(tree, path, old, ported, toolkit):
            faults[kind] += 1
            print(f"{path}: {kind} {detail}")
        if ported.data != data:
            pairs = zip(conditions(old), conditions(ported.data.decode("latin-1")), strict=True)
            guards |= {pair for pair in pairs if pair[0] != pair[1] and "__has_include" not in pair[0]}
    for test in flipped(guards):
        faults["guards flipped"] += 1
        print(f"{project}: guard flipped: #{test}")
    columns = ", ".join(
        f"{kind}: {faults[kind] if toolkit or kind != 'names left' else 'n/a'}" for kind in FAULTS
    )
    print(
        f"{project.name} ({len(tree.sources())} files, {size / 1e6:.1f} MB, {len(guards)} guards): {columns}"
    )
    return faults.total()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--toolkit", type=Path, nargs="*", default=[Path("/usr/local/cuda/include")])
    args = parser.parse_args()
    known = toolkit_names(args.toolkit)
    sys.exit(1 if sum(check(project, known) for project in sorted(args.corpus.glob("[!.]*"))) else 0)
