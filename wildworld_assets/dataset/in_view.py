"""Which entities the camera has before it, from the log alone."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from wildworld_assets.curation.session import Session
from wildworld_assets.dataset.camera import CameraTrack
from wildworld_assets.dataset.skeleton import project
from wildworld_assets.dataset.states import as_numpy, owners_of, spread_extras
from wildworld_assets.geometry import lenses_as_shown
from wildworld_assets.output.tables import ALIGNED_SAMPLES, ENGINE_STATES, QR_TIMESTAMPS

_KINDS = ("npcs", "monsters")
_COLUMNS = [
    *("tick", "player", "camera_K", "camera_pos", "camera_rot"),
    *(f"{kind}.list.element.{part}" for kind in _KINDS for part in ("pos", "joints", "extra")),
]
# A body's outline is told well enough by this many of its joints.
_MOST_JOINTS = 8


def _in_view(entities: pa.Array, rows: NDArray[np.intp], camera: CameraTrack) -> pl.Series:
    """Null where it cannot be told. An entity's own `visible` goes before geometry, which knows of no walls."""
    if not len(entities):
        return pl.Series([], dtype=pl.Boolean)
    skeletons = entities.field("joints")
    owners, places = owners_of(skeletons)
    step = max(1, -(-(int(places.max(initial=0)) + 1) // _MOST_JOINTS))
    chosen = places % step == 0
    points = np.full((len(entities), _MOST_JOINTS + 1, 3), np.nan)
    points[:, -1] = as_numpy(entities.field("pos"))
    points[owners[chosen], places[chosen] // step] = as_numpy(skeletons.flatten())[chosen]
    seen_by = CameraTrack(camera.intrinsics[rows], camera.camera_to_world[rows], camera.size)
    pixels: Any = project(points, seen_by)
    is_seen: Any = ((pixels >= 0) & (pixels < camera.size[::-1])).all(axis=2).any(axis=1)
    is_known = seen_by.known & np.isfinite(points).all(axis=2).any(axis=1)
    if (said := spread_extras(entities.field("extra"), only="visible").get("visible")) is not None:
        if said.ndim == 2:
            said = said[:, 0]
        else:
            said = np.select([np.isin(said, ["true", "1"]), np.isin(said, ["false", "0"])], [1, 0], np.nan)
        is_seen, is_known = np.where(np.isnan(said), is_seen, said != 0), is_known | ~np.isnan(said)
    return pl.Series(is_seen).scatter(np.flatnonzero(~is_known), None)


def entities_in_view(session: Session) -> pl.DataFrame:
    """A row per companion and monster of each tick: `tick`, `is_monster`, its `entry` in its list, `in_view`."""
    picture, aligned = session.facts(QR_TIMESTAMPS), session.read(ALIGNED_SAMPLES, ["tick", "frame"])
    found = []
    with session.project.out.parquet(ENGINE_STATES, session.name) as parquet:
        for group in range(parquet.num_row_groups):
            states = parquet.read_row_group(group, _COLUMNS, use_threads=False)
            ticks, player, lenses, positions, turns = (
                as_numpy(states[n].combine_chunks()) for n in _COLUMNS[:5]
            )
            frames = (
                aligned["frame"].to_numpy().take(aligned["tick"].to_numpy().searchsorted(ticks), mode="clip")
            )
            camera = CameraTrack.from_log(
                lenses_as_shown(lenses, frames, picture),
                positions,
                turns,
                (picture["height"], picture["width"]),
            )
            for kind in _KINDS:
                rows, entries = owners_of(lists := states[kind].combine_chunks())
                columns = {
                    "tick": ticks[rows],
                    "entry": entries,
                    "in_view": _in_view(lists.flatten(), rows, camera),
                }
                entities = pl.DataFrame(columns).with_columns(is_monster=kind == "monsters")
                found.append(entities.filter((entries != player[rows]) | (kind == "monsters")))
    return pl.concat(found)
