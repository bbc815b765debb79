"""The one way in which loops are compiled. Importing this module imports Numba."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered so that loops vectorise, but NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache beside the package or else in the user's cache folder."""
    return numba.njit(cache=True, nogil=True, fastmath=_REORDER, error_model="numpy")(function)
