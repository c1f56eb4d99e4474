"""report.html: the review page, which needs no server or network."""

from typing import Any

from wildworld_assets.pages import page_templates
from wildworld_assets.stats.statistics import action_label
from wildworld_assets.thresholds import Thresholds
from wildworld_assets.wording import counted, duration

_TEMPLATES = page_templates("wildworld_assets.stats")
_TEMPLATES.filters |= {
    "action_label": action_label,
    "counted": counted,
    "hours": lambda hours: duration(hours * 3600),
    "number": lambda value: "none" if value is None else f"{value:,.10g}",
    "percent": lambda share: f"{share:.1%}",
}


def render_report(
    statistics: dict[str, Any],
    distributions: list[dict[str, Any]],
    sessions: list[dict[str, Any]],
    limits: Thresholds,
) -> str:
    data = {"sessions": sessions, "limits": limits.model_dump(include={"alignment", "filters"})}
    return _TEMPLATES.get_template("report.html.jinja").render(
        s=statistics, distributions=distributions, data=data
    )
