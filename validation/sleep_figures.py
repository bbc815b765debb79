"""The figures of the published comparison."""

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import nestlap as nl
from nestlap.laplace import laplace_for


def _axes():
    axes = Figure(figsize=(6, 4), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def permutations(flipped, observed):
    axes = _axes()
    axes.hist(flipped, bins=0.14 * np.arange(-11.5, 12), color="0.75", edgecolor="white")
    axes.axvline(observed, color="C3", label=f"observed, {observed:.2f}")
    axes.axvline(-observed, color="C3", linestyle=":", label="its mirror image")
    axes.set(xlabel="mean difference, hours", ylabel="sign patterns")
    axes.set(title="All 1,024 sign flips of the paired differences", ylim=(0, 100))
    axes.legend(frameon=False, loc="upper center", ncols=2)
    return axes.figure


def bayes_factor_against_p(size=20):
    axes, t = _axes(), np.linspace(0, 5, 201)
    axes.loglog(2 * stats.t.sf(t, size - 1), nl.jzs.ttest_from_t(t, size).bf)
    at_five_percent = float(nl.jzs.ttest_from_t(stats.t.isf(0.025, size - 1), size).bf)
    axes.plot(0.05, at_five_percent, "o", color="C3")
    label = f"p = 0.05: {at_five_percent:.2f}"
    axes.annotate(label, (0.05, at_five_percent), (6, 6), textcoords="offset points")
    axes.axhline(1, color="0.6", linewidth=1)
    axes.set(xlabel="two-sided p", ylabel="JZS Bayes factor for an effect")
    axes.set_title(f"One sample of {size}, t from 0 to 5")
    return axes.figure


def two_modes(fit, stopped):
    """The posterior of the log precisions; `stopped` is R-INLA's (noise, subject) precision."""
    axes, joint = _axes(), fit.model.joint
    subject, noise = np.meshgrid(np.linspace(-4, 13, 120), np.linspace(-2.8, 2.2, 80))
    log_sds = {"ID.sd": -subject.ravel() / 2, "sigma": -noise.ravel() / 2}
    theta = np.column_stack([log_sds[parameter.name] for parameter in joint.parameters.all])
    height = laplace_for(joint).at(theta).log_density.reshape(noise.shape)
    bands = axes.contourf(subject, noise, height - height.max(), range(-14, 1), cmap="Blues")
    axes.figure.colorbar(bands, label="log density below the top")
    for mode in fit.modes:
        point = [-2 * np.log(mode.hyperparameters[name]) for name in log_sds]
        axes.plot(*point, "+", color="k" if mode.mass < 0.5 else "w")
        axes.annotate(
            f"{mode.mass:.1%} of the mass",
            point,
            (3.8, 0.9) if mode.mass < 0.5 else (point[0] - 0.5, 0.5),
            ha="center",
            arrowprops={"arrowstyle": "-", "color": "0.3", "shrinkB": 7},
        )
    axes.plot(*np.log(stopped[::-1]), "o", color="C3", mfc="none", ms=11, label="R-INLA stopped")
    axes.set(xlabel="log subject precision", ylabel="log noise precision")
    axes.set_title("Sleep under Gamma(1, 5e-5) precisions")
    axes.legend(frameon=False, loc="upper right")
    return axes.figure
