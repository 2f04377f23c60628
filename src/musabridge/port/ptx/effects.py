"""The PTX instructions that touch memory or synchronise, and the C++ for each."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from musabridge.port.ptx.registers import Registers, UntranslatableError, vector

BARRIER = "$compiler_barrier();"
_FENCES = {"cta": "__threadfence_block();", "gpu": "__threadfence();", "sys": "__threadfence_system();"}
_SHARED = {"shared", "shared::cta"}
_ORDERS = {"relaxed", "acquire", "release", "acq_rel"}
# These accesses must see, or be seen by, other blocks. `.cg` and `.cv` are used so since they bypass L1.
_COHERENT = _ORDERS | {"volatile", "cg", "cv", "wt"}
_HINT = re.compile(r"global|weak|nc|ca|cs|lu|wb|L[12]::(?:evict_\w+|no_allocate|cache_hint|\d+B)")
_VALUE_TYPE = re.compile(r"[bsu](?:8|16|32|64)|f32|f64")
_ATOMICS = {
    "add": ("atomicAdd", "u32 s32 u64 f32 f64"),
    "min": ("atomicMin", "u32 s32 u64 s64"),
    "max": ("atomicMax", "u32 s32 u64 s64"),
    "inc": ("atomicInc", "u32"),
    "dec": ("atomicDec", "u32"),
    "and": ("atomicAnd", "b32 b64"),
    "or": ("atomicOr", "b32 b64"),
    "xor": ("atomicXor", "b32 b64"),
    "exch": ("atomicExch", "b32 b64"),
    "cas": ("atomicCAS", "b32 b64"),
}

_COMBINATIONS = {
    "add": "$u32(ptx_a) + $u32(ptx_b)",
    "min": "ptx_b < ptx_a ? ptx_b : ptx_a",
    "max": "ptx_a < ptx_b ? ptx_b : ptx_a",
    "and": "ptx_a & ptx_b",
    "or": "ptx_a | ptx_b",
    "xor": "ptx_a ^ ptx_b",
}


class _Access:
    """The modifiers of a memory instruction, which PTX takes in any order."""

    def __init__(self, opcode: str, operands: list[str], also: set[str]) -> None:
        words = opcode.split(".")[1:]
        self.words = set(words)
        types = list(filter(_VALUE_TYPE.fullmatch, words))
        known = {*types, *_FENCES, *_SHARED, *_COHERENT, *also}
        if len(types) != 1 or not all(word in known or _HINT.fullmatch(word) for word in words):
            raise UntranslatableError(opcode)
        self.type = types[0]
        self.shared = bool(self.words & _SHARED)
        self.coherent = "true" if self.words & _COHERENT else "false"
        self.operands = operands[:-1] if "L2::cache_hint" in words else operands
        self.scope = next((word for word in words if word in _FENCES), "gpu")

    def ordered(self, code: str) -> str:
        before = _FENCES[self.scope] if self.words & {"release", "acq_rel"} else ""
        after = _FENCES[self.scope] if self.words & {"acquire", "acq_rel"} else ""
        return f"{{ {before} {code} {after} }}"


def _load(registers: Registers, opcode: str, operands: list[str]) -> str:
    access = _Access(opcode, operands, {"v2", "v4", "v8"})
    destination, address = access.operands
    parts, where = vector(destination), registers.address(address, access.shared)
    writes = " ".join(registers.write(part, access.type, f"ptx_v.at[{n}]") for n, part in enumerate(parts))
    return access.ordered(
        f"const auto ptx_v = ($load<${access.type}, {len(parts)}, {access.coherent}>({where})); {writes}"
    )


def _store(registers: Registers, opcode: str, operands: list[str]) -> str:
    access = _Access(opcode, operands, {"v2", "v4", "v8"})
    address, source = access.operands
    values = [registers.read(part, access.type) for part in vector(source)]
    packed = f"$Vector<${access.type}, {len(values)}>{{{{{', '.join(values)}}}}}"
    return access.ordered(
        f"($store<{access.coherent}>({registers.address(address, access.shared)}, {packed}));"
    )


def _atomic(registers: Registers, opcode: str, operands: list[str]) -> str:
    access = _Access(opcode, operands, set(_ATOMICS))
    destination, address, *sources = access.operands if opcode.startswith("atom") else ["_", *access.operands]
    (operation,) = access.words & _ATOMICS.keys()
    function, types = _ATOMICS[operation]
    if access.type not in types.split():
        raise UntranslatableError(opcode)
    function += "_system" if access.scope == "sys" else ""
    pointer = f"static_cast<${access.type}*>({registers.address(address, access.shared)})"
    values = ", ".join(registers.read(source, access.type) for source in sources)
    return access.ordered(registers.write(destination, access.type, f"{function}({pointer}, {values})"))


def _copy(registers: Registers, opcode: str, operands: list[str]) -> str:
    destination, source, size, *rest = operands[:-1] if "L2::cache_hint" in opcode else operands
    total = valid = registers.read(size, "u32")
    if rest and registers.is_predicate(rest[0]):
        valid = f"({registers.read(rest[0], 'pred')} ? 0 : {total})"
    elif rest:
        valid = registers.read(rest[0], "u32")
    target, origin = registers.address(destination, shared=True), registers.address(source, shared=False)
    return f"$copy({target}, {origin}, {total}, {valid});"


def _fence(registers: Registers, opcode: str, operands: list[str]) -> str:
    return next(_FENCES[word] for word in opcode.replace(".gl", ".gpu").split(".") if word in _FENCES)


def _block_barrier(registers: Registers, opcode: str, operands: list[str]) -> str:
    if operands != ["0"]:
        raise UntranslatableError(f"{opcode} on a named barrier")
    return "__syncthreads();"


def _warp_barrier(registers: Registers, opcode: str, operands: list[str]) -> str:
    (mask,) = operands
    return f"__syncwarp({registers.read(mask, 'u32')});"


def _warp_reduction(registers: Registers, opcode: str, operands: list[str]) -> str:
    *_, operation, kind = opcode.split(".")
    result, value, mask = operands
    combine = f"[](${kind} ptx_a, ${kind} ptx_b) {{ return ${kind}({_COMBINATIONS[operation]}); }}"
    given = registers.read(mask, "u32"), registers.read(value, kind), combine
    return registers.write(result, kind, f"($reduce_lanes<${kind}>({', '.join(given)}))")


def _policy(registers: Registers, opcode: str, operands: list[str]) -> str:
    return registers.write(operands[0], "u64", "0")


def _fixed(code: str) -> Callable[[Registers, str, list[str]], str]:
    return lambda *_: code


@dataclass(frozen=True)
class Effect:
    pattern: str
    becomes: str
    translate: Callable[[Registers, str, list[str]], str]


EFFECTS = (
    Effect(r"ldu?\..+", "A load: volatile if it must be coherent, and fenced if it acquires", _load),
    Effect(r"st\..+", "A store: volatile if it must be coherent, and fenced if it releases", _store),
    Effect(r"(?:atom|red)\..+", "`atomicAdd` and its kin, with fences", _atomic),
    Effect(
        r"cp\.async\.c[ag]\.shared(?:::cta)?\.global(?:\.L2::\w+)*", "A plain copy, filled with zeros", _copy
    ),
    Effect(
        r"cp\.async\.(?:commit_group|wait_group|wait_all)",
        "A compiler barrier: the copy is done",
        _fixed(BARRIER),
    ),
    Effect(
        r"membar\.(?:cta|gl|sys)|fence(?:\.sc|\.acq_rel)?\.(?:cta|gpu|sys)(?:\.sc|\.acq_rel)?",
        "`__threadfence` for that scope",
        _fence,
    ),
    Effect(
        r"bar(?:rier)?(?:\.cta)?\.sync(?:\.aligned)?", "`__syncthreads`, for barrier 0 only", _block_barrier
    ),
    Effect(r"bar\.warp\.sync", "`__syncwarp`", _warp_barrier),
    Effect(
        r"redux\.sync\.(?:(?:add|min|max)\.[su]32|(?:and|or|xor)\.b32)",
        "Shuffles over 32 lanes",
        _warp_reduction,
    ),
    Effect(r"trap", "`__trap`", _fixed("__trap();")),
    Effect(
        r"griddepcontrol\.(?:wait|launch_dependents)",
        "A compiler barrier: launches never overlap",
        _fixed(BARRIER),
    ),
    Effect(
        r"prefetchu?(?:\.global)?\.L[12](?:::\w+)?|nanosleep\.u32",
        "A compiler barrier: it is a hint",
        _fixed(BARRIER),
    ),
    Effect(r"createpolicy\.(?:fractional|range)\..+", "Zero: cache policies are ignored", _policy),
)
