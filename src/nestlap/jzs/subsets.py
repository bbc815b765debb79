"""Bayes-factor regression on every subset of the covariates."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from nestlap.errors import DataError, FormulaError
from nestlap.formula.jzs_coding import CovariateBlock, fixed_effects
from nestlap.formula.variables import FactorVariable
from nestlap.jzs import options
from nestlap.jzs.model_sets import ModelSet
from nestlap.jzs.model_table import ModelTable
from nestlap.jzs.quadrature import Estimate, Regressions
from nestlap.jzs.study import Study, find_term, read_formula, variables_of
from nestlap.runtime.executors import Workers
from nestlap.runtime.threads import one_blas_thread

_TASK_MODELS = 2048


def regression(
    formula: str,
    data: Any,
    *,
    models: str = "all",
    keep: str | Sequence[str] | None = None,
    scale: float | str = "medium",
    missing: str = "error",
    executor: Executor | None = None,
) -> ModelTable:
    """Zellner–Siow Bayes factors for the subsets of the formula's covariates, and for each one.

    `scale` may be "medium" (√2/4), "wide" (1/2) or "ultrawide" (√2/2). `models`, `keep` and
    `executor` are as in `anova`, which also takes factors and random terms.
    """
    r = options.COVARIATES.one(scale, "scale")
    parsed = read_formula(formula, data)
    study = Study.read(parsed.response, parsed.predictors, data, missing)
    terms = [fixed_effects(product, study.scope) for product in parsed.fixed if product]
    others = [
        v.expression.text for t in terms for v in t.variables if isinstance(v, FactorVariable)
    ]
    if others := others + [group.name for group in parsed.groups]:
        raise FormulaError(
            f"regression takes only numeric covariates, but {others[0]!r} is a factor. Use "
            "nl.jzs.anova with covariates=[...], or nl.jzs.compare."
        )
    kept = [find_term(name, terms, "keep") for name in options.names(keep, "keep")]
    model_set = ModelSet.build(models, [variables_of(term) for term in terms], kept)
    starts = np.cumsum([0, *(term.width for term in terms)]).tolist()
    if len(study.response) < starts[-1] + 2:
        raise DataError(
            f"A regression on {starts[-1]} columns needs at least {starts[-1] + 2} rows, but there "
            f"are {len(study.response)}. Use fewer covariates."
        )
    subsets = [
        [column for term in model for column in range(starts[term], starts[term + 1])]
        for model in model_set.models
    ]
    tasks = [subsets[i : i + _TASK_MODELS] for i in range(0, len(subsets), _TASK_MODELS)]
    with one_blas_thread():
        CovariateBlock.learn(terms, study.scope)  # names any collinear covariate
        columns = np.hstack([term.design(study.scope) for term in terms])
        workers = Workers(executor, Regressions(study.response, columns, r))
        log_bf, error = np.hstack(workers.map(Regressions.bayes_factors, tasks))
    null = " + ".join(terms[term].name for term in model_set.models[-1]) or "1"
    return ModelTable(
        "JZS regression",
        f"{parsed.response.text} ~ {null}",
        (" ".join(study.notes), f"Prior scale: {r:.4g}."),
        [term.name for term in terms],
        model_set,
        Estimate(log_bf[:-1] - log_bf[-1], error[:-1] + error[-1]),
    )
