"""Figures, panels and labels."""

import math
from typing import Any

import numpy as np

from nestlap.errors import ModelError, import_extra


def plain(label: object) -> str:
    """A label that Matplotlib will not read as mathematics."""
    return str(label).replace("$", r"\$")


def panels(
    count: int, size: tuple[float, float], ax: Any = None, across: int = 3, share: bool = False
) -> list[Any]:
    """`count` axes of a new figure, each of about `size` inches, or else the user's own."""
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) < count:
            raise ModelError(f"This plot has {count} panels. Give `ax` that many axes, or omit it.")
        return axes[:count]
    rows = math.ceil(count / across)
    columns = math.ceil(count / rows)
    figure, grid = import_extra("matplotlib.pyplot", "plot").subplots(
        rows,
        columns,
        figsize=(size[0] * columns, size[1] * rows),
        layout="constrained",
        squeeze=False,
        sharey=share,
    )
    for unused in grid.ravel()[count:]:
        figure.delaxes(unused)
    for used in grid.ravel()[:count]:
        used.spines[["top", "right"]].set_visible(False)
    return list(grid.ravel()[:count])
