"""Terms that are written as calls, such as `ar1(t)`. `nestlap.build.parts` has the protocol."""

from collections.abc import Callable

from nestlap.build.parts import Block, Setting
from nestlap.formula import Expression

BINDERS: dict[str, Callable[[Expression, Setting], Block]] = {}
