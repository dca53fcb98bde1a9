# SPDX-License-Identifier: Apache-2.0
"""The axes of a definition, and the arithmetic that its shapes and constraints are written in."""

import ast
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: float(base) ** power,  # which overflows where an int would hang
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.LtE: operator.le,
    ast.Lt: operator.lt,
    ast.GtE: operator.ge,
    ast.Gt: operator.gt,
}


class Axes:
    def __init__(self, declared: Mapping[str, Any], given: Mapping[str, int]) -> None:
        self.declared, self.given = declared, given

    def _evaluate(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(int() | float() as value):
                return value
            case ast.Name(name):
                return self[name]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._evaluate(operand))
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._evaluate(a), self._evaluate(b))
        raise ValueError(f"{ast.unparse(node)!r} is not arithmetic on axes")

    def size(self, expression: str | int) -> int:
        if expression in self.declared:
            return self[str(expression)]
        try:
            value = self._evaluate(ast.parse(str(expression), mode="eval").body)
        except ArithmeticError as error:
            raise ValueError(f"{expression!r} has no value: {error}") from error
        if value != int(value) or value < 0:
            raise ValueError(f"{expression!r} is {value}, which is no size")
        return int(value)

    def __getitem__(self, name: str) -> int:
        if name in self.given:
            return self.given[name]
        axis = self.declared.get(name, {})
        if axis.get("type") not in ("const", "expr"):
            raise ValueError(f"the axis {name!r} has no value")
        return self.size(axis["value" if axis["type"] == "const" else "expression"])

    def values(self) -> dict[str, int]:
        return {name: self[name] for name in self.declared}

    def breaks(self, constraint: str) -> bool:
        """One that speaks of tensors, or is prose, is not checked."""
        with suppress(ValueError, SyntaxError, ArithmeticError):
            return not self._evaluate(ast.parse(constraint, mode="eval").body)
        return False
