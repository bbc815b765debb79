"""Every page's Python runs, in one namespace a page, and every link leads somewhere."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import nestlap as nl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text):
        assert (page.parent / target).exists(), target
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    exec(compile(code, str(page), "exec"), {"__name__": __name__})
    plt.close("all")


def test_the_reference_names_everything_public():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    methods = [name for name in dir(nl.Fit) if not name.startswith("_")]
    missing = [
        n for n in (*nl.__all__, *nl.jzs.__all__, *methods) if not re.search(rf"\b{n}\b", text)
    ]
    assert not missing
