"""The No-U-Turn sampler of nutpie, on a log posterior."""

import itertools
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from nestlap.arrays import Floats
from nestlap.errors import ConvergenceError, LimitError, ModelError, import_extra
from nestlap.joint import JointDensity
from nestlap.mcmc.density import LogPosterior
from nestlap.mcmc.lockstep import Lockstep
from nestlap.runtime.progress import Progress

#: Chains times draws times parameters: about 1.6 GB for each copy.
MOST_NUMBERS = 200_000_000
#: The share of trajectories that may diverge.
MOST_DIVERGENT = 0.002
#: Chains that run at once, each in a thread.
_MOST_TOGETHER = 8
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
    seeds = np.random.SeedSequence(int(settings.seed)).generate_state(settings.chains).tolist()
    traces = []
    for first in range(0, len(seeds), _MOST_TOGETHER):
        group = seeds[first : first + _MOST_TOGETHER]
        lockstep, samplers = Lockstep(density, len(group)), []
        try:
            for chain, seed in enumerate(group):
                model = _chain_model(density.dimension, settings, lockstep, chain, progress)
                samplers.append(_start(model, settings, target, seed))
            traces += _finish(samplers, lockstep)
        except BaseException:
            lockstep.leave(len(group))
            for sampler in samplers:
                with suppress(RuntimeError, ValueError):  # it has already ended
                    sampler.cancel()
            raise
    points = np.concatenate([trace.posterior["point"].values for trace in traces])
    return points, {
        ours: np.concatenate([trace.sample_stats[name].values for trace in traces])
        for ours, name in _STATISTICS.items()
    }


def _chain_model(
    size: int, settings: Settings, lockstep: Lockstep, chain: int, progress: Progress
) -> Any:
    made = itertools.count(1)

    def record(point: Floats) -> dict[str, Floats]:
        progress.advance(1)
        if next(made) == settings.warmup + settings.draws:
            lockstep.leave()
        return {"point": np.array(point)}

    return _import_nutpie()[0].from_pyfunc(
        size,
        lambda: partial(lockstep.value_and_gradient, chain),
        lambda *_: record,
        [np.dtype(float)],
        [(size,)],
        ["point"],
        # Wider than the posterior, so that R-hat can tell when chains have not met.
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-2, 2, size),
    )


def _start(model: Any, settings: Settings, target: float, seed: int) -> Any:
    return _import_nutpie()[1].sample(
        model,
        draws=int(settings.draws),
        tune=int(settings.warmup),
        chains=1,
        seed=seed,
        target_accept=float(target),
        save_warmup=False,
        progress_bar=False,
        blocking=False,
    )


def _finish(samplers: list[Any], lockstep: Lockstep) -> list[Any]:
    """Their traces. All are watched at once, since a chain that has failed holds up the rest."""
    traces: dict[int, Any] = {}
    while len(traces) < len(samplers):
        for chain in sorted(set(range(len(samplers))) - set(traces)):
            try:
                traces[chain] = samplers[chain].wait(timeout=0.1)
            except TimeoutError:
                continue
            except RuntimeError as error:
                reason = " ".join(str(error).split("Stack backtrace")[0].split())
                raise lockstep.failure or ConvergenceError(
                    f"The sampler stopped ({reason}). Check the response for extreme values, and "
                    "that the priors are on the scale of the data."
                ) from None
    return [traces[chain] for chain in range(len(samplers))]
