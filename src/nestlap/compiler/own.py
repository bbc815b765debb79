"""Likelihoods and latent models that users write themselves."""

from nestlap.compiler.book import PriorBook
from nestlap.errors import ModelError
from nestlap.latent import LatentModel
from nestlap.likelihoods import Likelihood


def register_parameters(part: LatentModel | Likelihood, book: PriorBook) -> None:
    """Enter an object's hyperparameters in the book, with the names and priors that they have."""
    for parameter in part.hyperparameters:
        if book.given(parameter.name) not in (None, parameter.prior):
            raise ModelError(
                f"{parameter.name!r} belongs to your {type(part).__name__}, so its prior is set "
                "in that object's Hyperparameter, not in `priors`."
            )
        book.hyperparameter(parameter.name, parameter.prior, domain=parameter.domain)
