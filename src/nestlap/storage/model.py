"""The resolved model: effects, blocks of observations, and what encodes new rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

import pandas as pd

from nestlap.compiler import Compiled, Joined
from nestlap.errors import StorageError
from nestlap.joint import Effect, JointDensity
from nestlap.storage.archive import UnknownContent
from nestlap.storage.codec import Decoder, Encoder
from nestlap.storage.records import SavedModel


class Resolved(NamedTuple):
    """A model's density, its formula if it has one, and the labels of its rows."""

    joint: JointDensity
    compiled: Compiled | Joined | None
    labels: pd.Index

    @property
    def parts(self) -> list[Compiled]:
        """The formula and table of each response."""
        if isinstance(self.compiled, Joined):
            return list(self.compiled.parts.values())
        return [self.compiled] if self.compiled else []


def encode_model(model: Resolved, encoder: Encoder) -> Any:
    """The section's JSON. What is not a built-in part or a plain value is refused."""
    joint, compiled, index = model
    for part in model.parts:
        _check_given(part, part.index)
    if compiled is None:
        _check_given(None, index)
    # A joint model's labels are its parts'.
    index = pd.RangeIndex(0) if isinstance(compiled, Joined) else index
    effects = [Effect(t.name, t.latent, t.labels, t.report, t.fixed) for t in joint.terms]
    blocks = [replace(block, data=block.likelihood.named(block.y)) for block in joint.stack.blocks]
    saved = SavedModel(effects, blocks, index, compiled)
    return encoder.encode(saved, "the model")


def decode_model(section: Any, decoder: Decoder) -> Resolved:
    """The inverse of `encode_model`. It compiles nothing, and consults no default."""
    saved: SavedModel = decoder.decode(section)
    for block in saved.observations:
        known = {*block.likelihood.columns, *block.likelihood.predictors}
        if unknown := {*cast(Mapping, block.data), *block.predictors} - known:
            raise UnknownContent(f"observations with {min(unknown)!r}")
    # A formula's terms are these effects, and new rows recognise them by identity.
    effects = saved.effects if saved.formula is None else saved.formula.effects
    return Resolved(JointDensity(effects, saved.observations), saved.formula, saved.rows)


def _check_given(compiled: Compiled | None, index: pd.Index) -> None:
    """Try out each thing that the user gave, so that a refusal can name it."""
    given = {"the index of the data": index}
    if compiled is not None:
        scope = compiled.scope
        given |= {f"context[{name!r}]": value for name, value in scope.context.items()}
        given |= {f"`{name}`": compiled.options[name] for name in ("family", "priors")}
        given |= {f"the column {name!r}": c.levels for name, c in scope.table.columns.items()}
    for where, value in given.items():
        encoder = Encoder()
        node = encoder.encode(value, where)
        try:
            Decoder(encoder.arrays).decode(node)
        except Exception as error:  # pandas cannot rebuild every type from its name
            raise StorageError(
                f"Cannot save {where}, because it could not be read back ({error}). Convert it "
                "to numbers, dates or text, and fit the model again."
            ) from error
