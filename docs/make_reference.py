"""Writes docs/reference.md from the code: `uv run python docs/make_reference.py`."""

import html
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any

import polars as pl
import typer

from wildworld_assets.cli import app
from wildworld_assets.config.settings import DEFAULT_THRESHOLDS
from wildworld_assets.definitions import defs
from wildworld_assets.tables.catalog import JUDGEMENTS, MEASUREMENTS
from wildworld_assets.tables.curation import ENTITY, EXTRA
from wildworld_assets.tables.schema import DataType

PAGE = Path(__file__).with_name("reference.md")
TABLES = (*MEASUREMENTS, *JUDGEMENTS)
# An option or a column that this many commands or tables have is described once.
SHARED_FROM = 3


def _commands(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{prefix}{name} ")
        elif not command.hidden:
            yield prefix + name, command


def _spelling(option: Any) -> str:
    if option.is_flag:
        return str(option.opts[0])
    choices = [choice.value for choice in type(option.default)] if isinstance(option.default, Enum) else []
    return f"{option.opts[0]} {option.metavar or '|'.join(choices) or option.name.upper()}"


def _usage(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar)
    return _spelling(parameter) if parameter.required else f"[{_spelling(parameter)}]"


def commands() -> Iterator[str]:
    by_name = dict(_commands(typer.main.get_command(app)))
    uses = Counter(
        (_spelling(parameter), parameter.help)
        for command in by_name.values()
        for parameter in command.params
        if parameter.param_type_name == "option"
    )
    yield "These options are common. `wildworld COMMAND --help` explains the others.\n"
    yield from (
        f"- `{option}`: {meaning}" for (option, meaning), count in uses.items() if count >= SHARED_FROM
    )
    for name, command in by_name.items():
        parameters = sorted(command.params, key=lambda parameter: parameter.param_type_name != "argument")
        usage = " ".join([name, *map(_usage, parameters)])
        yield f"\n`{usage}`\\\n{html.escape(command.help.splitlines()[0], quote=False)}"


def thresholds() -> Iterator[str]:
    yield f"```yaml\n{DEFAULT_THRESHOLDS.read_text('utf-8')}```"


def assets() -> Iterator[str]:
    """Assets with the same parents share a line. Edges that a longer path implies are left out."""
    graph = defs.resolve_asset_graph()
    parents = {
        node.key.path[0]: {
            key.path[0] for key in node.parent_keys if not key.path[0].startswith("thresholds")
        }
        for node in graph.asset_nodes
    }

    def ancestors(name: str) -> set[str]:
        return parents[name].union(*map(ancestors, parents[name]))

    children = defaultdict(list)
    for name in sorted(parents, key=lambda name: (len(ancestors(name)), name)):
        if nearest := parents[name].difference(*map(ancestors, parents[name])):
            children[" & ".join(sorted(nearest))].append(name)
    yield "The thresholds' assets, and edges that a longer path implies, are not drawn.\n"
    yield "```mermaid\nflowchart LR"
    for sources, names in children.items():
        yield f"  {sources} --> {' & '.join(names)}"
    yield "```\n"
    jobs = sorted(job.name for job in defs.resolve_all_job_defs() if not job.name.startswith("__"))
    yield f"Jobs: {', '.join(f'`{name}`' for name in jobs)}."


def _type_name(dtype: DataType) -> str:
    if dtype == ENTITY:
        return "entity"
    if dtype == EXTRA:
        return "extra"
    if isinstance(dtype, pl.List):
        return f"List({_type_name(dtype.inner)})"
    if isinstance(dtype, pl.Array):
        return f"{dtype.size}×{_type_name(dtype.inner)}"
    if isinstance(dtype, pl.Struct):
        return "{" + ", ".join(field.name for field in dtype.fields) + "}"
    return str(dtype)


def _column_lines(columns: dict[str, tuple[DataType, str]]) -> list[str]:
    return [f"- `{name}` {_type_name(dtype)}: {meaning}" for name, (dtype, meaning) in columns.items()]


def tables() -> Iterator[str]:
    uses = Counter(line for table in TABLES for line in _column_lines(table.columns))
    yield "Each is stored as `OUT/<table>/<session>.parquet`. Several have these columns:\n"
    yield from (line for line, count in uses.items() if count >= SHARED_FROM)
    fields = ", ".join(f"`{field.name}` {_type_name(field.dtype)}" for field in ENTITY.fields)
    yield f"\nEvery table has `session`. An *extra* is a list of `{{name, value, text}}`. An *entity* has {fields}."
    for table in TABLES:
        lines = dict(zip(table.own_columns, _column_lines(table.own_columns), strict=True))
        shared = [f"`{name}`" for name, line in lines.items() if uses[line] >= SHARED_FROM]
        own = [line for line in lines.values() if uses[line] < SHARED_FROM]
        yield f"\n### {table.name}\n\n{table.description}\n"
        if shared:
            yield f"- {', '.join(shared)}"
        yield from own


def reference() -> str:
    lines = ["# Reference", "", "Generated from the code by `docs/make_reference.py`."]
    for section in (commands, thresholds, assets, tables):
        lines += ["", f"## {section.__name__.capitalize()}", "", *section()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
