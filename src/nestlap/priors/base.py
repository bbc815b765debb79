"""The contract of a prior on one number."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from numbers import Real
from typing import ClassVar

from nestlap.arrays import Floats
from nestlap.errors import ModelError


@dataclass(frozen=True, repr=False)
class Prior(ABC):
    """A density on the named parameter itself. Subclasses are frozen dataclasses of numbers."""

    proper: ClassVar[bool] = True
    #: Fields that may be zero or negative; all others must be positive.
    signed: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            value, signed = getattr(self, field.name), field.name in self.signed
            if not field.repr:
                continue
            number = float(value) if isinstance(value, Real) else math.nan
            if not (math.isfinite(number) and (signed or number > 0)):
                raise ModelError(
                    f"The {field.name} of the {type(self).__name__} prior must be a "
                    f"{'finite' if signed else 'positive'} number, not {value!r}."
                )

    def __repr__(self) -> str:
        numbers = (f"{getattr(self, field.name):.4g}" for field in fields(self) if field.repr)
        return f"{type(self).__name__}({', '.join(numbers)})"

    @property
    def support(self) -> tuple[float, float]:
        """The interval outside which the density is zero."""
        return 0.0, math.inf

    @property
    def tail_index(self) -> float:
        """Moments of this order and above are infinite."""
        return math.inf

    @abstractmethod
    def log_density(self, x: Floats) -> Floats:
        """The normalised log density at points of the support."""

    @abstractmethod
    def cdf(self, x: Floats) -> Floats:
        """The distribution function at points of the support, ends included."""
