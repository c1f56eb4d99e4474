"""The docs against the code."""

import re
from importlib import import_module

import pytest

from docs.make_reference import PAGE, reference
from tests.support.commands import REPOSITORY

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_is_current():
    assert PAGE.read_text("utf-8") == reference(), "run: uv run python docs/make_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = prose(REPOSITORY / "README.md")
    assert [page.name for page in REPOSITORY.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_pages_that_the_code_names_exist():
    for file in (*REPOSITORY.glob("wildworld_assets/**/*.py"), *REPOSITORY.glob("deploy/*.*")):
        for page in re.findall(r"docs/[\w-]+\.md", file.read_text("utf-8")):
            assert (REPOSITORY / page).exists(), f"{file.name} names {page}"


def test_the_api_page_names_all_that_is_public():
    page = (REPOSITORY / "docs/api.md").read_text()
    for module in (f"wildworld_assets{part}" for part in ("", ".definitions", ".model", ".recorder")):
        assert [name for name in import_module(module).__all__ if f"`{name}`" not in page] == []
