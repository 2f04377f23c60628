"""Translates the PTX text of one asm statement to C++ statements."""

import re
from functools import lru_cache

from musabridge.port.ptx.effects import EFFECTS
from musabridge.port.ptx.instructions import MODIFIERS, find_instruction
from musabridge.port.ptx.registers import Registers, UntranslatableError

_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_STATEMENT = re.compile(r"\s*(?:([{}])|([^;]+)(?:;|$)|;)")
_DECLARATION = re.compile(r"\.reg\s*\.(\w+)\s+(.+)", re.DOTALL)
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[%\w$]+)\s+)?([a-z](?:[\w.]|::)*)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^]]*\]|[^,\s][^,]*")
_OPCODES = """
    abs activemask add addc and applypriority atom bar barrier bfe bfi bfind bmsk brev clusterlaunchcontrol
    clz cnot copysign cos cp createpolicy cvt cvta discard div dp2a dp4a elect ex2 fence fma fns getctarank
    griddepcontrol isspacep ld ldmatrix ldu lg2 lop3 mad mad24 madc mapa match max mbarrier membar min mma
    mov movmatrix mul mul24 multimem nanosleep neg not or popc prefetch prefetchu prmt rcp red redux rem
    rsqrt sad selp set setmaxnreg setp shf shfl shl shr sin slct sqrt st stmatrix sub subc suld sust szext
    tanh tcgen05 tensormap testp tex tld4 vabsdiff[24]? vadd[24]? vmad vmax[24]? vmin[24]? vote vset[24]?
    vsh[lr] vsub[24]? wgmma wmma xor
"""
# Host and AMD instructions have no dotted types, and RISC-V's have one letter.
_LOOKS_LIKE_PTX = re.compile(
    rf"(?:^|[;{{\s])(?:(?:{'|'.join(_OPCODES.split())})\.(?:[a-zL]\w|[lr]\.)|\.reg\b|(?:trap|exit|brkpt)\s*;)"
)


def is_ptx(text: str) -> bool:
    return _LOOKS_LIKE_PTX.search(text) is not None


def first_opcode(text: str) -> str:
    """A name for PTX text that cannot be parsed."""
    opcodes = re.findall(r"(?<![\w.%])[a-z]\w*\.(?:[\w.]|::)+", text)
    return next(
        (opcode for opcode in opcodes if not find_instruction(opcode)), opcodes[0] if opcodes else "asm"
    )


@lru_cache(maxsize=256)
def translate(text: str, operand_count: int) -> str:
    """C++ over the variables `ptx_r0`, `ptx_r1`..., with `$` for the helpers' namespace."""
    text = _COMMENT.sub(" ", text).replace("%%", "%").strip()
    registers = Registers({f"%{n}": f"ptx_r{n}" for n in range(operand_count)})
    code = []
    for brace, statement in _STATEMENT.findall(text):
        if brace == "{":
            registers.scopes.append({})
        elif brace == "}":
            registers.scopes.pop()
        if not registers.scopes:
            break
        code.append(brace or _statement(registers, statement.strip()))
    if len(registers.scopes) != 1:
        raise UntranslatableError("a block that spans several asm statements")
    return " ".join(filter(None, code))


def _statement(registers: Registers, statement: str) -> str:
    if not statement:
        return ""
    if declaration := _DECLARATION.fullmatch(statement):
        return registers.declare(*declaration.groups())
    parsed = _INSTRUCTION.fullmatch(statement)
    if not parsed or parsed[3].startswith(":"):
        raise UntranslatableError(first_opcode(statement))
    predicate, opcode, operands = parsed.groups()
    try:
        code = _instruction(registers, opcode, [operand.strip() for operand in _OPERAND.findall(operands)])
    except (ValueError, IndexError) as error:
        raise UntranslatableError(f"{opcode} with these operands") from error
    except UntranslatableError as error:
        detail = str(error)
        raise UntranslatableError(
            detail if detail.startswith(opcode) else f"{opcode} with {detail}"
        ) from error
    return f"if ({registers.read(predicate, 'pred')}) {{ {code} }}" if predicate else code


def _instruction(registers: Registers, opcode: str, operands: list[str]) -> str:
    found = find_instruction(opcode)
    if found is None:
        for effect in EFFECTS:
            if re.fullmatch(effect.pattern, opcode):
                return effect.translate(registers, opcode, operands)
        raise UntranslatableError(opcode)
    row, groups = found
    result_type, *source_types = row.types.format_map(groups).split()
    sources = [registers.read(*pair) for pair in zip(operands[1:], source_types, strict=True)]
    if groups.get("ftz"):
        sources = [f"$ftz({source})" for source in sources]
    value = row.code.format(
        *sources, **groups | {"satfinite": "true" if groups.get("satfinite") else "false"}
    )
    for modifier in filter(groups.get, MODIFIERS):
        value = f"${modifier}({value})"
    return registers.write(operands[0], result_type, value)
