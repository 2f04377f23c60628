"""The PTX instructions that compute a value, and the C++ for each.

In `types` and `code`, `{name}` is a group of the pattern. In `code`, `{0}`, `{1}`... are the source
operands, and `$` is the namespace of include/musabridge/ptx.h.
"""

import re
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class Instruction:
    family: str
    pattern: str
    # The destination's type, then each source's.
    types: str
    code: str


_BITS = r"(?P<t>b(?:16|32|64))"
_INT = r"(?P<t>[su](?:16|32|64))"
_ANY = r"(?P<t>[bsu](?:16|32|64)|f32|f64)"
_ANY_INT = r"[su](?:8|16|32|64)"
_HALF = r"(?P<t>b?f16(?:x2)?)"
_FTZ = r"(?P<ftz>\.ftz)?"
_SAT = r"(?P<sat>\.sat)?"
_CLAMPS = r"(?:(?P<relu>\.relu)|(?P<satfinite>\.satfinite))*"
_COMPARE = r"(?P<op>eq|ne|lt|le|gt|ge|lo|ls|hi|hs|equ|neu|ltu|leu|gtu|geu|num|nan)"
_NARROW = "$narrow<${t}>(%s, $Round::{round}, {satfinite})"

# Groups that wrap a value in a function of their name: on the result, and `ftz` on the sources too.
MODIFIERS = ("ftz", "sat", "relu")


def _family(name: str, *rows: tuple[str, str, str]) -> tuple[Instruction, ...]:
    return tuple(Instruction(name, *row) for row in rows)


INSTRUCTIONS = (
    *_family(
        "Moves and selection",
        (rf"mov\.{_ANY}", "{t} {t}", "{0}"),
        (r"mov\.pred", "pred pred", "{0}"),
        (rf"selp\.{_ANY}", "{t} {t} {t} pred", "({2} ? {0} : {1})"),
        (
            rf"setp\.{_COMPARE}{_FTZ}\.(?P<t>[bsu](?:16|32|64)|f32|f64|b?f16)",
            "pred {t} {t}",
            "$is_{op}({0}, {1})",
        ),
        (
            rf"set\.{_COMPARE}\.[su]32\.(?P<t>b?f16x2)",
            "u32 {t} {t}",
            "$mask_pair($is_{op}({0}.low, {1}.low), $is_{op}({0}.high, {1}.high))",
        ),
    ),
    *_family(
        "Conversions",
        (rf"cvt\.(?P<t>{_ANY_INT})\.(?P<s>{_ANY_INT})", "{t} {s}", "{0}"),
        (rf"cvt\.sat\.(?P<t>{_ANY_INT})\.(?P<s>{_ANY_INT})", "{t} {s}", "$clamp_integer<${t}>({0})"),
        (
            rf"cvt\.(?P<round>r[nzmp])i{_FTZ}(?:\.sat)?\.(?P<t>{_ANY_INT})\.(?P<s>f16|f32|f64)",
            "{t} {s}",
            "$to_integer<${t}>($round_whole($widen({0}), $Round::{round}))",
        ),
        (
            rf"cvt\.(?P<round>r[nzmp])i{_FTZ}{_SAT}\.(?P<t>f32|f64)\.(?P=t)",
            "{t} {t}",
            "$round_whole({0}, $Round::{round})",
        ),
        (rf"cvt\.rn\.(?P<t>f32|f64)\.(?P<s>{_ANY_INT}|f64)", "{t} {s}", "{0}"),
        (rf"cvt\.rn\.f16\.(?P<s>{_ANY_INT})", "f16 {s}", "$narrow<$f16>($f32({0}), $Round::rn, false)"),
        (rf"cvt{_FTZ}{_SAT}\.(?P<t>f32|f64)\.(?P<s>b?f16|f32)", "{t} {s}", "${t}($widen({0}))"),
        (rf"cvt\.(?P<round>r[nzmp]){_CLAMPS}\.(?P<t>b?f16)\.f32", "{t} f32", _NARROW % "{0}"),
        (
            rf"cvt\.(?P<round>r[nz]){_CLAMPS}\.(?P<t>b?f16|e4m3|e5m2)x2\.f32",
            "{t}x2 f32 f32",
            f"$pair({_NARROW % '{1}'}, {_NARROW % '{0}'})",
        ),
        (
            rf"cvt\.(?P<round>rn){_CLAMPS}\.(?P<t>e4m3|e5m2)x2\.f16x2",
            "{t}x2 f16x2",
            f"$pair({_NARROW % '$widen({0}.low)'}, {_NARROW % '$widen({0}.high)'})",
        ),
        (r"cvt\.rn(?P<relu>\.relu)?\.f16x2\.(?P<s>e4m3|e5m2)x2", "f16x2 {s}x2", "$to_f16x2({0})"),
        (r"cvt\.rna\.tf32\.f32", "b32 f32", "$to_tf32({0})"),
    ),
    *_family(
        "half and bfloat16 arithmetic",
        (rf"(?P<op>add|sub|mul)(?:\.rn)?{_FTZ}{_SAT}\.{_HALF}", "{t} {t} {t}", "${op}({0}, {1})"),
        (rf"fma\.rn{_FTZ}{_SAT}(?P<relu>\.relu)?\.{_HALF}", "{t} {t} {t} {t}", "$fused({0}, {1}, {2})"),
    ),
    *_family(
        "Floating-point arithmetic",
        (rf"(?P<op>add|sub|mul)(?:\.rn)?{_FTZ}{_SAT}\.(?P<t>f32|f64)", "{t} {t} {t}", "${op}({0}, {1})"),
        (rf"(?:fma|mad)\.rn{_FTZ}{_SAT}\.(?P<t>f32|f64)", "{t} {t} {t} {t}", "$fused({0}, {1}, {2})"),
        (rf"div\.rn{_FTZ}\.(?P<t>f32|f64)", "{t} {t} {t}", "({0} / {1})"),
        (rf"(?P<op>rcp|sqrt)\.rn{_FTZ}\.(?P<t>f32|f64)", "{t} {t}", "${op}_of({0})"),
        (rf"(?P<op>min|max){_FTZ}\.(?P<t>b?f16(?:x2)?|f32|f64)", "{t} {t} {t}", "${op}_number({0}, {1})"),
        (rf"(?P<op>neg|abs){_FTZ}\.(?P<t>b?f16(?:x2)?|f32|f64)", "{t} {t}", "${op}_float({0})"),
    ),
    *_family(
        "Approximate maths",
        (rf"(?P<op>ex2|lg2|rcp|rsqrt|sqrt|sin|cos|tanh)\.approx{_FTZ}\.f32", "f32 f32", "${op}_of({0})"),
        (
            rf"(?P<op>ex2|tanh)\.approx{_FTZ}\.{_HALF}",
            "{t} {t}",
            "$in_float({0}, [](float x_) {{ return ${op}_of(x_); }})",
        ),
        (rf"div\.full{_FTZ}\.f32", "f32 f32 f32", "({0} / {1})"),
        (rf"div\.approx{_FTZ}\.f32", "f32 f32 f32", "$divide_approximately({0}, {1})"),
    ),
    *_family(
        "Integer arithmetic",
        (rf"add\.{_INT}", "{t} {t} {t}", "($u64({0}) + $u64({1}))"),
        (rf"sub\.{_INT}", "{t} {t} {t}", "($u64({0}) - $u64({1}))"),
        (rf"mul\.lo\.{_INT}", "{t} {t} {t}", "($u64({0}) * $u64({1}))"),
        (rf"mad\.lo\.{_INT}", "{t} {t} {t} {t}", "($u64({0}) * $u64({1}) + $u64({2}))"),
        (r"mul\.hi\.(?P<t>[su]32)", "{t} {t} {t}", "($u64({0}) * $u64({1}) >> 32)"),
        (r"mul\.wide\.(?P<k>[su])32", "{k}64 {k}32 {k}32", "($u64({0}) * $u64({1}))"),
        (r"mad\.wide\.(?P<k>[su])32", "{k}64 {k}32 {k}32 {k}64", "($u64({0}) * $u64({1}) + $u64({2}))"),
        (rf"min\.{_INT}", "{t} {t} {t}", "({0} < {1} ? {0} : {1})"),
        (rf"max\.{_INT}", "{t} {t} {t}", "({0} > {1} ? {0} : {1})"),
        (rf"neg\.{_INT}", "{t} {t}", "(0 - $u64({0}))"),
        (rf"abs\.{_INT}", "{t} {t}", "({0} < 0 ? 0 - $u64({0}) : $u64({0}))"),
        (r"dp4a\.(?P<a>[su])32\.(?P<b>[su])32", "u32 u32 u32 u32", "$dot4<${a}8, ${b}8>({0}, {1}, {2})"),
    ),
    *_family(
        "Bit operations",
        (r"and\.(?P<t>b16|b32|b64|pred)", "{t} {t} {t}", "({0} & {1})"),
        (r"or\.(?P<t>b16|b32|b64|pred)", "{t} {t} {t}", "({0} | {1})"),
        (r"xor\.(?P<t>b16|b32|b64|pred)", "{t} {t} {t}", "({0} ^ {1})"),
        (rf"not\.{_BITS}", "{t} {t}", "~{0}"),
        (r"not\.pred", "pred pred", "!{0}"),
        (rf"shl\.{_BITS}", "{t} {t} u32", "$shift_left({0}, {1})"),
        (r"shr\.(?P<t>[bsu](?:16|32|64))", "{t} {t} u32", "$shift_right({0}, {1})"),
        (
            r"shf\.(?P<way>[lr])\.(?P<mode>wrap|clamp)\.b32",
            "u32 u32 u32 u32",
            "$funnel_{way}({0}, {1}, $count_{mode}({2}))",
        ),
        (r"lop3\.b32", "u32 u32 u32 u32 u32", "$lop3({0}, {1}, {2}, {3})"),
        (r"prmt\.b32", "u32 u32 u32 u32", "$permute({0}, {1}, {2})"),
        (r"bfe\.(?P<t>[su](?:32|64))", "{t} {t} u32 u32", "$extract_field({0}, {1}, {2})"),
        (r"bfi\.(?P<t>b32|b64)", "{t} {t} {t} u32 u32", "$insert_field({0}, {1}, {2}, {3})"),
        (r"popc\.(?P<t>b32|b64)", "u32 {t}", "$count_ones({0})"),
        (r"clz\.(?P<t>b32|b64)", "u32 {t}", "$count_leading_zeros({0})"),
    ),
    *_family(
        "Addresses",
        (r"cvta(?:\.to)?\.global\.u64", "u64 u64", "{0}"),
        (r"cvta\.to\.shared(?:::cta)?\.u64", "u64 u64", "__cvta_generic_to_shared($address({0}))"),
        (r"cvta\.shared(?:::cta)?\.u64", "u64 u64", "$bits(__cvta_shared_to_generic({0}))"),
    ),
)

_LANE = "((threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) & 31u)"
SPECIAL_REGISTERS = {
    "%laneid": _LANE,
    "%lanemask_eq": f"(1u << {_LANE})",
    "%lanemask_lt": f"((1u << {_LANE}) - 1)",
    "%lanemask_le": f"((2u << {_LANE}) - 1)",
    "%lanemask_gt": f"(~1u << {_LANE})",
    "%lanemask_ge": f"(~0u << {_LANE})",
} | {
    f"%{register}.{axis}": f"$u32({variable}.{axis})"
    for register, variable in {
        "tid": "threadIdx",
        "ntid": "blockDim",
        "ctaid": "blockIdx",
        "nctaid": "gridDim",
    }.items()
    for axis in "xyz"
}


@lru_cache(maxsize=256)
def _compiled(root: str) -> list[tuple[re.Pattern[str], Instruction]]:
    """Only rows that mention the opcode are compiled, which saves most of the start-up time."""
    return [(re.compile(row.pattern), row) for row in INSTRUCTIONS if root in row.pattern]


def find_instruction(opcode: str) -> tuple[Instruction, dict[str, str | None]] | None:
    for pattern, row in _compiled(opcode.partition(".")[0]):
        if match := pattern.fullmatch(opcode):
            return row, match.groupdict()
    return None
