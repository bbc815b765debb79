"""Likelihoods and latent models that users write themselves."""

from nestlap.compiler.prior_table import PriorTable
from nestlap.errors import ModelError
from nestlap.latent import LatentModel
from nestlap.likelihoods import Likelihood


def register_parameters(part: LatentModel | Likelihood, priors: PriorTable) -> None:
    """Enter an object's hyperparameters in the table, with the names and priors that they have."""
    for parameter in part.hyperparameters:
        if parameter.name in priors.varying:
            continue
        if priors.root.given(parameter.name) not in (None, parameter.prior):
            raise ModelError(
                f"{parameter.name!r} belongs to your {type(part).__name__}, so its prior is set "
                "in that object's Hyperparameter, not in `priors`."
            )
        priors.root.enter(parameter)
