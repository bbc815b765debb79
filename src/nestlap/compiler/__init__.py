"""From a formula and a table to the arrays that the engines work on."""

from nestlap.compiler.compile import compile_model, compile_table
from nestlap.compiler.compiled import Compiled, NewRows

__all__ = ["Compiled", "NewRows", "compile_model", "compile_table"]
