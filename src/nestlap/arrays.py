"""The array types and arithmetic that every layer shares."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = sparse.sparray
Matrix: TypeAlias = Floats | Sparse


def cube(values: Floats) -> Floats:
    """NumPy sends `values**3` through the general power function, which is far slower."""
    return values * values * values
