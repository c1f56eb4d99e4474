"""The docs against the code. Run as a module, this rewrites docs/tables.md."""

import re
from importlib import import_module
from itertools import product

import polars as pl

from tests.support.commands import REPOSITORY, code_blocks
from wildworld_assets.tables.catalog import JUDGEMENTS, MEASUREMENTS
from wildworld_assets.tables.curation import ENTITY, EXTRA

TABLES_PAGE = REPOSITORY / "docs/tables.md"


def type_name(dtype):
    for known, name in ((ENTITY, "entity"), (EXTRA, "extra")):
        if dtype == known:
            return name
    if isinstance(dtype, pl.List):
        return f"list of {type_name(dtype.inner)}"
    if isinstance(dtype, pl.Array):
        return f"{dtype.size} × {type_name(dtype.inner)}"
    if isinstance(dtype, pl.Struct):
        return "{" + ", ".join(field.name for field in dtype.fields) + "}"
    return str(dtype)


def tables_page():
    lines = [
        "# Tables",
        "",
        "Each is stored as `OUT/<table>/<session>.parquet`, and has a `session` column too.",
    ]
    for table in (*MEASUREMENTS, *JUDGEMENTS):
        lines += [
            "",
            f"## {table.name}",
            "",
            table.description,
            "",
            "| column | type | meaning |",
            "|---|---|---|",
        ]
        lines += [
            f"| `{name}` | {type_name(dtype)} | {text} |" for name, (dtype, text) in table.own_columns.items()
        ]
    lines += [
        "",
        "## Nested types",
        "",
        "An *extra* is a list of `{name, value, text}`. An *entity* has the log's names:",
    ]
    lines += [
        "",
        "| field | type |",
        "|---|---|",
        *(f"| `{f.name}` | {type_name(f.dtype)} |" for f in ENTITY.fields),
    ]
    return "\n".join(lines) + "\n"


def test_the_tables_page_is_current():
    assert TABLES_PAGE.read_text() == tables_page(), "run: uv run python -m tests.test_docs"


def test_links_between_pages_lead_somewhere():
    for page in (REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_reference_names_all_that_is_public():
    page = (REPOSITORY / "docs/api.md").read_text()
    for module in (f"wildworld_assets{part}" for part in ("", ".definitions", ".model", ".recorder")):
        assert [name for name in import_module(module).__all__ if f"`{name}`" not in page] == []


def test_the_diagram_has_the_edges_of_the_graph():
    from wildworld_assets.definitions import defs

    sides = (
        line.split(" --> ") for line in code_blocks("docs/architecture.md", "mermaid")[0].splitlines()[1:]
    )
    drawn = {
        edge
        for parents, children in sides
        for edge in product(parents.strip().split(" & "), children.split(" & "))
    }
    nodes = defs.resolve_asset_graph().asset_nodes
    edges = {(parent.path[0], node.key.path[0]) for node in nodes for parent in node.parent_keys}
    assert drawn == {edge for edge in edges if not edge[0].startswith("thresholds")}


if __name__ == "__main__":
    TABLES_PAGE.write_text(tables_page())
