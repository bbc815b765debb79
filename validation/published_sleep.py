"""The published comparison of methods on Student's sleep data.

Wei, Nathoo and Masson (2024), Linear Mixed-Effects Models: Integrating Deterministic and
Probabilistic Methods, https://rpubs.com/sherloconan/1184363. The exact figures are from dense
quadrature, computed without nestlap.
"""

import itertools
import sys
from functools import partial

import numpy as np
import sleep_figures
from ledger import Ledger
from scipy import sparse, stats

import nestlap as nl

FORMULAS = {"M1": "extra ~ group + (1 | ID)", "M0": "extra ~ 1 + (1 | ID)"}
COLUMNS = ("Figure", "Published", "Exact", "nestlap", "Difference")
SLEEP = nl.datasets.sleep()
PAIRS = SLEEP.pivot(index="ID", columns="group", values="extra").to_numpy()
#: Of a log evidence; and of a posterior summary, as a share of it.
EVIDENCE, SUMMARY = 0.002, 0.01


def check(ledger, name, ours, published, exact=None, *, within=None, share=None):
    """Against the exact figure if there is one. By default, to the last digit that is given."""
    target = exact or published
    if share is not None:
        within = share * abs(float(target))
    if within is None:
        within = 0.5000001 * 10.0 ** -len(target.partition(".")[2])
    difference = float(ours) - float(target)
    cells = name, published, exact or "", float(ours), f"{difference:+.1e}"
    ledger.row(abs(difference) <= within, *cells)


def check_evidence(ledger, name, values, published, exact):
    """The log evidence of M1 and of M0, and then their Bayes factor."""
    for i, model in enumerate(FORMULAS):
        check(ledger, f"{name}, {model}", values[i], published[i], exact[i], within=EVIDENCE)
    factor = np.exp(values[0] - values[1])
    check(ledger, f"{name}, Bayes factor", factor, published[2], exact[2], share=2 * EVIDENCE)


def classical(ledger):
    ledger.table("Classical tests", *COLUMNS)
    row, (first, second) = partial(check, ledger), PAIRS.T
    paired, differences = stats.ttest_rel(first, second), first - second
    row("Paired t", paired.statistic, "-4.0621")
    row("its df", paired.df, "9")
    row("its p", paired.pvalue, "0.002833")
    row("its lower limit", paired.confidence_interval().low, "-2.4598858")
    row("its upper limit", paired.confidence_interval().high, "-0.7001142")
    shapiro = stats.shapiro(differences)
    row("Shapiro–Wilk W", shapiro.statistic, "0.82987")
    row("its p", shapiro.pvalue, "0.03334")
    wilcoxon = stats.wilcoxon(first, second, correction=True, method="approx")
    row("Wilcoxon V", wilcoxon.statistic, "0")
    row("its p", wilcoxon.pvalue, "0.009091")

    flipped = np.array(list(itertools.product([-1, 1], repeat=10))) @ differences / 10
    extreme = np.abs(flipped) >= abs(differences.mean()) - 1e-12
    row("Sign flips, p from all 1,024", extreme.mean(), "0.00390625")
    # Two independent samples of 2,000 flips, ours and the published one.
    error = np.sqrt(2 * extreme.var() / 2000)
    sampled = np.random.default_rng(1).choice(extreme, 2000).mean()
    row("Sign flips, p from 2,000", sampled, "0.003", within=3 * error)
    ledger.save(sleep_figures.permutations(flipped, differences.mean()), "sleep-permutations")

    anova = nl.jzs.anova(FORMULAS["M1"], SLEEP).classical
    row("Sum of squares, group", anova.loc["group", "sum_sq"], "12.482")
    row("Sum of squares, subjects", anova.loc["ID", "sum_sq"], "58.078")
    row("Sum of squares, error", anova.loc[anova.loc["group", "error_term"], "sum_sq"], "6.808")
    row("Repeated-measures F", anova.loc["group", "F"], "16.500881")
    row("Paired t²", paired.statistic**2, "16.500881")
    row("Generalised η²", anova.loc["group", "generalised_eta_sq"], "0.1613329")
    for name, kept, published in (
        ("", first, "3.462626761"),
        (" without row 5", np.delete(first, 4), "2.773136741"),
    ):
        row(f"Two-sample t²{name}", stats.ttest_ind(kept, second).statistic ** 2, published)
        row(f"One-way F{name}", stats.f_oneway(kept, second).statistic, published)
    # Friedman's statistic with ties, since SciPy's refuses two groups.
    ranks = stats.rankdata(PAIRS, axis=1) - 1.5
    friedman = np.sum(ranks.sum(axis=0) ** 2) / np.sum(ranks**2)
    row("Friedman χ²", friedman, "9")
    row("its p", stats.chi2.sf(friedman, 1), "0.0027")


def maximum_likelihood(ledger):
    ledger.table("Maximum likelihood", *COLUMNS)
    row = partial(check, ledger)
    full, null = (nl.Model(formula, SLEEP).fit_ml() for formula in FORMULAS.values())
    row("Log likelihood", full.log_likelihood, "-35.25235")
    row("AIC", full.aic, "78.50469")
    row("BIC", full.bic, "82.48762")
    table = full.summary()
    row("Subject sd", table.loc["ID.sd", "estimate"], "1.601093")
    row("σ", table.loc["sigma", "estimate"], "0.8251061")
    row("Intercept", table.loc["Intercept", "estimate"], "0.75")
    row("its standard error", table.loc["Intercept", "se"], "0.5696")
    row("Drug effect", table.loc["group[T.drug2]", "estimate"], "1.58")
    row("its standard error", table.loc["group[T.drug2]", "se"], "0.3690")
    row("BIC Bayes factor", nl.bayes_factor(full, null).bf, "40.83649")


def jzs(ledger):
    ledger.table("JZS priors", *COLUMNS)
    row = partial(check, ledger)
    row("Paired t-test, Bayes factor", nl.jzs.ttest(*PAIRS.T, paired=True).bf, "17.25888")
    ledger.save(sleep_figures.bayes_factor_against_p(), "bayes-factor-against-p")
    row(
        "ANOVA, Bayes factor", nl.jzs.compare(*FORMULAS.values(), SLEEP).bf, "11.4676", "11.6795142"
    )

    full, null = (nl.fit(formula, SLEEP, priors="jzs") for formula in FORMULAS.values())
    values = np.array([full.log_evidence.value, null.log_evidence.value])
    exact = "-39.29281", "-41.75065", "11.6795142"
    check_evidence(ledger, "Evidence, flat mean", values, ("", "", ""), exact)
    # A mean that is uniform on ȳ ± 6 s has density 1/(12 s), and loses next to no mass outside.
    values -= np.log(12 * SLEEP["extra"].std())
    published, exact = ("-42.48485", "-44.94092", "11.659"), ("-42.47979", "-44.93762", exact[2])
    check_evidence(ledger, "Evidence, uniform mean", values, published, exact)

    for model, fit, name, statistic, *figures in (
        ("M1", full, "Intercept", "mean", "1.543"),
        ("M1", full, "Intercept", "std", "0.60", "0.6034"),
        ("M1", full, "group[drug2]", "mean", "0.672"),
        ("M1", full, "group[drug2]", "std", "0.247"),
        ("M1", full, "sigma", "mean", "1.052", "1.0526"),
        ("M1", full, "sigma", "std", "0.275", "0.2741"),
        ("M1", full, "ID[s07]", "mean", "2.453"),
        ("M1", full, "ID[s07]", "std", "0.928"),
        ("M1", full, "group.g", "median", "0.856"),
        ("M1", full, "ID.g", "median", "2.555", "2.5563"),
        ("M0", null, "Intercept", "mean", "1.541"),
        ("M0", null, "Intercept", "std", "0.622", "0.6252"),
        ("M0", null, "sigma", "mean", "1.483", "1.4844"),
        ("M0", null, "sigma", "std", "0.311", "0.3128"),
        ("M0", null, "ID.g", "median", "1.070", "1.0676"),
    ):
        ours = getattr(fit.marginal(name), statistic)()
        row(f"{model}, {statistic} of `{name}`", ours, *figures, share=SUMMARY)


def stan_models():
    """Gamma(1, 5e-5) precisions, and variance 1000 on the mean and on each drug's own effect."""
    sd = partial(nl.Hyperparameter, prior=nl.GammaPrecision(1, 5e-5))
    subjects = nl.Term(
        "ID", sparse.csr_array(np.tile(np.eye(10), (2, 1))), nl.latent.IID(10, sd("ID.sd"))
    )
    columns = np.repeat([[1.0, 1, 0], [1, 0, 1]], 10, axis=0)
    for width in (3, 1):
        latent = nl.latent.Coefficients([nl.Normal(0, 1000**0.5)] * width)
        terms = [nl.Term("beta", columns[:, :width], latent, fixed=True), subjects]
        yield nl.ArrayModel(PAIRS.T.ravel(), terms, nl.likelihoods.Gaussian(sd("sigma")))


def gamma_priors(ledger):
    ledger.table("Gamma priors on the precisions", *COLUMNS)
    row, evidence = partial(check, ledger), partial(check_evidence, ledger)
    fits = [nl.fit(formula, SLEEP, priors="r-inla") for formula in FORMULAS.values()]
    main, minor = ([fit.modes[i].log_evidence_gaussian for fit in fits] for i in (0, 1))
    published = "-59.42", "-60.40", "2.661885"
    evidence("Gaussian, minor mode", minor, published, ("-59.4208", "-60.3979", "2.657"))
    for model, ours, exact in zip(FORMULAS, main, ("-55.2035", "-53.3914"), strict=True):
        row(f"Gaussian, main mode, {model}", ours, "", exact, within=EVIDENCE)
    values = [fit.log_evidence.integration for fit in fits]
    evidence("Integration", values, ("", "", "6.850923"), ("-55.09817", "-53.30088", "0.16575"))
    effect = fits[0].marginal("group[T.drug2]")
    row("Drug effect, mean", effect.mean(), "1.58", "1.57888", share=SUMMARY)
    row("Drug effect, sd", effect.std(), "0.405", "0.84379", share=SUMMARY)
    stopped = fits[0].modes[1].hyperparameters
    row("Minor mode, noise precision", stopped["sigma"] ** -2, "1.574")
    row("Minor mode, subject precision", stopped["ID.sd"] ** -2, "0.443")
    ledger.save(sleep_figures.two_modes(fits[0], (1.574, 0.443)), "sleep-two-modes")

    vague = nl.GammaPrecision(1e-4, 1e-4)
    priors = {"preset": "r-inla", "sigma": vague, "ID.sd": vague}
    fits = [nl.fit(formula, SLEEP, priors=priors) for formula in FORMULAS.values()]
    # R-INLA reports Laplace's formula at the one mode that the data suggest.
    modes = [max(fit.modes, key=lambda mode: mode.hyperparameters["ID.sd"]) for fit in fits]
    values = [mode.log_evidence_gaussian for mode in modes]
    published = "-57.32", "-57.92", "1.827413"
    evidence("Gamma(1e-4, 1e-4), Gaussian", values, published, ("-57.3163", "-57.9196", "1.828"))
    values, exact = [f.log_evidence.integration for f in fits], ("-57.17295", "-57.33353", "1.1742")
    evidence("Gamma(1e-4, 1e-4), integration", values, ("", "", "1.538954"), exact)
    values = [model.fit().log_evidence.value for model in stan_models()]
    published, exact = ("-59.85118", "-57.69477", "0.11574"), ("-60.02034", "-57.67498", "0.0958")
    evidence("Stan's model", values, published, exact)


def bridge_sampling(ledger):
    """Each estimate must lie within three of its own errors, which must be under 0.03."""
    ledger.table("Bridge sampling", *COLUMNS, "Stated error", "Divergent")
    shift = -np.log(12 * SLEEP["extra"].std())
    full, null = (nl.Model(formula, SLEEP, priors="jzs") for formula in FORMULAS.values())
    stan_full, stan_null = stan_models()
    cases = [
        ("JZS, M1", full, shift, "-42.48485", -42.47979),
        ("Two modes, M1", stan_full, 0, "-59.85118", -60.02034),
        ("JZS, M0", null, shift, "-44.94092", -44.93762),
        ("Two modes, M0", stan_null, 0, "-57.69477", -57.67498),
    ]
    for name, model, offset, published, exact in cases[: 2 if ledger.quick else None]:
        sample = model.sample(seed=1)
        ours, error = float(sample.log_evidence.value + offset), sample.log_evidence.error
        passed = abs(ours - exact) <= 3 * error < 0.09 and not sample.diagnostics.doubts
        cells = f"{ours - exact:+.4f}", f"{error:.4f}", sample.diagnostics.divergences
        ledger.row(passed, name, published, exact, ours, *cells)


if __name__ == "__main__":
    ledger = Ledger(__doc__)
    for section in (classical, maximum_likelihood, jzs, gamma_priors, bridge_sampling):
        section(ledger)
    sys.exit(ledger.status())
