"""The stages that caption segments and samples, and the check of their coverage."""

import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.captions.model_captions import (
    describe_segments,
    refused_ticks,
    summarise_samples,
)
from wildworld_assets.captions.template import TEMPLATE_SOURCE, sample_caption, segment_caption
from wildworld_assets.curation.checks import load_suite
from wildworld_assets.curation.runs import action_segments, whole_samples
from wildworld_assets.curation.session import KEPT_FRAME_TABLES, CuratedSession
from wildworld_assets.engine.stage import CheckStage, Metrics, Stage, Writes
from wildworld_assets.errors import UsageError, WildWorldError
from wildworld_assets.llm.prompt import ModelRole
from wildworld_assets.plugins import Captioner, captioner, plugins_of
from wildworld_assets.tables.schema import Table
from wildworld_assets.tables.training import CAPTION_CHECKS, SAMPLE_CAPTIONS, SEGMENT_CAPTIONS

TEMPLATE = captioner(version=1, name=TEMPLATE_SOURCE)(segment_caption)


def chosen_captioner() -> Captioner:
    """The loaded plug-in captioner, or else the template. A plug-in's also replaces a model."""
    first, *others = plugins_of(Captioner) or [TEMPLATE]
    if others:
        raise UsageError(f"both {first} and {others[0]} are loaded, but a segment has one caption. Load one.")
    return first


def model_role_for(session: CuratedSession, table: Table) -> ModelRole | None:
    """The model and prompt that write `table`, or None for templates.

    A model's captions stay when a later command has no server set.
    """
    model_roles = session.project.model_roles
    if table is SEGMENT_CAPTIONS and chosen_captioner() is not TEMPLATE:
        return None
    if chosen := model_roles.segments if table is SEGMENT_CAPTIONS else model_roles.samples:
        return chosen
    return ModelRole.remembered(receipt.metadata) if (receipt := session.receipt(table)) else None


def _with_templates(rows: pl.DataFrame, captions: list[str], source: str = TEMPLATE_SOURCE) -> pl.DataFrame:
    return rows.with_columns(
        caption=pl.Series(captions, dtype=pl.String),
        source=pl.lit(source),
        prompt_version=pl.lit(None, pl.String),
        error=pl.lit(None, pl.String),
        frames_shown=0,
    )


def template_segments(session: CuratedSession, frames: pl.DataFrame) -> pl.DataFrame:
    """The rows of `segment_captions` for these kept frames, by the template or a plug-in."""
    segments, chosen = action_segments(frames), chosen_captioner()

    def caption(segment: dict[str, Any]) -> str:
        def pictures() -> Iterator[NDArray[np.uint8]]:
            own = frames.filter(pl.col("tick").is_between(segment["first_tick"], segment["last_tick"]))
            yield from session.rgb_frames(own["frame"].to_list())

        text = chosen.call(segment=lambda: segment, names=lambda: session.spec.names, pictures=pictures)
        if not (isinstance(text, str) and text.strip()):
            raise chosen.fault(f"gave {reprlib.repr(text)}, but must give the caption as text.")
        return text

    return _with_templates(segments, list(map(caption, segments.iter_rows(named=True))), chosen.name)


def _caption_segments(session: CuratedSession, write: Writes) -> None:
    if model_role := model_role_for(session, SEGMENT_CAPTIONS):
        describe_segments(session, write, model_role)
    else:
        segments = template_segments(session, session.kept.frames)
        write.table(
            SEGMENT_CAPTIONS, segments, {"segments": segments.height, "source": chosen_captioner().name}
        )


def _template_samples(session: CuratedSession) -> pl.DataFrame:
    samples = whole_samples(session.kept.frames)
    segments = session.read(SEGMENT_CAPTIONS).partition_by("sample_id", as_dict=True)
    captions = [
        sample_caption(
            sample,
            segments[sample["sample_id"],],
            session.spec.names,
            session.timeline(sample["first_tick"], sample["last_tick"]).fps,
        )
        for sample in samples.iter_rows(named=True)
    ]
    return _with_templates(samples, captions)


def _fail_if_not_served(session: CuratedSession) -> None:
    """Only now that both tables are written, so that readers find them in step with the samples."""
    for table in (SEGMENT_CAPTIONS, SAMPLE_CAPTIONS):
        model_role, receipt = model_role_for(session, table), session.required_receipt(table)
        if model_role is None or receipt.complete:
            continue
        client = session.project.command.clients.get(model_role.settings)
        if client.outage:
            raise WildWorldError(f"{table.name} is unfinished. {client.outage}. Run again when it is back.")
        if client.why_no_reply and not session.read(table, ["caption"])["caption"].count():
            raise WildWorldError(
                f"{table.name} has no caption, since {client.why_no_reply}. "
                f"Check the server and {model_role.settings.variable('model')}, then run again."
            )


def _caption_samples(session: CuratedSession, write: Writes) -> None:
    if model_role := model_role_for(session, SAMPLE_CAPTIONS):
        summarise_samples(session, write, model_role)
    else:
        samples = _template_samples(session)
        write.table(SAMPLE_CAPTIONS, samples, {"samples": samples.height, "source": TEMPLATE_SOURCE})
    _fail_if_not_served(session)


def _inputs(session: CuratedSession, table: Table) -> dict[str, object]:
    spec, model_role = session.spec, model_role_for(session, table)
    inputs: dict[str, object] = {"spec.names_fps": [spec.names.model_dump(), spec.fps]}
    if model_role:
        inputs["caption.model"] = model_role.settings.model
        inputs["caption.prompt"] = model_role.prompt.version
        left_out = refused_ticks(session) if table is SAMPLE_CAPTIONS else []
        inputs["caption.request"] = [model_role.limit, spec.view, spec.rgb.crop, *left_out]
    return inputs | (chosen_captioner().inputs if table is SEGMENT_CAPTIONS else {})


def _coverage(session: CuratedSession) -> Metrics:
    def share(table: Table) -> float | None:
        captions = session.read(table, ["caption"])["caption"]
        return captions.count() / len(captions) if len(captions) else None

    return {"segment_coverage": share(SEGMENT_CAPTIONS), "sample_coverage": share(SAMPLE_CAPTIONS)}


_SUITE = load_suite("captions")

CAPTION_SEGMENTS = Stage(
    tables=(SEGMENT_CAPTIONS,),
    needs=KEPT_FRAME_TABLES,
    inputs=lambda session: _inputs(session, SEGMENT_CAPTIONS),
    compute=_caption_segments,
    code_version=2,
    group="caption",
    vital=False,
)
CAPTION_SAMPLES = Stage(
    tables=(SAMPLE_CAPTIONS,),
    needs=(SEGMENT_CAPTIONS, *KEPT_FRAME_TABLES),
    inputs=lambda session: _inputs(session, SAMPLE_CAPTIONS),
    compute=_caption_samples,
    code_version=2,
    group="caption",
    vital=False,
)
CHECK_COVERAGE = CheckStage(
    tables=(CAPTION_CHECKS,),
    needs=(SEGMENT_CAPTIONS, SAMPLE_CAPTIONS),
    inputs=lambda session: {
        "caption.suite": [
            (check.name, check.type, check.resolved(session.thresholds)) for check in _SUITE.checks
        ]
    },
    suite=_SUITE,
    measure=_coverage,
    blocking=False,
    vital=False,
)
STEPS = (CAPTION_SEGMENTS, CAPTION_SAMPLES, CHECK_COVERAGE)
