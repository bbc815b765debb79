"""The `matern` term."""

from dataclasses import dataclass, replace

import numpy as np

from nestlap import latent as models
from nestlap.compiler.structured.block import Axis, Weights
from nestlap.compiler.structured.call import Call
from nestlap.compiler.structured.grid import Clock
from nestlap.errors import DataError
from nestlap.formula import Scope
from nestlap.geometry import Mesh
from nestlap.priors import PCRange
from nestlap.tables import Labels


@dataclass(frozen=True, eq=False)
class Field(Axis):
    """One element for each vertex of `mesh`. Rows are interpolated within their triangles."""

    clocks: tuple[Clock, ...]
    mesh: Mesh
    model: models.LatentModel

    @property
    def latent(self) -> models.LatentModel:
        return self.model

    @property
    def names(self) -> Labels:
        return Labels(np.arange(len(self.mesh)), np.arange(len(self.mesh)))

    def weights(self, scope: Scope) -> Weights:
        points = np.column_stack([clock.read(scope) for clock in self.clocks])
        basis, shape = self.mesh.basis(points), (len(points), -1)
        return Weights(basis.indices.astype(np.intp).reshape(shape), basis.data.reshape(shape))


def bind_matern(call: Call) -> Axis:
    """`matern(x, y, mesh=M)` and `matern(x, mesh=M)`. Dates count days from the first."""
    scope, given = call.inputs.scope, call.arguments
    clocks = tuple(Clock.of(given[name], scope, months=False) for name in "xy" if name in given)
    points = np.column_stack([clock.read(scope) for clock in clocks])
    if not (extent := float(np.linalg.norm(np.ptp(points, axis=0)))):
        raise DataError(f"All rows of {call.text!r} are at one point, so nothing varies.")
    mesh = call.option("mesh", Mesh, "an nl.Mesh") or call.inputs.priors.defaults.mesh(points)
    call.note(f"a mesh of {len(mesh):,} vertices")
    sd = call.make_sd()
    length = call.parameter("range", "matern.range", extent, len(clocks), start=extent / 5)
    if isinstance(length.prior, PCRange):
        length = replace(length, prior=replace(length.prior, dimension=mesh.dimension))
    return Field(clocks, mesh, models.Matern(mesh.mass, mesh.stiffness, mesh.dimension, sd, length))
