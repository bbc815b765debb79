"""From a formula and a table to the arrays that the engines work on."""

from nestlap.compiler.compile import compile_model, compile_table
from nestlap.compiler.compiled import Compiled, NewRows
from nestlap.compiler.joined import Joined, compile_parts

__all__ = ["Compiled", "Joined", "NewRows", "compile_model", "compile_parts", "compile_table"]
