"""Writing one sample's preview."""

import shutil
import tempfile
from pathlib import Path

from wildworld_assets.capture.root import Capture
from wildworld_assets.dataset.footage import SessionFootage
from wildworld_assets.errors import UsageError
from wildworld_assets.output.caption_tables import SEGMENT_CAPTIONS
from wildworld_assets.output.tables import FILTERED_SAMPLES
from wildworld_assets.review.lettering import Lettering
from wildworld_assets.review.preview import preview_pictures, preview_size
from wildworld_assets.stages.project import Project
from wildworld_assets.storage.local import disk_errors
from wildworld_assets.video.encoding import VideoWriter, lossy_rgb


def write_preview(project: Project, sample_id: str, target: Path, *, start_s: float, seconds: float) -> int:
    """Gives the number of frames."""
    out, session = project.out, sample_id.rpartition("-")[0]
    if target.suffix not in (".mp4", ".mkv") or not target.parent.is_dir():
        raise UsageError(f"--to is {target}, but must be an .mp4 or .mkv file in a folder that exists.")
    samples = out.read(FILTERED_SAMPLES, session) if session in out.sessions(FILTERED_SAMPLES) else None
    if samples is None or sample_id not in samples["sample_id"]:
        raise UsageError(f"there is no sample {sample_id}. The report lists each session's samples.")
    sample = samples.filter(sample_id=sample_id).row(0, named=True)
    footage = SessionFootage(out, Capture.at(project.captures, session), threads=project.jobs)
    ticks = footage.ticks_between(sample["first_tick"], sample["last_tick"])
    fps = footage.timeline(ticks).fps
    first, stop = (round(min(len(ticks), time_s * fps)) for time_s in (start_s, start_s + seconds))
    ticks = ticks[first:stop]
    if not len(ticks):
        raise UsageError(f"{sample_id} is only {sample['frames'] / fps:.1f} s long. Lower --start.")
    segments = (
        out.read(SEGMENT_CAPTIONS, session)
        if out.receipt(SEGMENT_CAPTIONS, session)
        else SEGMENT_CAPTIONS.empty()
    )
    otherwise = "No caption yet." if sample["kept"] else f"Rejected for {', '.join(sample['reasons'])}."
    lettering = Lettering()
    with tempfile.TemporaryDirectory() as folder:
        # H.264, since every player and browser takes it.
        encoding = lossy_rgb(preview_size(footage), encoder="libx264")
        with VideoWriter(Path(folder) / f"preview{target.suffix}", encoding, fps=fps) as video:
            for picture in preview_pictures(
                footage, ticks, segments, otherwise=otherwise, lettering=lettering
            ):
                video.write(picture)
        with disk_errors("write", target):
            shutil.move(video.path, target)
    if lettering.missing:
        project.observer.warn(
            f"no font here has {''.join(lettering.missing[:10])}, so code points are drawn instead. Install one "
            "(on Debian: apt install fontconfig fonts-noto-cjk), or set WILDWORLD_FONT to a font's file."
        )
    return len(ticks)
