"""The inputs of spatial terms: graphs of areas, and meshes."""

from nestlap.geometry.graph import Graph
from nestlap.geometry.mesh import Mesh

__all__ = ["Graph", "Mesh"]
