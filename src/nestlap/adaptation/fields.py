"""A model's spatial fields, and what an estimate of its parameters says about each."""

from dataclasses import dataclass

import numpy as np

from nestlap.arrays import Floats
from nestlap.compiler import Compiled, Joined
from nestlap.compiler.shared import SharedBlock
from nestlap.compiler.structured import StructuredBlock
from nestlap.compiler.structured.field import STRETCH, Field
from nestlap.formula import Scope
from nestlap.geometry.meshing import distinct
from nestlap.geometry.sizing import Scales
from nestlap.joint import JointDensity
from nestlap.latent.matern import unstretching


@dataclass(frozen=True, eq=False)
class Placed:
    """A field, and the tables that read it: its own, and those of the parts that share it."""

    name: str
    field: Field
    scopes: list[Scope]

    def points(self, observed: bool = False) -> Floats:
        """Of all the rows, or of those with a response."""
        rows = [scope.table.observed if observed else slice(None) for scope in self.scopes]
        return np.vstack([self.field.points(s)[r] for s, r in zip(self.scopes, rows, strict=True)])

    def scales(
        self, joint: JointDensity, theta: Floats, spread: Floats, precision: Floats
    ) -> Scales:
        """At one point θ, with its sds, where the rows of the likelihood have this precision."""
        parameters, mesh = joint.parameters, self.field.mesh
        own = [parameters.index[each.name] for each in self.field.model.hyperparameters]
        sd, length, *stretch = np.ravel(parameters.values(theta[None]))[own].tolist()
        rows = self.points(observed=True)
        sites = distinct(rows)
        at_vertices = _information(joint, theta, precision)[joint.layout.spans[self.name]]
        at_vertices = at_vertices.reshape(len(mesh), -1)
        # A site takes the mean precision of the sites with which it shares vertices.
        basis, copies = mesh.basis(sites), at_vertices.shape[1]
        shares = np.maximum(basis.power(2).sum(axis=0), 1e-300)
        visits = min(len(rows) / len(sites), copies)
        information = sd**2 * (basis @ (at_vertices.sum(axis=1) / shares)) / visits
        # Steps in the stretch let models with like ones have the same mesh.
        metric = unstretching(*np.round(np.multiply(stretch, 4)) / 4) if stretch else None
        starts = {"range": length, **dict(zip(STRETCH, stretch, strict=False))}
        log_sd = float(spread[own[1]]) if own[1] < len(theta) else 0.0
        information = np.maximum(information, 1e-12)
        return Scales(length, log_sd, sites, information, metric, copies / visits, starts)


def _information(joint: JointDensity, theta: Floats, precision: Floats) -> Floats:
    """The diagonal of AᵀWA, with that of a shared term's copies added to their source."""
    diagonal = joint.design.gram_diagonal(np.broadcast_to(precision, (1, joint.design.count)))
    if joint.copies:
        scales = joint.parameters.at(theta[None], factoring=False).coefficients
        diagonal = joint.folded(diagonal, scales**2)
    return diagonal[0]


def parts_of(source: Compiled | Joined | None) -> list[Compiled]:
    """The formula and table of each response."""
    return list(source.parts.values()) if isinstance(source, Joined) else [source] if source else []


def fields_of(source: Compiled | Joined | None) -> list[Placed]:
    """Every `matern` term."""
    found: dict[str, Placed] = {}
    for compiled in parts_of(source):
        for block in (part.block for part in compiled.parts):
            scope, pattern = compiled.scope, compiled.pattern
            if isinstance(block, SharedBlock):
                scope, block = block.fitted, block.source
            if isinstance(block, StructuredBlock) and isinstance(axis := block.axes[0], Field):
                # A mesh that gathered at a pattern's own points would favour them.
                table = pattern.cells.at(pattern.nodes) if pattern else compiled.scope.table
                placed = found.setdefault(block.name, Placed(block.name, axis, []))
                placed.scopes.append(scope.on(table))
    return list(found.values())
