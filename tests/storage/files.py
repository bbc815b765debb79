"""Comparing loaded fits, and editing saved ones."""

import json
import zipfile

import pandas as pd

import nestlap as nl


def assert_same(found, fit):
    compiled = fit.model.compiled
    rows = compiled.arguments["data"].iloc[:2] if compiled else None
    for ask in (nl.Fit.summary, lambda f: f.predict(rows), lambda f: f.draws(3, 1)):
        ours, theirs = ask(found), ask(fit)
        assert ours.index.tolist() == theirs.index.tolist()
        pd.testing.assert_frame_equal(ours.set_axis(theirs.index), theirs, rtol=1e-8, atol=1e-10)
    assert found.log_evidence == fit.log_evidence
    assert repr(found) == repr(fit)


def assert_round_trip(fit, path):
    fit.save(path)
    assert_same(nl.load(path), fit)


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    head = json.loads(members["fit.json"])
    change(head, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"fit.json": json.dumps(head)}).items():
            archive.writestr(name, content)
    return path


def nodes(tree):
    """Every JSON object, in the order of the file."""
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from nodes(branch)
