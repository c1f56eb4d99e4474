"""Whether a rig is right, judged from a few stretches of one capture."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Literal

import numpy as np
import polars as pl

from wildworld_assets.config.thresholds import Thresholds
from wildworld_assets.curation.checks import is_extreme
from wildworld_assets.curation.lag import estimate_lag
from wildworld_assets.errors import CaptureError
from wildworld_assets.preflight.camera_fit import camera_finding
from wildworld_assets.preflight.clock import clock_findings, ticks_during
from wildworld_assets.preflight.dry_run import (
    WholeLog,
    followed_by_stamps,
    indexed_frames,
    pairing_findings,
    stamped_frames,
    with_its_log_read,
)
from wildworld_assets.preflight.findings import Finding, judged, log_findings
from wildworld_assets.preflight.probe import LogProbe, probe_stretches
from wildworld_assets.sources.capture import Capture
from wildworld_assets.sources.description import SessionSpec
from wildworld_assets.sources.logs.reading import is_plain
from wildworld_assets.sources.pictures import encode_pictures
from wildworld_assets.storage.local import scratch_folder, scratch_home
from wildworld_assets.tables.curation import ENGINE_STATES
from wildworld_assets.video.scan import StreamHeader, read_header
from wildworld_assets.wording import counted, duration, listed

_RATE_TOLERANCE = 0.05
_PIECE_US = 5_000_000


def _from_message(topic: str, level: Literal["warning", "error"], message: str) -> Finding:
    """A message's last sentence is its remedy."""
    cause, _, remedy = message.rpartition(". ")
    return Finding(topic, level, f"{cause}." if cause else remedy, remedy)


def _streams(spec: SessionSpec, headers: dict[str, StreamHeader]) -> Iterator[Finding]:
    ends_s = {n: h.seconds + spec.videos[n].start_ms / 1000 for n, h in headers.items() if h.seconds}
    for name, header in headers.items():
        length = duration(header.seconds) if header.seconds else "of unknown length"
        picture = f"{header.codec}, {header.width}×{header.height}, {header.pixel_format}"
        yield judged(
            name,
            f"{spec.videos[name].file}: {picture}, {length}.",
            is_good=max(ends_s.values(), default=0) - ends_s.get(name, np.inf) < 1,
            remedy="It ends before another stream, and the rest is lost. Stop the recorders together, or set start_ms.",
        )


def _pictures(spec: SessionSpec, header: StreamHeader, stretches: list[pl.DataFrame]) -> Iterator[Finding]:
    steps_us = np.concatenate([np.diff(stretch["time_us"].to_numpy()) for stretch in stretches])
    if steps_us.sum() > 0 and spec.frame_rate == "constant":
        rate = 1e6 / np.median(steps_us)
        yield judged(
            "frame rate",
            f"Frames come at {1e6 / steps_us.mean():.2f} a second; the session says {spec.fps:g}.",
            is_good=abs(rate / spec.fps - 1) < _RATE_TOLERANCE,
            remedy="Set fps in session.json to the recording rate, and record at a constant one.",
        )
    frames = pl.concat(stretches)
    yield from (_from_message("picture", "warning", notice) for notice in header.notices)
    if len(sizes := frames["size"].unique(maintain_order=True)) > 1:
        remedy = "Frames of the first shape are scaled, and others are left out. Record at one size."
        yield Finding("picture", "warning", f"{spec.rgb.file} changes size: {listed(list(sizes))}.", remedy)
    seen_s = frames["time_us"][-1] / 1e6 - spec.rgb.start_ms / 1000
    if header.seconds and header.seconds - seen_s > 1 + abs(spec.rgb.start_ms) / 1000:
        message = f"{spec.rgb.file} stops before the {duration(header.seconds)} that its header gives."
        yield Finding(
            "length", "warning", message, "Copy it again, or accept the loss if the recorder crashed."
        )
    beyond = float(frames["beyond_range"].to_numpy().mean())
    yield judged(
        "colour range",
        f"{'Tagged' if header.has_range_tag else 'Untagged, so taken as limited'}; {beyond:.1%} of pixels are "
        "outside it.",
        is_good=beyond < 0.02,
        remedy="The stream looks full range, and luma will be misjudged. Tag it as full in the recorder.",
    )


def _luma(luma: pl.Series, thresholds: Thresholds) -> Finding:
    values = luma.to_numpy()
    extreme = luma.to_frame("luma").select(is_extreme(thresholds.filters).mean()).item()
    return judged(
        "luma",
        f"Mean luma runs from {values.min():.0f} to {values.max():.0f}; {extreme:.0%} of frames are beyond the limits.",
        # A capture may well begin or end on a loading screen.
        is_good=extreme <= 0.5,
        remedy="Check the crop in session.json, or set filters.min_luma and max_luma to suit the game.",
    )


def _depth(stretches: list[pl.DataFrame]) -> Iterator[Finding]:
    frames = pl.concat(stretches)
    paired = float(frames["has_depth"].to_numpy().mean())
    yield judged(
        "depth frames",
        f"{paired:.1%} of RGB frames have a depth frame.",
        is_good=paired > 0.98,
        remedy="Frames without depth end their sample. Record depth at the same rate, and check its start_ms.",
        fatal=not paired,
    )
    lag = estimate_lag(frames["depth_motion"].to_numpy(), [frames["motion"].to_numpy()])
    if lag.frames is None:
        yield Finding("depth lag", "ok", "Cannot tell: too little changes in these stretches.")
        return
    period_ms = float(np.median(np.diff(frames["time_us"].to_numpy()))) / 1000
    words = (
        f"{counted(abs(lag.frames), 'frame')} {'after' if lag.frames > 0 else 'before'}"
        if lag.frames
        else "with"
    )
    yield judged(
        "depth lag",
        f"Depth changes {words} RGB (confidence {lag.confidence:.0%}).",
        is_good=lag.frames == 0,
        remedy=f"Add {-lag.frames * period_ms:.0f} to depth.start_ms in session.json.",
    )


def _findings(capture: Capture, thresholds: Thresholds) -> Iterator[Finding]:
    spec, headers = capture.spec, {}
    yield from (_from_message("settings", "warning", typo) for typo in spec.typos)
    for name, stream in spec.videos.items():
        with capture.open_video(stream) as file:
            headers[name] = read_header(file, name=stream.file, span=stream.span)
    yield from _streams(spec, headers)
    rgb = headers["rgb"]
    if not (stretches := probe_stretches(capture, seconds=rgb.seconds, pixels=rgb.width * rgb.height)):
        raise CaptureError(
            f"{spec.rgb.file} shows no frame where its header says. Check its start_ms, or copy it again."
        )
    yield from _pictures(spec, rgb, stretches)
    yield _luma(pl.concat(stretches)["luma"], thresholds)
    if spec.depth:
        yield from _depth(stretches)
    is_sampled = is_plain(capture) and not spec.inputs and capture.kind.is_built_in
    yield from (_sampled_log if is_sampled else _whole_log)(capture, stretches, thresholds)


def _whole_log(capture: Capture, stretches: list[pl.DataFrame], thresholds: Thresholds) -> Iterator[Finding]:
    spec = capture.spec
    with with_its_log_read(capture, thresholds) as session:
        log = WholeLog(session)
        yield from (
            _from_message("log", "warning", text) for text in session.required_receipt(ENGINE_STATES).warnings
        )
        first_us = log.times["tick_us"][0]
        if spec.sync == "clock":
            shown = [ticks_during(stretch, log) for stretch in stretches]
            yield from clock_findings(stretches, shown, first_us, spec.fps, thresholds)
        frames = stamped_frames(capture, stretches) if spec.sync == "clock" else indexed_frames(capture)
        yield from pairing_findings(session, frames, stretches)
        if spec.log and not spec.is_released:
            pieces = [
                log.between(us, us + _PIECE_US)
                for us in log.times["tick_us"].gather_every(max(1, log.times.height // 3))
            ]
            yield from log_findings(spec, pieces, thresholds)


def _sampled_log(
    capture: Capture, stretches: list[pl.DataFrame], thresholds: Thresholds
) -> Iterator[Finding]:
    spec = capture.spec
    with capture.open(name := str(spec.log)) as file:
        log = LogProbe(file, name)
        pieces = [
            ticks for part in range(3) if (ticks := log.ticks_at(log.size_bytes * part // 3)) is not None
        ]
        shown = [ticks_during(stretch, log) for stretch in stretches]
    yield from (_from_message("log fields", "warning", typo) for typo in log.typos)
    longer = [ticks for ticks in shown if ticks is not None and ticks.height > 1]
    yield from log_findings(spec, longer or pieces, thresholds)
    yield from clock_findings(stretches, shown, pieces[0]["tick_us"][0], spec.fps, thresholds)
    yield camera_finding(spec, list(followed_by_stamps(capture, stretches, shown)))


@contextmanager
def _with_a_video(capture: Capture) -> Iterator[Capture]:
    """Pictures are encoded as in a run, but into a scratch folder."""
    if capture.spec.rgb.is_video:
        yield capture
        return
    with scratch_folder(scratch_home()) as folder:
        filmed = copy(capture)
        filmed.encoded = folder / "pictures.mp4"
        encode_pictures(capture, filmed.encoded, lambda: None)
        yield filmed


def preflight(capture: Capture, thresholds: Thresholds) -> list[Finding]:
    """A fault that would fail the session ends the list."""
    findings: list[Finding] = []
    try:
        with _with_a_video(capture) as filmed:
            findings.extend(_findings(filmed, thresholds))
    except CaptureError as error:
        findings.append(_from_message("capture", "error", str(error)))
    return findings
