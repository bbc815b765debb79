"""The No-U-Turn sampler of nutpie, on a log posterior."""

import warnings
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import LimitError, ModelError, import_extra
from nestlap.joint import JointDensity
from nestlap.mcmc.density import LogPosterior
from nestlap.progress import Progress

#: Chains times draws times parameters: about 1.6 GB for each copy.
MOST_NUMBERS = 200_000_000
#: The share of trajectories that may diverge.
MOST_DIVERGENT = 0.002
_TARGETS = (0.8, 0.99)
_STATISTICS = {
    "diverging": "diverging",
    "n_steps": "n_steps",
    "energy": "energy",
    "lp": "logp",
    "step_size": "step_size",
    "tree_depth": "depth",
}


@dataclass(frozen=True)
class Settings:
    """What to ask of the sampler."""

    draws: int
    chains: int
    warmup: int
    seed: int
    #: None tries each of `_TARGETS` until few trajectories diverge.
    target_accept: float | None

    def __post_init__(self) -> None:
        for name, least in (("draws", 20), ("chains", 1), ("warmup", 20), ("seed", 0)):
            check_count(name, getattr(self, name), least)
        target = self.target_accept
        if not (target is None or (isinstance(target, Real) and 0 < float(target) < 1)):
            raise ModelError(f"`target_accept` must lie between 0 and 1, not {target!r}.")

    def check(self, joint: JointDensity) -> None:
        """Refuse, before any work, a run that is too large or lacks the sampler."""
        parameters = joint.layout.size + joint.parameters.count
        if (numbers := self.chains * (self.draws + self.warmup) * parameters) > MOST_NUMBERS:
            raise LimitError(
                f"{self.chains} chains of {self.draws + self.warmup:,} draws of {parameters:,} "
                f"parameters are {numbers:,} numbers, past the limit of {MOST_NUMBERS:,}. Ask for "
                "fewer draws or chains."
            )
        _import_nutpie()


def check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ModelError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")


def _import_nutpie() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # ArviZ announces its next version
        return import_extra("nutpie.compiled_pyfunc", "mcmc"), import_extra("nutpie", "mcmc")


def run_nuts(density: LogPosterior, settings: Settings) -> tuple[Floats, dict[str, Any]]:
    """Points of shape (chains, draws, dimension), and statistics under ArviZ's names."""
    total = settings.chains * (settings.warmup + settings.draws)
    for target in _TARGETS if settings.target_accept is None else [settings.target_accept]:
        with Progress("draws") as progress:
            progress.stage(f"Sampling {total:,} draws at target_accept {target}")
            points, statistics = _run(density, settings, target, progress)
        if statistics["diverging"].mean() <= MOST_DIVERGENT:
            break
    return points, statistics


def _run(
    density: LogPosterior, settings: Settings, target: float, progress: Progress
) -> tuple[Floats, dict[str, Any]]:
    pyfunc, nutpie = _import_nutpie()
    size = density.dimension

    @np.errstate(all="ignore")
    def value_and_gradient(point: Floats) -> tuple[float, Floats]:
        value, gradient = density.evaluate(point[None], True)
        return value[0], gradient[0]

    def record(point: Floats) -> dict[str, Floats]:
        progress.advance(1)
        return {"point": np.array(point)}

    compiled = pyfunc.from_pyfunc(
        size,
        lambda: value_and_gradient,
        lambda *_: record,
        [np.dtype(float)],
        [(size,)],
        ["point"],
        # Wider than the posterior, so that R-hat can tell when chains have not met.
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-2, 2, size),
    )
    sampler = nutpie.sample(
        compiled,
        draws=int(settings.draws),
        tune=int(settings.warmup),
        chains=int(settings.chains),
        seed=int(np.random.SeedSequence(int(settings.seed)).generate_state(1)[0]),
        target_accept=float(target),
        cores=1,  # the density holds the interpreter's lock
        save_warmup=False,
        progress_bar=False,
        blocking=False,  # a blocking call would swallow Ctrl-C and return part of the draws
    )
    try:
        trace = sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    statistics = {ours: trace.sample_stats[name].values for ours, name in _STATISTICS.items()}
    return trace.posterior["point"].values, statistics
