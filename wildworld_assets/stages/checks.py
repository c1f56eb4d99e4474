"""The stages that run the Great Expectations suites."""

from collections.abc import Callable

from wildworld_assets.curation.lag import picture_lag
from wildworld_assets.output.tables import (
    ALIGNED_SAMPLES,
    CAPTURE_CHECKS,
    ENGINE_STATES,
    FILTERED_SAMPLES,
    FRAME_LUMA,
    QR_TIMESTAMPS,
    SAMPLE_CHECKS,
)
from wildworld_assets.quality.figures import Figures, capture_figures, kept_sample_figures
from wildworld_assets.quality.suites import Check, load_suite
from wildworld_assets.stages.curate import aligned_with_luma
from wildworld_assets.stages.released import is_kept_whole
from wildworld_assets.stages.session import Session
from wildworld_assets.stages.stage import CheckStage


def _measure_capture(session: Session) -> Figures:
    ticks = session.read(ENGINE_STATES, ["tick", "tick_us", "camera_pos", "camera_rot"])
    luma, aligned = session.read(FRAME_LUMA, ["luma"]), session.facts(ALIGNED_SAMPLES)
    lag = picture_lag(aligned_with_luma(session).join(ticks, on="tick", maintain_order="left"))
    return {
        "code_read_rate": session.facts(QR_TIMESTAMPS)["code_read_rate"],
        "match_rate": aligned["match_rate"],
        "neighbour_frames": aligned["neighbour_frames"],
        "neighbour_share": aligned["neighbour_frames"] / aligned["matched_ticks"],
        "picture_lag_frames": lag.frames,
        "lag_confidence": lag.confidence,
        "lag_correlation": lag.correlation,
        **capture_figures(ticks, luma, session.thresholds.filters, session.spec.fps),
    }


def _measure_kept_samples(session: Session) -> Figures:
    samples = session.read(FILTERED_SAMPLES)
    return kept_sample_figures(
        aligned_with_luma(session),
        samples.clear() if is_kept_whole(session) else samples,
        session.thresholds.filters,
        fps=session.spec.fps,
        fast_log=session.facts(ALIGNED_SAMPLES)["fast_log"],
    )


def _ingredients(checks: tuple[Check, ...]) -> Callable[[Session], dict[str, object]]:
    def ingredients(session: Session) -> dict[str, object]:
        filters = session.thresholds.filters
        return {
            "thresholds.checks": [(c.name, c.type, c.resolved(session.thresholds)) for c in checks],
            "thresholds.luma_gap": [filters.min_luma, filters.max_luma, filters.max_gap_periods],
            "spec.fps": session.spec.fps,
        }

    return ingredients


_CAPTURE_SUITE, _KEPT_SUITE = load_suite("capture"), load_suite("kept_samples")

CHECK_CAPTURE = CheckStage(
    tables=(CAPTURE_CHECKS,),
    needs=(QR_TIMESTAMPS, FRAME_LUMA, ENGINE_STATES, ALIGNED_SAMPLES),
    ingredients=_ingredients(_CAPTURE_SUITE),
    checks=_CAPTURE_SUITE,
    measure=_measure_capture,
    blocking=False,
)
CHECK_KEPT_SAMPLES = CheckStage(
    tables=(SAMPLE_CHECKS,),
    needs=(FRAME_LUMA, ALIGNED_SAMPLES, FILTERED_SAMPLES),
    ingredients=_ingredients(_KEPT_SUITE),
    checks=_KEPT_SUITE,
    measure=_measure_kept_samples,
    blocking=True,
)
