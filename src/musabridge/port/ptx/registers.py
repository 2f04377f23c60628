"""The operands of PTX instructions, as C++ expressions. Every register is an unsigned integer of raw bits."""

import re

from musabridge.port.ptx.instructions import SPECIAL_REGISTERS

_DECIMAL = re.compile(r"-?\d+\.\d*(?:[eE][-+]?\d+)?")
_FLOAT_BITS = re.compile(r"0(?:[fF](?P<f32>[\da-fA-F]{8})|[dD](?P<f64>[\da-fA-F]{16}))")
_CONSTANT_EXPRESSION = re.compile(r"(?:[-+*&|^~() ]|<<|>>|0[xX][\da-fA-F]+\b|\d+\b)+")


class UntranslatableError(Exception):
    """Its argument is the instruction or the operand that has no portable form."""


def width(ptx_type: str) -> int:
    """In bits. Types are named as in PTX."""
    if match := re.fullmatch(r"(?:[bsuf]|bf)(8|16|32|64)(x2)?", ptx_type):
        return int(match[1]) * (2 if match[2] else 1)
    raise UntranslatableError(f".{ptx_type}")


def vector(operand: str) -> list[str]:
    return [part.strip() for part in operand.strip("{}").split(",")]


class Registers:
    """The registers in scope: the asm statement's operands, then one scope for each open brace."""

    def __init__(self, operands: dict[str, str]) -> None:
        self.scopes = [operands]
        self._count = 0

    def declare(self, ptx_type: str, names: str) -> str:
        storage = "$u32" if ptx_type == "pred" else f"$u{width(ptx_type)}"
        declarations = []
        for name in vector(names):
            many = re.fullmatch(r"(.+)<(\d{1,2})>", name)
            for each in [f"{many[1]}{index}" for index in range(int(many[2]))] if many else [name]:
                self._count += 1
                self.scopes[-1][each] = variable = f"ptx_{'p' if ptx_type == 'pred' else 't'}{self._count}"
                declarations.append(f"[[maybe_unused]] {storage} {variable} = 0;")
        return " ".join(declarations)

    def variable(self, operand: str) -> str | None:
        return next((scope[operand] for scope in reversed(self.scopes) if operand in scope), None)

    def is_predicate(self, operand: str) -> bool:
        return (self.variable(operand.lstrip("! ")) or "").startswith("ptx_p")

    def read(self, operand: str, ptx_type: str) -> str:
        if ptx_type == "pred" and operand.startswith("!"):
            return f"!{self.read(operand[1:].strip(), ptx_type)}"
        if operand.startswith("{"):
            parts = vector(operand)
            each = width(ptx_type) // len(parts)
            shifted = (f"$u64({self.read(part, f'u{each}')}) << {each * n}" for n, part in enumerate(parts))
            raw = f"({' | '.join(shifted)})"
        elif name := self.variable(operand) or SPECIAL_REGISTERS.get(operand):
            raw = name
        elif literal := _FLOAT_BITS.fullmatch(operand):
            kind = str(literal.lastgroup)
            if ptx_type in ("f32", "f64"):
                return f"${ptx_type}($as<${kind}>(0x{literal[kind]}ull))"
            raw = f"0x{literal[kind]}ull"
        elif ptx_type in ("f32", "f64") and _DECIMAL.fullmatch(operand):
            return f"${ptx_type}({operand})"
        elif ptx_type not in ("f32", "f64") and _CONSTANT_EXPRESSION.fullmatch(operand.rstrip("uU")):
            raw = "$u64({})".format(re.sub(r"\w+", r"\g<0>ull", operand.rstrip("uU")))
        else:
            raise UntranslatableError(operand)
        return f"({raw} != 0)" if ptx_type == "pred" else f"$as<${ptx_type}>({raw})"

    def write(self, operand: str, ptx_type: str, value: str) -> str:
        if operand.startswith("{"):
            parts = vector(operand)
            each = width(ptx_type) // len(parts)
            writes = (
                self.write(part, f"u{each}", f"ptx_whole >> {each * n}") for n, part in enumerate(parts)
            )
            return f"{{ const $u64 ptx_whole = $bits({value}); {' '.join(writes)} }}"
        if operand == "_":
            return f"(void)({value});"
        if name := self.variable(operand):
            return f"$put({name}, ${ptx_type}({value}));"
        raise UntranslatableError(operand)

    def address(self, operand: str, shared: bool) -> str:
        match = re.fullmatch(r"\[\s*([^]+\s]+)\s*(?:\+\s*([^]]+?)\s*)?\]", operand)
        if not match:
            raise UntranslatableError(operand)
        ptx_type = "u32" if shared else "u64"
        total = " + ".join(self.read(part, ptx_type) for part in match.groups() if part)
        return f"__cvta_shared_to_generic({total})" if shared else f"$address({total})"
