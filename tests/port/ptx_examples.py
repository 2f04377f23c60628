"""PTX to compare with its translation, and the program that compares them.

Each example reads up to four 64-bit inputs `x[0..3]` and writes one result. The tests and
scripts/compare_ptx.py share this file.
"""

import itertools
import math
import random
import re
import struct
from dataclasses import dataclass

from musabridge.port import port_source
from musabridge.port.ptx.instructions import find_instruction

OPCODES = """
mov.b16 mov.f32 mov.u64 selp.b32 selp.f64 setp.{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}.f32
setp.{lt,ge}.{s16,s32,u64,f16,bf16,f64} setp.{lo,ls,hi,hs}.u32 setp.ne.b32 setp.eq.ftz.f32
set.{gtu,le,eq,ne}.u32.{f16x2,bf16x2} cvt.{u32.u64,s32.s8,u16.s32,s64.s32,u64.u16,s8.s32,u32.s16}
cvt.sat.{s8.s32,u8.s32,s16.u32,u32.s64,s32.u64,u64.s32} cvt.{rni,rzi,rmi,rpi}.{s32.f32,u32.f32,f32.f32}
cvt.rni.sat.{s8,u8,s16,s32}.f32 cvt.rpi.ftz.s32.f32
cvt.rzi.{s64.f32,u64.f32,s32.f64,u32.f64,s64.f64,s16.f64,u8.f64,s32.f16,s8.f16,s64.f16,f64.f64}
cvt.rn.{f32.s32,f32.u64,f32.s8,f64.s64,f32.f64,f16.s32,f16.u16} cvt.{f32.f16,f32.bf16,f64.f32,f64.f16}
cvt.{sat,ftz}.f32.f32 cvt.{rn,rz,rm,rp}.{f16,bf16}.f32 cvt.rn.{relu,satfinite}.{f16,bf16}.f32
cvt.{rn,rz,rn.relu,rn.satfinite,rz.relu.satfinite}.{f16x2,bf16x2}.f32
cvt.rn.{satfinite,satfinite.relu}.{e4m3x2,e5m2x2}.{f32,f16x2} cvt.{rn,rn.relu}.f16x2.{e4m3x2,e5m2x2}
cvt.rna.tf32.f32 {add,sub,mul,fma.rn,min,max,neg,abs}.{f16,f16x2,bf16,bf16x2,f32,f64}
{add,mul,fma.rn}.{ftz,sat}.{f16x2,f32} fma.rn.relu.{f16x2,bf16x2} {min,neg}.ftz.{f16,f32}
{div,rcp,sqrt}.rn.{f32,f64,ftz.f32} mad.rn.f32 add.rn.f32
{ex2,lg2,rcp,rsqrt,sqrt,sin,cos}.approx.{f32,ftz.f32} tanh.approx.{f32,f16,f16x2,bf16x2}
ex2.approx.{f16,f16x2,ftz.bf16x2} div.{full,approx}.{f32,ftz.f32}
{add,sub,mul.lo,mad.lo,min,max}.{s16,s32,u32,u64} {mul.hi,mul.wide,mad.wide}.{s32,u32} {neg,abs}.{s32,s64}
dp4a.{s32,u32}.{s32,u32} {and,or,xor,not,shl}.{b16,b32,b64} {and,or,xor,not,mov}.pred
shr.{b32,s16,s32,u64,s64} shf.{l,r}.{wrap,clamp}.b32 prmt.b32 bfe.{u32,s32,u64,s64} {bfi,popc,clz}.{b32,b64}
cvta.to.global.u64
"""

# (text, operands, result type). `m` is 32 aligned bytes of global memory that start as a copy of x.
WORDS = '"r"(u32(x[0])), "r"(u32(x[1])), "r"(u32(x[2]))'
BLOCKS = [
    *(
        (f"lop3.b32 %0, %1, %2, %3, {table};", WORDS, "u32")
        for table in ("0xea", "0x96", "(0xf0 & 0xcc) | 0x1")
    ),
    ("lop3.b32 %0, %1, %2, %3, %4;", WORDS + ', "n"(0x6a)', "u32"),
    ("{.reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, a};}", WORDS, "u32"),
    ("{.reg .b8 q<4>; mov.b32 {q0, q1, q2, q3}, %1; mov.b32 %0, {q3, q0, q2, q2};}", WORDS, "u32"),
    ("mov.b64 %0, {%1, %2};", WORDS, "u64"),
    ("{.reg .pred p; mov.u32 %0, -7; setp.lt.s32 p, %1, %2; @!p add.s32 %0, %1, 0x10;}", WORDS, "u32"),
    ("fma.rn.f32 %0, %1, 0f3FC00000, 0.25;", '"f"(as<float>(x[0]))', "f32"),
    *(
        (f"ld.{kind} %0, [%1+8];", '"l"(m)', "u32")
        for kind in (
            "global.nc.L1::no_allocate.u32",
            "global.cg.s8",
            "volatile.global.u16",
            "acquire.sys.b32",
        )
    ),
    *(
        (
            f"{{.reg .b32 w<4>; ld.{load}.v4.b32 {{w0, w1, w2, w3}}, [%1];"
            f" st.{store}.v4.b32 [%1+16], {{w3, w0, w1, w1}}; membar.gl; ld.global.u64 %0, [%1+16];}}",
            '"l"(m)',
            "u64",
        )
        for load, store in (("global.cs", "global.cs"), ("volatile.global", "volatile.global"))
    ),
    (
        "st.release.gpu.global.u8 [%1+1], %2; fence.acq_rel.gpu; ld.global.u32 %0, [%1];",
        '"l"(m), ' + WORDS,
        "u32",
    ),
    *(
        (f"atom.{kind} %0, [%1], {values}; ld.global.u32 %0, [%1];", '"l"(m), ' + WORDS, "u32")
        for kind, values in (
            *(
                (f"global.{op}", "%3")
                for op in ("add.s32", "min.s32", "max.u32", "inc.u32", "dec.u32", "and.b32", "or.b32")
            ),
            ("acq_rel.gpu.global.xor.b32", "%3"),
            ("sys.global.exch.b32", "%3"),
            ("global.cas.b32", "%2, %3"),
        )
    ),
    ("red.release.gpu.global.add.s32 [%1], %3; atom.global.add.u32 %0, [%1], 1;", '"l"(m), ' + WORDS, "u32"),
    *(
        (
            "{.reg .u64 w; .reg .u32 s; .reg .pred p; setp.lt.s32 p, %3, 0; cvta.to.shared.u64 w, %2;"
            f" cvt.u32.u64 s, w; st.shared.v2.u64 [s], {{-1, -1}}; cp.async.{copy}; cp.async.commit_group;"
            " cp.async.wait_group 0; ld.shared.u64 %0, [s]; cvta.shared.u64 w, w; ld.u64 w, [w+8];"
            " xor.b64 %0, %0, w;}",
            '"l"(m), "l"(tile), "r"(u32(x[2])), "r"(u32(x[3] % 17))',
            "u64",
        )
        for copy in (
            "ca.shared.global [s], [%1], 4",
            "ca.shared.global [s], [%1], 8",
            "cg.shared.global.L2::128B [s], [%1], 16, %4",
            "cg.shared.global [s], [%1], 16, p",
        )
    ),
    (
        "{.reg .b64 k; createpolicy.fractional.L2::evict_first.b64 k, 1.0; prefetch.global.L2 [%1];"
        " griddepcontrol.wait; bar.sync 0; bar.warp.sync -1; nanosleep.u32 1;"
        " ld.global.L2::cache_hint.u32 %0, [%1], k; griddepcontrol.launch_dependents;}",
        '"l"(m)',
        "u32",
    ),
    ("{.reg .pred p; setp.ne.u32 p, %1, %1; @p trap; mov.u32 %0, %1;}", WORDS, "u32"),
    *((f"mov.u32 %0, %%{name};", "", "u32") for name in ("laneid", "tid.x", "ntid.x", "ctaid.x")),
    *((f"mov.u32 %0, %%lanemask_{kind};", "", "u32") for kind in ("eq", "lt", "le", "gt", "ge")),
]

# Exponent and mantissa bits.
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52), "e4m3": (4, 3), "e5m2": (5, 2)}
BLOCK_SIZE = 64


@dataclass(frozen=True)
class Example:
    name: str
    text: str
    operands: str
    result: str
    sources: tuple[str, ...] = ("u64",) * 4


def _width(ptx_type):
    if ptx_type.endswith("x2"):
        return 2 * _width(ptx_type[:-2])
    return (
        1 + sum(FLOATS[ptx_type]) if ptx_type in FLOATS else 32 if ptx_type == "pred" else int(ptx_type[1:])
    )


def _register(ptx_type):
    """Its constraint and its C++ type."""
    by_width = {8: ("r", "u32"), 16: ("h", "u16"), 32: ("r", "u32"), 64: ("l", "u64")}
    return {"f32": ("f", "float"), "f64": ("d", "double")}.get(ptx_type) or by_width[_width(ptx_type)]


def _from_opcode(opcode):
    row, groups = find_instruction(opcode)
    result, *sources = types = row.types.format_map(groups).split()
    names = [f"p{n}" if kind == "pred" else f"%{n}" for n, kind in enumerate(types)]
    setup = "".join(f"setp.lt.s32 p{n}, %{n}, 0; " for n, kind in enumerate(types) if n and kind == "pred")
    finish = " selp.u32 %0, 1, 0, p0;" if result == "pred" else ""
    text = f"{{.reg .pred p<4>; {setup}{opcode} {', '.join(names)};{finish}}}"
    operands = ", ".join('"{}"(as<{}>(x[{}]))'.format(*_register(kind), n) for n, kind in enumerate(sources))
    return Example(opcode, text, operands, result, tuple(sources))


def _expand(pattern):
    parts = [part.split(",") for part in re.split("[{}]", pattern)]
    return map("".join, itertools.product(*parts))


ON_ONE_THREAD = [_from_opcode(opcode) for pattern in OPCODES.split() for opcode in _expand(pattern)] + [
    Example(text, text, operands, result, ("f32",) if result == "f32" else ("u64",) * 4)
    for text, operands, result in BLOCKS
]
# The others need a whole warp, so no recording of them can be replayed on the host.
EXAMPLES = ON_ONE_THREAD + [
    Example(opcode, f"{opcode} %0, %1, %2;", f'"r"(u32(x[0])), "r"({mask})', "u32", ("u32",))
    for pattern in ("redux.sync.{add,min,max}.{s32,u32}", "redux.sync.{and,or,xor}.b32")
    for opcode, mask in zip(
        _expand(pattern), itertools.cycle(("~0u", "0x55555555u << threadIdx.x % 2", "~0u"))
    )
]


def _value(rng, ptx_type):
    """Edge values a third of the time; otherwise values near 1 with few digits (for ties), or any bits."""
    if ptx_type.endswith("x2"):
        return _value(rng, ptx_type[:-2]) << _width(ptx_type[:-2]) | _value(rng, ptx_type[:-2])
    width, kind = _width(ptx_type), rng.randrange(3)
    if ptx_type not in FLOATS:
        edge = (1 << rng.choice((7, 8, 15, 16, 31, 32, 63, 64))) - rng.randrange(2)
        return (edge * rng.choice((1, -1)), rng.randrange(-4, 70), rng.getrandbits(64))[kind] % (1 << width)
    exponent, mantissa = FLOATS[ptx_type]
    top, bias = (1 << exponent) - 1, (1 << exponent - 1) - 1
    if kind == 0:
        fields = rng.choice((0, 0, 1, bias, top - 1, top)), rng.choice((0, 0, 1, (1 << mantissa) - 1))
    elif kind == 1:
        digits = rng.randint(0, min(mantissa, 12))
        power = bias + rng.choice((rng.randint(-2, 9), rng.randint(-26, 33)))
        fields = (
            min(max(power, 0), top - 1),
            rng.getrandbits(mantissa) >> mantissa - digits << mantissa - digits,
        )
    else:
        fields = rng.getrandbits(exponent), rng.getrandbits(mantissa)
    return rng.getrandbits(1) << width - 1 | fields[0] << mantissa | fields[1]


def inputs(example, count):
    """Seeded, so that a recording need hold only results. A longer list starts with a shorter one."""
    rng = random.Random(example.name)
    rows = [
        [_value(rng, kind) for kind in example.sources] + [0] * (4 - len(example.sources))
        for _ in range(count)
    ]
    if example.name.startswith(("sin", "cos")):
        # PTX bounds their error only near zero.
        rows = [
            [struct.unpack("I", struct.pack("f", (row[0] % 6283 - 3141) / 1000))[0], 0, 0, 0] for row in rows
        ]
    return rows


def packed_inputs(count, examples=EXAMPLES):
    return b"".join(struct.pack("4Q", *row) for example in examples for row in inputs(example, count))


def function(name, translated, examples=EXAMPLES):
    """`u64 name(int example, const u64* x, u64* m, u64* tile)`, with the real asm or its translation."""
    cases = []
    for number, example in enumerate(examples):
        constraint, storage = _register(example.result)
        statement = f'asm volatile("{example.text}" : "={constraint}"(r) : {example.operands} : "memory");'
        cases.append(f"case {number}: {{ {storage} r; {statement} return bits(r); }}")
    head = f"MUSABRIDGE_DEVICE u64 {name}(int example, const u64* x, u64* m, u64* tile)"
    text = "\n".join((f"{head} {{ switch (example) {{", *cases, "} return 0; }\n"))
    if not translated:
        return text
    ported = port_source(text.encode(), "examples.cu")
    assert not ported.findings, ported.findings
    return ported.data.decode()


PRELUDE = "#include <musabridge/ptx.h>\n" + "".join(
    f"using musabridge::ptx::{name};\n" for name in ("u16", "u32", "u64", "as", "bits")
)


def _decode(raw, ptx_type):
    exponent, mantissa = FLOATS[ptx_type]
    power, fraction = raw >> mantissa & (1 << exponent) - 1, raw & (1 << mantissa) - 1
    sign = -1 if raw >> exponent + mantissa & 1 else 1
    if power == (1 << exponent) - 1 and (ptx_type != "e4m3" or fraction == 7):
        return math.nan if fraction else sign * math.inf
    return sign * math.ldexp(
        fraction + (bool(power) << mantissa), max(power, 1) - (1 << exponent - 1) + 1 - mantissa
    )


def agree(example, real, ours, ptx_type=None):
    """Bit for bit, with the three exceptions that docs/ptx.md lists."""
    ptx_type = ptx_type or example.result
    if real == ours:
        return True
    if ptx_type.endswith("x2"):
        halves = (divmod(raw, 1 << _width(ptx_type[:-2])) for raw in (real, ours))
        return all(agree(example, *pair, ptx_type[:-2]) for pair in zip(*halves, strict=True))
    if ptx_type not in FLOATS:
        return False
    a, b = _decode(real, ptx_type), _decode(ours, ptx_type)
    if math.isnan(a) or math.isnan(b):
        return math.isnan(a) and math.isnan(b)
    if ".ftz" in example.name and a == 0 and ours - real == 1 << FLOATS[ptx_type][1]:
        return True
    if not re.search("approx|full", example.name):
        return False
    if example.name.startswith("tanh"):
        return abs(real - ours) <= 2 or math.isclose(a, b, rel_tol=2**-10)
    return abs(real - ours) <= 2 or (example.name[:3] in ("sin", "cos", "lg2") and abs(a - b) <= 2**-20)
