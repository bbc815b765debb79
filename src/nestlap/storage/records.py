"""How an object becomes named fields, and the record that holds a whole model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

from nestlap.compiler import Compiled, Joined
from nestlap.joint import Effect, Observations


class Record:
    """The saved fields of a class. `renamed` gives the attribute behind a field, if they differ.

    `build` takes the attributes by name, and is the class itself by default.
    """

    def __init__(
        self,
        type_: type,
        fields: str = "",
        /,
        *,
        build: Callable[..., Any] | None = None,
        **renamed: str,
    ) -> None:
        self.type, self.build = type_, build or type_
        self.fields = {name: name for name in fields.split()} | renamed

    def read(self, value: Any) -> dict[str, Any]:
        return {name: getattr(value, attribute) for name, attribute in self.fields.items()}

    def make(self, fields: dict[str, Any]) -> Any:
        return self.build(**{self.fields[name]: value for name, value in fields.items()})


class SavedModel(NamedTuple):
    """`rows` labels the user's rows. `formula` encodes new ones; a model of arrays has none."""

    effects: list[Effect]
    observations: list[Observations]
    rows: pd.Index
    formula: Compiled | Joined | None
