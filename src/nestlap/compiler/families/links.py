"""Other links than a family's own."""

from dataclasses import replace

import numpy as np

from nestlap import likelihoods as lk
from nestlap.compiler.families.reading import Binder, observed_values
from nestlap.compiler.parts import Request, Response
from nestlap.errors import DataError

#: By a family's own link, those that it takes through `Relinked`.
OTHER_LINKS = {
    "identity": ("log", "inverse"),
    "log": ("identity", "inverse", "sqrt"),
    "logit": ("log", "identity"),
}


def bind_relinked(bind: Binder, own: str, request: Request, link: str) -> Response:
    """The family of `bind`, which has the link `own`, under any of the `OTHER_LINKS`."""
    if link not in OTHER_LINKS[own]:
        return bind(request, link)
    offset = observed_values(request, request.offset)
    plain = bind(replace(request, offset=np.zeros_like(request.offset)), own)
    y = observed_values(request, plain.y)
    trials = plain.likelihood.named(y).get("trials", np.ones(len(offset)))
    values = np.atleast_2d(y)[0]
    level = float(values.sum() / trials.sum())
    if not 0 < level < (1 if own == "logit" else np.inf):
        raise DataError(
            f"The {link} link needs a mean above 0{' and below 1' * (own == 'logit')}, but the "
            f"response {request.response.text!r} averages {level:g}. Use the {own} link."
        )
    # The edge lies far below any mean that the data could tell from 0.
    if plain.likelihood.discrete:
        least = np.array([min(level, 1 - level if own == "logit" else 1) / 5])
    else:
        least = np.quantile(values[values > 0], [0.01, 0.99])
    likelihood = lk.Relinked(plain.likelihood, own, link, 1.0)
    centre = float(likelihood.predictor(np.array(level)))
    if link == "log":
        edge, spread = (1 - level) / 200 if own == "logit" else 1.0, 1.0
    else:
        edge, spread = float(likelihood.predictor(least).min()) / 40, centre
    vanishes = plain.vanishes
    if own == "identity":  # a response that is not positive grows likelier as the mean falls to 0
        vanishes = np.stack([plain.y > 0, np.isfinite(plain.y)])[:: 1 if link == "log" else -1]
    return replace(
        plain,
        likelihood=replace(likelihood, edge=edge),
        link=link,
        centre=centre - float(offset.mean()),
        spread=spread,
        vanishes=vanishes,
    )
