"""Lets a Triton older than 3.4 compile kernels that were written for a newer one.

Moore Threads' Triton is based on 3.1 and 3.2. vllm-musa's patches to vLLM's kernels show what it rejects.
"""

import ast
import functools
import sys
from collections.abc import Callable
from typing import Any

from packaging.version import Version

from musabridge.patching import Journal, patch


def is_older() -> bool:
    return Version(sys.modules["triton"].__version__).release < (3, 4)


class _Simplifier(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        """`a or b or c` becomes `(a or b) or c`."""
        self.generic_visit(node)
        return functools.reduce(
            lambda *pair: ast.copy_location(ast.BoolOp(node.op, [*pair]), node), node.values
        )

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        """Triton ignores a variable's annotation, unless that is `constexpr`."""
        self.generic_visit(node)
        if node.value is None or "constexpr" in ast.unparse(node.annotation):
            return node
        return ast.copy_location(ast.Assign([node.target], node.value), node)


def _attribute(original: Callable[..., Any], finder: Any, node: ast.Attribute) -> Any:
    """A newer function may stand in a branch that is never compiled. If it is, the compiler reports it."""
    try:
        return original(finder, node)
    except AttributeError:
        return None


@patch("triton.older", after="triton", optional=True)
def _older(journal: Journal) -> None:
    if is_older():
        jit = sys.modules["triton.runtime.jit"]
        journal.wrap(jit.JITFunction, "parse", lambda original, kernel: _Simplifier().visit(original(kernel)))
        journal.wrap(jit.DependenciesFinder, "visit_Attribute", _attribute)
