"""The manual against the product."""

import re

import pytest

from gliobench.cli import VERBS
from gliobench.recipe import Recipe
from gliobench.registry import MODELS
from gliobench.schema import flatten
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_every_recipe_key_is_documented_and_no_other():
    documented = set()
    for row in (ROOT / "docs/recipes.md").read_text().partition("## Keys")[2].splitlines():
        section = ""
        for key in re.findall(r"`([\w.]+)`", row.partition(" | ")[0]) if row.startswith("| ") else []:
            section = key.rpartition(".")[0] or section
            documented.add(section + key if key.startswith(".") else key)
    assert documented == set(flatten(Recipe(train={"steps": 1}).model_dump()))


def test_every_verb_and_model_is_listed():
    assert all(f"`gliobench {verb}" in PAGES[0].read_text() for verb in VERBS)
    assert all(f"| `{model}` |" in (ROOT / "docs/models.md").read_text() for model in MODELS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
