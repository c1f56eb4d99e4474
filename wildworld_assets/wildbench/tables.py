"""The results as titled grids, and those as Markdown, LaTeX and CSV. A model's or a clip's name stays text in each."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import jinja2

from wildworld_assets.storage.documents import FORMAT
from wildworld_assets.wildbench.metrics.catalog import (
    CONTROL,
    FIDELITY,
    FRECHET,
    FROZEN_FRAME,
    METRICS,
    REFERENCES,
    ROTATION,
    TABLE_1,
    TRUE_VIDEO,
    MetricColumn,
    metrics_in,
)
from wildworld_assets.wildbench.metrics.perceptual import ENOUGH_CLIPS
from wildworld_assets.wildbench.results import Json
from wildworld_assets.wording import counted, listed

NOT_AVAILABLE = "n/a"
OTHER_PROTOCOL_MARK, CANNOT_TELL_MARK = "†", "‡"
_CSV_SUFFIXES = {
    "value": "",
    "low": "_low",
    "high": "_high",
    "backend": "_backend",
    "paper_protocol": "_paper_protocol",
}
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"†": r"$^\dagger$", "‡": r"$^\ddagger$", "é": r"\'e"}
    | {"↓": r"$\downarrow$", "°": r"$^\circ$", "×": r"$\times$", "–": "--"}
)


@dataclass(frozen=True)
class Cell:
    value: str
    low: str = ""
    high: str = ""

    @property
    def interval(self) -> str:
        return f"[{self.low}, {self.high}]" if self.low else ""


@dataclass(frozen=True)
class ScoreTable:
    title: str
    headings: list[str]
    rows: list[tuple[str, list[Cell]]]


def all_rows(results: Json) -> dict[str, Json]:
    """The models' rows of results.json by name, then the references'."""
    rows: dict[str, Json] = results["models"] | results["references"]
    return rows


def is_unlike_the_papers(metric: MetricColumn, estimate: Json | None) -> bool:
    """Whether `estimate` was made by another protocol than the paper's for this metric."""
    return bool(estimate and metric.paper_tool and not estimate["paper_protocol"])


def marks_of(metric: MetricColumn, results: Json) -> str:
    """The marks after a metric's heading: lower is better, and cannot tell models apart."""
    cannot_tell = metric.name in results.get("cannot_tell_models_apart", ())
    return ("↓" if metric.lower_is_better else "") + (CANNOT_TELL_MARK if cannot_tell else "")


def _cell(metric: MetricColumn, estimate: Json | None, *, signed: bool = False) -> Cell:
    if estimate is None:
        return Cell(NOT_AVAILABLE)
    value, *ends = (
        metric.text(estimate[key], signed=signed)
        for key in ("value", "low", "high")
        if estimate[key] is not None
    )
    return Cell(value + (OTHER_PROTOCOL_MARK if is_unlike_the_papers(metric, estimate) else ""), *ends)


def _table(
    results: Json, title: str, metrics: Sequence[MetricColumn], rows: dict[str, Json], *, signed: bool = False
) -> ScoreTable:
    return ScoreTable(
        title,
        [metric.heading + marks_of(metric, results) for metric in metrics],
        [(name, [_cell(m, row.get(m.name), signed=signed) for m in metrics]) for name, row in rows.items()],
    )


def _category_table(rows: dict[str, Json]) -> ScoreTable:
    categories = list(dict.fromkeys(category for row in rows.values() for category in row["by_category"]))
    metric = METRICS["action_following"]
    return ScoreTable(
        "Action Following by category",
        [category.replace("_", " ").capitalize() for category in categories],
        [
            (name, [_cell(metric, row["by_category"].get(c)) for c in categories])
            for name, row in rows.items()
        ],
    )


def score_tables(results: Json) -> list[ScoreTable]:
    """The first is the paper's Table 1."""
    rows = all_rows(results)
    overall = {name: row["metrics"] for name, row in rows.items()}
    differences = {f"{pair['first']} – {pair['second']}": pair["metrics"] for pair in results["differences"]}
    table = partial(_table, results)
    halves = [
        table(
            f"{half.replace('_', '-').capitalize()} clips",
            TABLE_1,
            {name: row["by_half"][half] for name, row in rows.items()},
        )
        for half in rows[TRUE_VIDEO]["by_half"]
    ]
    made = [
        table("WildBench", TABLE_1, overall),
        table("Likeness to the true video", FIDELITY, overall),
        table("Camera rotation", ROTATION, overall),
        table(
            "Added metrics", [m for name, m in metrics_in(results).items() if name not in METRICS], overall
        ),
        table("Paired differences", TABLE_1, differences, signed=True),
        table(
            "Paired differences in likeness",
            [m for m in FIDELITY if m.name != FRECHET],
            differences,
            signed=True,
        ),
        *(halves if len(halves) > 1 else []),
        _category_table(rows),
    ]
    return [table for table in made if table.rows and table.headings]


def _backend_notes(rows: dict[str, Json], brief: bool) -> Iterator[str]:
    """`brief` passes over a metric that one backend gives for all rows."""
    names_by_source: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for metric in METRICS.values():
        backends = {(row["metrics"][metric.name] or {}).get("backend") for row in rows.values()}
        if brief and len(backends) == 1 and None not in backends:
            continue
        if brief and metric.name == CONTROL and backends == {None}:
            continue
        for name, row in rows.items():
            if metric.name == CONTROL and name in REFERENCES:
                continue
            estimate = row["metrics"][metric.name]
            source = estimate["backend"] if estimate else f"not available ({row['unavailable'][metric.name]})"
            names_by_source[metric.heading][source].append(name)
    headings_by_text = defaultdict(list)
    for heading, sources in names_by_source.items():
        parts = (f"{source} for {listed(names)}" for source, names in sources.items())
        headings_by_text["; ".join(parts if len(sources) > 1 else sources)].append(heading)
    return (f"{listed(headings)}: {text}." for text, headings in headings_by_text.items())


def _coverage_notes(results: Json) -> Iterator[str]:
    clips, metrics = results["manifest"]["clips"], results["references"][TRUE_VIDEO]["metrics"]
    for name, lack in {"state_alignment": "no joint to follow", "ate": "no known camera"}.items():
        if metrics[name] and (left_out := clips - metrics[name]["count"]):
            yield f"{METRICS[name].heading} leaves out {counted(left_out, 'clip')} with {lack}, in every row."
    for name, row in all_rows(results).items():
        troubled = {problem["clip_id"] for problem in row["problems"]}
        if troubled:
            yield (
                f"{name} has failures, which count, in {counted(len(troubled), 'clip')}: {row['missing']} with no "
                f"usable video, and {counted(row['judge_failures'], 'segment')} with no readable verdict."
            )


def _agreement_note(found: Json) -> str:
    discarded = f"People disagreed on {found['discarded']} of {counted(found['segments'], 'segment')}."
    if (estimate := found["agreement"]) is None:
        return discarded
    interval = f" [{estimate['low']:.1f}, {estimate['high']:.1f}]" if estimate["low"] is not None else ""
    return f"{discarded} On the rest, the judge agrees with them in {estimate['value']:.1f}%{interval}."


def _caution_notes(results: Json) -> Iterator[str]:
    rows, metrics = all_rows(results).values(), metrics_in(results)
    if any(
        is_unlike_the_papers(metrics[name], found) for row in rows for name, found in row["metrics"].items()
    ):
        yield f"{OTHER_PROTOCOL_MARK} Not comparable with the paper's figure: another backend, size or alignment."
    if blind := [metrics[name].heading for name in results.get("cannot_tell_models_apart", ())]:
        yield (
            f"{CANNOT_TELL_MARK} {listed(blind)} cannot tell models apart on these clips: "
            f"{TRUE_VIDEO} does not beat {FROZEN_FRAME} beyond the interval."
        )
    if any((row["metrics"].get(FRECHET) or {}).get("too_few_clips") for row in rows):
        yield (
            f"Too few clips for a Fréchet distance: with {results['manifest']['clips']}, chance is much of it. "
            f"It takes {ENOUGH_CLIPS}."
        )


def _set_aside_notes(results: Json) -> Iterator[str]:
    leaks = results.get("trained_on_these_clips", {})
    for name in results.get("set_aside", ()):
        why = leaks.get(name, "it was scored on other clips, and its videos have gone. Score it again.")
        yield f"{name} is not shown: {why}"


def notes(results: Json, *, brief: bool = False) -> list[str]:
    """`brief` is for a table without intervals."""
    manifest = results["manifest"]
    height, width = manifest["size"]
    frozen_as = f" (frozen as {manifest['name']})" if manifest["name"] else ""
    intervals = (
        "Intervals are 95%, from a bootstrap over clips. "
        f"Read each figure beside {TRUE_VIDEO} and {FROZEN_FRAME}."
    )
    whose = (
        "They are out of date: the dataset's clips have changed since. Run `wildworld bench score` again."
        if results.get("out_of_date")
        else "They are this dataset's clips, not the paper's."
    )
    return [
        f"Manifest {manifest['hash']}{frozen_as}: {counted(manifest['clips'], 'clip')} at {height}×{width}, "
        f"with {results['alignment'].replace('_', '-')} alignment. {whose}",
        *([] if brief else [intervals]),
        *_caution_notes(results),
        *_backend_notes(all_rows(results), brief),
        *_coverage_notes(results),
        *_set_aside_notes(results),
        *([_agreement_note(results["agreement"])] if results["agreement"] else []),
    ]


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _latex_text(text: str) -> str:
    return text.translate(_LATEX)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("wildworld_assets.wildbench"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"md": _markdown_text, "tex": _latex_text}


def markdown(results: Json) -> str:
    """The text of table.md, from results.json."""
    template = _TEMPLATES.get_template("table.md.jinja")
    return template.render(tables=score_tables(results), notes=notes(results))


def latex(results: Json) -> str:
    """The text of table.tex, from results.json. The notes are in the first table's caption."""
    template = _TEMPLATES.get_template("table.tex.jinja")
    return template.render(tables=score_tables(results), notes=notes(results))


def _csv(lines: Iterable[Sequence[object]]) -> str:
    """A spreadsheet would run text that starts like a formula."""
    file = io.StringIO()
    csv.writer(file).writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell for cell in line]
        for line in lines
    )
    return file.getvalue()


def _table_lines(results: Json) -> Iterator[tuple[str, str, str, Json]]:
    rows = all_rows(results)
    yield from ((name, "", "all", row["metrics"]) for name, row in rows.items())
    for name, row in rows.items():
        yield from ((name, "", half, metrics) for half, metrics in row["by_half"].items())
        yield from (
            (name, "", kind, {"action_following": found}) for kind, found in row["by_category"].items()
        )
    yield from ((pair["first"], pair["second"], "all", pair["metrics"]) for pair in results["differences"])


def table_csv(results: Json) -> str:
    """The values first, in the order of Table 1, then their intervals and backends."""
    columns = [(metric, key) for key in _CSV_SUFFIXES for metric in metrics_in(results)]
    header = ["method", "minus", "subset", *(metric + _CSV_SUFFIXES[key] for metric, key in columns)]
    lines = [
        [
            *names,
            *((metrics.get(m) or {}).get(key) for m, key in columns),
            results["manifest"]["hash"],
            FORMAT,
        ]
        for *names, metrics in _table_lines(results)
    ]
    return _csv([[*header, "manifest_hash", "format"], *lines])


def segments_csv(scores: Json) -> str:
    """A form for people's verdicts. It leaves out the judge's, which would sway them."""
    header = ["model", "clip_id", "segment", "first_frame", "last_frame", "action", "category", "verdict"]
    lines = [
        [
            name,
            clip["clip_id"],
            index,
            *(s[key] for key in ("first_index", "last_index", "name", "category")),
            "",
        ]
        for name in scores["rows"]
        for clip in scores["clips"]
        for index, s in enumerate(clip["segments"])
    ]
    return _csv([header, *lines])
