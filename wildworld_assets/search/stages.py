"""The stage that embeds about one frame a second."""

import time
from itertools import islice

import numpy as np
import polars as pl

from wildworld_assets.config.extras import missing_packages
from wildworld_assets.config.settings import settings
from wildworld_assets.curation.session import CuratedSession
from wildworld_assets.engine.project import Project, once_per_project
from wildworld_assets.engine.stage import Stage, Writes
from wildworld_assets.search.embedder import DEFAULT_MODEL, embedder, model_id
from wildworld_assets.tables.curation import FRAME_EMBEDDINGS, QR_TIMESTAMPS

_SECONDS_BETWEEN_SAVES = 30


@once_per_project
def chosen_model(project: Project) -> list[str] | None:
    """The `model_id` of the setting or, since embedding again takes long, of what the output was embedded with."""
    if (name := settings().search_model).lower() not in ("", "off"):
        return model_id(name)
    receipts = (project.out.receipt(FRAME_EMBEDDINGS, one) for one in project.out.sessions(FRAME_EMBEDDINGS))
    if used := next((made.metadata["model"] for made in receipts if made and made.metadata["model"]), None):
        return list(used)
    return None if name or missing_packages("search") else model_id(DEFAULT_MODEL)


def frames_to_embed(frames: pl.DataFrame) -> list[int]:
    """The middle one of each second's intact frames."""
    second = (pl.col("time_us") - pl.col("time_us").min()) // 1_000_000
    middles = frames.filter("intact").group_by(second).agg(pl.col("frame").get(pl.len() // 2))
    return middles["frame"].sort().to_list()


def _embed(session: CuratedSession, write: Writes) -> None:
    scan, model = session.metadata(QR_TIMESTAMPS), chosen_model(session.project)
    crop = session.spec.rgb.crop
    made_from = {"model": model, "content_hash": scan["content_hash"], "crop": crop and list(crop)}
    if model is None:
        # "Materialize all" must not fail for want of an extra.
        write.table(FRAME_EMBEDDINGS, FRAME_EMBEDDINGS.empty(), made_from | {"moments": 0})
        return
    wanted = frames_to_embed(session.read(QR_TIMESTAMPS, ["frame", "time_us", "intact"]))
    done: dict[int, bytes] = {}
    if (before := session.receipt(FRAME_EMBEDDINGS)) and made_from.items() <= before.metadata.items():
        done = dict(session.read(FRAME_EMBEDDINGS, ["frame", "embedding"]).iter_rows())

    def save() -> float:
        rows = [{"frame": frame, "embedding": done[frame]} for frame in wanted if frame in done]
        with write.pieces(FRAME_EMBEDDINGS) as writer:
            writer.append(FRAME_EMBEDDINGS.from_rows(rows))
            writer.metadata, writer.complete = made_from | {"moments": len(rows)}, len(rows) == len(wanted)
        return time.monotonic()

    if left := [frame for frame in wanted if frame not in done]:
        network, pictures = embedder(model[0]), zip(left, session.rgb_frames(left), strict=True)
        session.expect(len(left))
        saved_at = time.monotonic()
        try:
            while batch := dict(islice(pictures, network.batch_pictures)):
                done |= zip(
                    batch, map(np.ndarray.tobytes, network.pictures(list(batch.values()))), strict=True
                )
                session.advance(len(batch))
                if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                    saved_at = save()
        except BaseException:
            save()
            raise
    save()


EMBED_FRAMES = Stage(
    tables=(FRAME_EMBEDDINGS,),
    needs=(QR_TIMESTAMPS,),
    inputs=lambda session: {
        "search.model": chosen_model(session.project),
        "spec.crop": session.spec.rgb.crop,
    },
    compute=_embed,
    group="measure",
    vital=False,
    on_request=True,
)
