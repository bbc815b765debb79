"""The tree of an expression as nested lists: `log(x + 1)` is ["call", "log", [["+", …]], {}]."""

import ast
from typing import Any

from nestlap.storage.archive import UnknownContent

_UNARY = {"plus": ast.UAdd, "minus": ast.USub, "not": ast.Invert}
_BINARY = {"+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv}
_BINARY |= {"%": ast.Mod, "**": ast.Pow, "&": ast.BitAnd, "|": ast.BitOr}
_ORDER = {"==": ast.Eq, "!=": ast.NotEq, "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE}
_SIGNS: dict[type, str] = {kind: sign for sign, kind in (_UNARY | _BINARY | _ORDER).items()}


def to_lists(node: ast.expr) -> list[Any]:
    """A tree that `Expression` has checked."""
    match node:
        case ast.Name(name):
            return ["name", name]
        case ast.Constant(value):
            return ["constant", value]
        case ast.List(items) | ast.Tuple(items):
            return ["list", *map(to_lists, items)]
        case ast.UnaryOp(sign, operand):
            return [_SIGNS[type(sign)], to_lists(operand)]
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            return [_SIGNS[type(sign)], to_lists(left), to_lists(right)]
        case ast.Call(ast.Name(name), arguments, keywords):
            options = {word.arg: to_lists(word.value) for word in keywords}
            return ["call", name, [*map(to_lists, arguments)], options]
    raise ValueError(f"{ast.unparse(node)} is not part of a formula")


def from_lists(lists: list[Any]) -> ast.expr:
    """The inverse of `to_lists`. Only a `Scope` evaluates the tree, and Python never does."""
    match lists:
        case ["name", str(name)]:
            return ast.Name(name)
        case ["constant", value]:
            return ast.Constant(value)
        case ["list", *items]:
            return ast.List([*map(from_lists, items)])
        case [sign, operand] if sign in _UNARY:
            return ast.UnaryOp(_UNARY[sign](), from_lists(operand))
        case [sign, left, right] if sign in _BINARY:
            return ast.BinOp(from_lists(left), _BINARY[sign](), from_lists(right))
        case [sign, left, right] if sign in _ORDER:
            return ast.Compare(from_lists(left), [_ORDER[sign]()], [from_lists(right)])
        case ["call", str(name), arguments, options]:
            keywords = [ast.keyword(key, from_lists(value)) for key, value in options.items()]
            return ast.Call(ast.Name(name), [*map(from_lists, arguments)], keywords)
    raise UnknownContent(f"the operation {lists[0]!r} in an expression")
