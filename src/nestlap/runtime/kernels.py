"""The one way in which loops are compiled. Importing this module imports Numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba

# Sums may be reordered so that loops vectorise, but NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache beside the package or else in the user's cache folder."""
    compiled = partial(numba.njit, function, nogil=True, fastmath=_REORDER, error_model="numpy")
    try:
        return compiled(cache=True)
    except RuntimeError:  # neither is writable, and a shared folder would let others plant code
        return compiled()
