"""A saved fit: its results, its resolved model, its posterior, and checks on them."""

from os import PathLike
from pathlib import Path

import numpy as np

from nestlap.inla import Posterior
from nestlap.runtime.threads import one_blas_thread
from nestlap.storage import archive, checks, format1
from nestlap.storage.codec import Decoder, Encoder
from nestlap.storage.model import Resolved, decode_model, encode_model
from nestlap.storage.posterior import describe, restore
from nestlap.storage.results import Results, decode_results, encode_results


def save_fit(
    model: Resolved, posterior: Posterior, results: Results, path: str | PathLike[str]
) -> None:
    """Everything is encoded before the file is touched."""
    from importlib.metadata import version  # slow to import

    encoder = Encoder()
    with one_blas_thread(), np.errstate(all="ignore"):
        sections = {
            "written by": version("nestlap"),
            "results": encode_results(results, encoder),
            "model": encode_model(model, encoder),
            "posterior": encoder.encode(saved := describe(posterior), "the posterior"),
            "checks": encoder.encode(checks.figures(model, saved), "the checks"),
        }
    archive.write(Path(path), sections, encoder.arrays)


def load_fit(path: str | PathLike[str]) -> tuple[Resolved, Posterior, Results]:
    """What `save_fit` was given, if this release reads the file as the model that was saved."""
    head, arrays = archive.read(path := Path(path))
    with archive.reading(path), one_blas_thread(), np.errstate(all="ignore"):
        if head["version"] == 1:
            model, saved, results, expected, release = format1.read(head, arrays)
        else:
            decoder, release = Decoder(arrays), head["written by"]
            model = decode_model(head["model"], decoder)
            saved, expected = decoder.decode(head["posterior"]), decoder.decode(head["checks"])
            results = decode_results(head["results"], arrays)
        checks.compare(checks.figures(model, saved), expected, path, release)
        return model, restore(model.joint, saved), results
