"""Terms whose elements are matched by label: `iid`, the areal terms and `generic`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse

from nestlap import latent as models
from nestlap.arrays import Ints, Sparse
from nestlap.compiler.own import register_parameters
from nestlap.compiler.structured.block import Axis, Weights
from nestlap.compiler.structured.call import Call
from nestlap.errors import DataError, FormulaError, listing
from nestlap.formula import Expression, Scope
from nestlap.geometry import Graph
from nestlap.geometry.graph import labelled_matrix, row_labels
from nestlap.latent.areal import variance_spectrum
from nestlap.priors import UNIT, Hyperparameter, PCPhi
from nestlap.tables import suggestion
from nestlap.tables.labels import label_names
from nestlap.tables.matching import respelt


@dataclass(frozen=True, eq=False)
class Groups(Axis):
    """Independent elements, one for each label. New labels add more."""

    expression: Expression
    labels: list[str]
    sd: Hyperparameter

    @classmethod
    def of(cls, expression: Expression, scope: Scope, sd: Hyperparameter) -> "Groups":
        return cls(expression, scope.labels(expression).names, sd)

    @property
    def latent(self) -> models.LatentModel:
        return models.IID(len(self.labels), self.sd)

    @property
    def names(self) -> Sequence[str]:
        return self.labels

    def weights(self, scope: Scope) -> Weights:
        return Weights.picking(scope.labels(self.expression).codes_in(self.labels)[0])

    def covering(self, scope: Scope) -> tuple[Axis, Ints] | None:
        if unseen := scope.labels(self.expression).codes_in(self.labels)[1]:
            return replace(self, labels=self.labels + unseen), np.arange(len(self.labels))
        return None


@dataclass(frozen=True, eq=False)
class Listed(Axis):
    """The first elements of `model` under fixed labels, which are the nodes of `graph` if any."""

    expression: Expression
    labels: list[str]
    model: models.LatentModel
    graph: Graph | None = None

    @property
    def latent(self) -> models.LatentModel:
        return self.model

    @property
    def names(self) -> Sequence[str]:
        return self.labels

    @property
    def report(self) -> Sparse | None:
        shape = len(self.labels), self.model.size
        return sparse.eye_array(*shape, format="csr") if shape[0] < shape[1] else None

    def weights(self, scope: Scope) -> Weights:
        column = scope.column(self.expression)
        codes, unseen = column.labels().codes_in(self.labels)
        if unseen:
            zones = column.zone, None
            labels = respelt(column.name, column.labels(), self.labels, zones, closed=True)
            codes, unseen = labels.codes_in(self.labels)
        if unseen:
            holder, option = (
                ("the matrix", "labels") if self.graph is None else ("the graph", "nodes")
            )
            raise DataError(
                f"{self.expression.text!r} has {listing(unseen)}, which {holder} lacks; its "
                f"labels are {listing(self.labels, 3)}.{suggestion(unseen[0], self.labels[:2000])} "
                f"Correct the data, or list every label in {option}=."
            )
        return Weights.picking(codes)


def bind_iid(call: Call) -> Axis:
    """`iid(g)`, which is `(1 | g)` with the options of a structured term."""
    return Groups.of(call.arguments["g"], call.inputs.scope, call.make_sd())


class _Besag:
    """What takes factorisations of a graph. It is kept for every model of the same graph."""

    _kept: ClassVar["WeakKeyDictionary[Graph, _Besag]"] = WeakKeyDictionary()

    def __init__(self, adjacency: Sparse) -> None:
        self._adjacency, self.field = adjacency.copy(), models.besag(adjacency)

    @classmethod
    def of(cls, graph: Graph) -> "_Besag":
        kept = cls._kept.get(graph)
        if not (kept and kept._has(graph.adjacency)):
            kept = cls._kept[graph] = cls(graph.adjacency)
        return kept

    def _has(self, adjacency: Sparse) -> bool:
        """Users may have changed the graph's."""
        return self._adjacency.shape == adjacency.shape and not (self._adjacency != adjacency).nnz

    @cached_property
    def spectrum(self) -> tuple[tuple[float, float], ...]:
        return variance_spectrum(self.field)


def bind_besag(call: Call) -> Axis:
    """`besag(area, graph=W)`."""
    graph = _graph(call)
    return _areas(call, graph, models.Structured(_Besag.of(graph).field, call.make_sd()))


def bind_bym2(call: Call) -> Axis:
    """`bym2(area, graph=W)`."""
    graph, sd = _graph(call), call.make_sd()
    besag = _Besag.of(graph)
    phi = call.parameter("phi", "bym2.phi", domain=UNIT, start=0.5)
    if isinstance(phi.prior, PCPhi):
        phi = replace(phi, prior=replace(phi.prior, spectrum=besag.spectrum))
    return _areas(call, graph, models.BYM2(besag.field, sd, phi))


def bind_leroux(call: Call) -> Axis:
    """`leroux(area, graph=W)`."""
    graph, sd = _graph(call), call.make_sd()
    phi = call.parameter("phi", "leroux.phi", domain=UNIT, start=0.7)
    return _areas(call, graph, models.Leroux(graph.adjacency, sd, phi))


def _graph(call: Call) -> Graph:
    call.required("graph", "W with context={'W': nl.Graph.from_edges(edges)}")
    graph = call.option("graph", Graph, "an nl.Graph, such as nl.Graph(matrix, nodes=labels)")
    if not graph.adjacency.nnz:
        raise DataError(f"The graph of {call.text!r} has no edges. Use a group term instead.")
    return graph


def _areas(call: Call, graph: Graph, model: models.LatentModel) -> Axis:
    area = call.arguments["area"]
    islands = int(np.count_nonzero(graph.adjacency.sum(axis=1) == 0))
    empty = len(graph) - call.inputs.scope.labels(area).count
    counts = {"areas": len(graph), "without neighbours": islands, "without data": empty}
    call.note(", ".join(f"{count:,} {what}" for what, count in counts.items() if count > 0))
    return Listed(area, _distinct_names(call, graph.nodes), model, graph)


def bind_generic(call: Call) -> Axis:
    """`generic(i, precision=Q)`, or `generic(i, model=M)` for the user's own `LatentModel`."""
    if ("precision" in call.arguments) == ("model" in call.arguments):
        raise FormulaError(f"{call.text!r} needs either precision=Q or model=M.")
    labels = call.option("labels", Iterable, "a list of labels")
    if "model" in call.arguments:
        model = call.option("model", models.LatentModel, "an instance of a LatentModel subclass")
        register_parameters(model, call.inputs.priors)
        if flat := model.improper_directions:
            call.inputs.priors.improper[call.label] = f"{flat} flat directions"
        return Listed(call.arguments["i"], _row_names(call, labels, model.size), model)
    kinds = np.ndarray | pd.DataFrame | sparse.sparray | sparse.spmatrix
    matrix = call.option("precision", kinds, "an array, a sparse matrix or a DataFrame")
    if isinstance(matrix, pd.DataFrame):
        matrix, index = labelled_matrix(matrix)
        labels = row_labels(labels, index)
    names = _row_names(call, labels, matrix.shape[0])
    structure = models.generic(matrix, names)
    # The matrix is used unscaled, so its units go into the prior of the sd.
    spread = call.spread * (len(names) / structure.total_variance) ** 0.5
    sd = call.inputs.priors.sd(f"{call.label}.sd", spread)
    return Listed(call.arguments["i"], names, models.Structured(structure, sd))


def _row_names(call: Call, labels: Iterable[object] | None, size: int) -> list[str]:
    names = _distinct_names(call, range(size) if labels is None else labels)
    if len(names) != size:
        raise DataError(f"{call.text!r} has {len(names):,} labels for {size:,} elements.")
    return names


def _distinct_names(call: Call, labels: Iterable[object]) -> list[str]:
    names = label_names(pd.Index(list(labels), tupleize_cols=False).to_numpy())
    if len(set(names)) < len(names):
        repeated = pd.Index(names)[pd.Index(names).duplicated()].unique().tolist()
        raise DataError(f"In {call.text!r}, the labels {listing(repeated)} appear more than once.")
    return names
