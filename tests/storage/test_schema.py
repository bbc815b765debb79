"""The schema, the classes that it saves, and its page in the manual agree."""

import dataclasses
import inspect
from pathlib import Path

import pytest
from storage import write_fixture

import nestlap as nl
from nestlap.compiler.parts import Block
from nestlap.compiler.structured.block import Axis
from nestlap.storage.schema import RECORDS


def descendants(base):
    return {found for child in base.__subclasses__() for found in {child} | descendants(child)}


@pytest.mark.parametrize("kind", sorted(RECORDS.keys() - {"coding", "element names"}))
def test_a_record_lists_every_field_of_its_class(kind):
    record = RECORDS[kind]
    fields = getattr(record.type, "_fields", None) or [
        field.name for field in dataclasses.fields(record.type)
    ]
    assert sorted(record.fields.values()) == sorted(fields)


def test_the_records_with_their_own_builders_list_every_attribute():
    formula, _ = write_fixture.MODELS["slopes"]
    fixed, group = (p.block for p in nl.Model(formula, write_fixture.table()).compiled.parts)
    assert set(RECORDS["coding"].fields.values()) == set(vars(fixed.coding))
    assert set(RECORDS["element names"].fields.values()) == set(vars(group.term.labels))


@pytest.mark.parametrize("base", [nl.Prior, nl.Likelihood, nl.LatentModel, Block, Axis])
def test_every_built_in_part_has_a_record(base):
    ours = {kind for kind in descendants(base) if kind.__module__.startswith("nestlap.")}
    # Maximum likelihood and models of several blocks or predictors build these from saved parts.
    assembled = {"nestlap.ml.roots", "nestlap.likelihoods.stacked", "nestlap.likelihoods.coupled"}
    assembled |= {"nestlap.posterior.several", "nestlap.joint.heavy_tails"}
    assembled |= {"nestlap.posterior.promotion", "nestlap.latent.condensed"}
    concrete = {k for k in ours if not inspect.isabstract(k) and k.__module__ not in assembled}
    assert concrete - {record.type for record in RECORDS.values()} == set()


def test_the_manual_gives_every_record_and_field():
    page = (Path(__file__).parents[2] / "docs" / "saving.md").read_text()
    for kind, record in RECORDS.items():
        assert f"`{kind}`" + f" ({', '.join(record.fields)})" * bool(record.fields) in page
