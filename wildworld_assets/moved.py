"""Old import paths. Each module here is served from the modules that now hold its names."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _same_names(old_package: str, new_package: str, modules: str) -> dict[str, str]:
    return {f"{old_package}.{module}": f"{new_package}.{module}" for module in modules.split()}


MOVED = {
    **_same_names("captions", "llm", "prompt"),
    **_same_names("captions.models", "llm", "answers cache client gate messages responses settings"),
    **_same_names("capture", "sources", "meters qr_clock streams"),
    **_same_names("capture", "sources.logs", "csv_cells engine_log log_values state_columns"),
    **_same_names("capture", "sources.released", "skeleton_file state_csv"),
    **_same_names("curation", "output", "splits"),
    **_same_names(
        "dataset", "exports", "card clip_states clips export_folder release state_files vocabulary"
    ),
    **_same_names("stages", "curation", "checks"),
    **_same_names("stages", "engine", "batch planning project stage watch"),
    **_same_names("stages", "review", "preview what_if"),
    "captions.models": "llm",
    "captions.recipe": "llm.prompt",
    "capture.early_scan": "retired",
    "capture.released": "sources.released.layout",
    "capture.released_streams": "sources.released.source",
    "dataset.contents": "stats.contents sources.logs.state_columns",
    "dataset.copies": "output.splits",
    "dataset.depth_scale": "dataset.stages",
    "defs.event_log": "defs.internals",
    "defs.export_runs": "defs.runner",
    "defs.failures": "defs.resources",
    "defs.origin": "defs.internals",
    "defs.settings": "retired",
    "quality.figures": "curation.checks quality.suites",
    "stages": "engine",
    "stages.bench_inputs": "bench.clip_sets",
    "stages.bench_results": "bench.page",
    "stages.bench_scores": "bench.scores",
    "stages.bench_videos": "bench.measurer",
    "stages.bench_workers": "bench.workers",
    "stages.caption": "captions.stages",
    "stages.caption_cost": "captions.cost",
    "stages.caption_inputs": "captions.asking",
    "stages.caption_models": "captions.asking",
    "stages.cores": "engine.batch",
    "stages.curate": "curation.stages",
    "stages.dataset": "engine.dataset stats.stages bench.stages graph",
    "stages.depth_scale": "dataset.stages",
    "stages.export": "exports.stages",
    "stages.export_index": "exports.indexes",
    "stages.graph": "graph",
    "stages.head_start": "retired",
    "stages.measure": "sources.stages",
    "stages.released": "sources.released.source curation.stages retired",
    "stages.review_pages": "stats.session_rows",
    "stages.session": "curation.session engine.session",
    "stages.summarise": "stats.stages bench.stages",
    "stats.labels": "stats.statistics",
}
_PREFIX = "wildworld_assets."
_PACKAGES = ("stages", "captions.models")


class _MovedModules(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        old = name.removeprefix(_PREFIX)
        return ModuleSpec(name, self, is_package=old in _PACKAGES) if old != name and old in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix(_PREFIX)
        homes = [import_module(_PREFIX + home) for home in MOVED[old].split()]
        if len(homes) == 1 and old not in _PACKAGES:
            # The very module, so that setting one of its attributes still has an effect.
            sys.modules[module.__name__] = homes[0]
            return
        for home in reversed(homes):
            names: dict[str, Any] = vars(home)
            vars(module).update({name: value for name, value in names.items() if not name.startswith("__")})


def keep_old_paths() -> None:
    sys.meta_path.append(_MovedModules())
