"""What users may add, and the one place that loads it. docs/extending.md has an example of each kind."""

from wildworld_assets.plugins.kinds import (
    Captioner,
    Exporter,
    Metric,
    Rule,
    SourceKind,
    captioner,
    exporter,
    metric,
    rule,
    source,
)
from wildworld_assets.plugins.loading import loaded, plugins_of

__all__ = [
    "Captioner",
    "Exporter",
    "Metric",
    "Rule",
    "SourceKind",
    "captioner",
    "exporter",
    "loaded",
    "metric",
    "plugins_of",
    "rule",
    "source",
]
