"""One piece of a formula, such as `x`, `log(dose + 1)` or `ar1(t)`, as a checked syntax tree."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from nestlap.errors import FormulaError

ALLOWED = (
    *(ast.Name, ast.Constant, ast.Call, ast.keyword, ast.List, ast.Tuple, ast.Load),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
    *(ast.BitAnd, ast.BitOr, ast.UnaryOp, ast.UAdd, ast.USub, ast.Invert),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
#: Strings, which are left alone, names in backticks, and bare names.
WORDS = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`(?P<quoted>[^`]*)`"""
    r"|(?<![\w.])(?!lambda\s*:)(?P<bare>(?![\d.])(?:[\w.]|[^\x00-\x7f\s])+)"
)
#: The keywords that are values or operators, and so are not read as names.
RESERVED = frozenset({"True", "False", "None", "and", "or", "not", "in", "is", "if", "else"})
#: The kind of contrast that each spelling means in `C(f, ...)`.
CONTRASTS = {
    **{f"contr.{kind}": kind for kind in ("treatment", "SAS", "sum", "helmert", "poly", "diff")},
    **{kind.title(): kind for kind in ("treatment", "sum", "helmert", "poly", "diff")},
    **{kind: kind for kind in ("SAS", "sum", "helmert", "poly")},
    "contr.sdif": "diff",
}


def is_fragile(name: str) -> bool:
    """Whether Python would refuse a name, as `class` or `x.1`, or respell it, as `µg` or `m²`."""
    return unicodedata.normalize("NFKC", name) != name or any(
        keyword.iskeyword(part) or not part.isidentifier() for part in name.split(".")
    )


def fragile_word(match: re.Match[str]) -> str | None:
    """The bare name that `WORDS` has found, if it is fragile."""
    name = match["bare"]
    return name if name and name not in RESERVED and is_fragile(name) else None


@dataclass(frozen=True)
class Expression:
    """Names, constants, arithmetic, comparisons and calls by name; nothing else can be written.

    Python never runs it: a `Scope` walks the tree.
    """

    text: str
    tree: ast.expr = field(compare=False, repr=False)

    @classmethod
    def column(cls, name: str) -> "Expression":
        """The bare name of a column."""
        return cls(name, ast.Name(name))

    @classmethod
    def parse(cls, text: str) -> "Expression":
        """Read Python syntax, in which names may have dots or stand in backticks."""
        aliases: dict[str, str] = {}

        def alias(match: re.Match[str]) -> str:
            if (typed := fragile_word(match) or match["quoted"]) is None:
                return match[0]
            aliases[name := f"_quoted_{len(aliases)}_"] = typed
            return name

        try:
            tree = ast.parse(WORDS.sub(alias, text).strip(), mode="eval").body
        except SyntaxError as error:
            raise FormulaError(f"Cannot read {text!r} in the formula: {error.msg}.") from None
        tree = _PlainNames(aliases).visit(tree)
        for node in reversed(list(ast.walk(tree))):
            _check(node, text)
        return cls(text, tree)

    @classmethod
    def of(cls, tree: ast.expr) -> "Expression":
        """A part of a checked tree."""
        return cls(tree.id if isinstance(tree, ast.Name) else ast.unparse(tree), tree)

    @property
    def name(self) -> str | None:
        """The name, if the expression is nothing more."""
        return self.tree.id if isinstance(self.tree, ast.Name) else None

    @property
    def function(self) -> str | None:
        """The name of the function, if the expression is a call."""
        return getattr(self.tree.func, "id", None) if isinstance(self.tree, ast.Call) else None

    @property
    def arguments(self) -> tuple["Expression", ...]:
        """The positional arguments of a call."""
        return tuple(map(Expression.of, getattr(self.tree, "args", ())))

    @property
    def keywords(self) -> dict[str, "Expression"]:
        """The keyword arguments of a call."""
        return {word.arg: Expression.of(word.value) for word in getattr(self.tree, "keywords", ())}

    def columns(self, available: Container[str], context: Container[str]) -> list[str]:
        """The names that the table must supply.

        A column hides a name of the context, except as a bare keyword value such as `graph=W`.
        """

        def walk(node: ast.AST) -> Iterator[str]:
            if isinstance(node, ast.Name):
                if node.id in available or node.id not in context:
                    yield node.id
            elif not (isinstance(node, ast.keyword) and getattr(node.value, "id", 0) in context):
                for child in ast.iter_child_nodes(node):
                    if child is not getattr(node, "func", None):
                        yield from walk(child)

        return list(walk(self.tree))


class _PlainNames(ast.NodeTransformer):
    """Restore names from backticks, and read `Sepal.Length` and `np.log` as single names."""

    def __init__(self, aliases: dict[str, str]) -> None:
        self.aliases = aliases

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in ("TRUE", "FALSE"):
            return ast.Constant(node.id == "TRUE")
        return ast.Name(self.aliases.get(node.id, node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        owner = self.visit(node.value)
        if not isinstance(owner, ast.Name):
            return node
        if owner.id == "np" and node.attr == "pi":
            return ast.Constant(3.141592653589793)
        return ast.Name(node.attr if owner.id == "np" else f"{owner.id}.{node.attr}")

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if getattr(node.func, "id", None) in ("C", "factor"):
            node.args[1:] = map(_called, node.args[1:])
            for word in node.keywords:
                word.value = (
                    _called(word.value) if word.arg in ("contrasts", "contr") else word.value
                )
        return node


def _called(node: ast.expr) -> ast.expr:
    """`contr.sum` as `contr.sum()`, so that it is not taken for a column."""
    name = getattr(node, "id", "")
    return ast.Call(node, [], []) if name in CONTRASTS or name.startswith("contr.") else node


def _check(node: ast.AST, text: str) -> None:
    if isinstance(node, ast.BitXor):
        raise FormulaError(f"In {text!r}, write ** for a power, not ^.")
    if (
        not isinstance(node, ALLOWED)
        or (isinstance(node, ast.Call) and not isinstance(node.func, ast.Name))
        or (isinstance(node, ast.keyword) and node.arg is None)
    ):
        raise FormulaError(
            f"{text!r} is not allowed in a formula, which may use columns, constants, arithmetic, "
            "comparisons and functions such as log. Compute it as a column of the data first."
        )
