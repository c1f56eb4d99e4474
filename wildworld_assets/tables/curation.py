"""The per-session tables. Names and columns are promises: add, but never rename or remove."""

import polars as pl

from wildworld_assets.tables.schema import Table

SAMPLE_ID_COLUMNS = {"sample_id": (pl.String, "`<session>-<first tick, 7 digits>`.")}
TICK_SPAN_COLUMNS = {
    "first_tick": (pl.Int64, "The first tick."),
    "last_tick": (pl.Int64, "The last tick, inclusive."),
}
_FRAME = {"frame": (pl.Int64, "Place among the frames that the RGB stream shows, from 0.")}
_TICK = {
    "tick": (pl.Int64, "Place among the log's non-blank lines, from 0."),
    "tick_us": (pl.Int64, "The tick's time on the log's clock."),
}
ACTION_COLUMNS = {
    "weapon_id": (pl.Int64, "The player's weapon."),
    "motion_bank_id": (pl.Int64, "The player's motion bank."),
    "motion_id": (pl.Int64, "The player's motion."),
}

STEP_COLUMNS = {
    "action": (pl.List(pl.Float64), "What was done after this tick's picture: its id, or its vector."),
    "action_name": (pl.String, "In words: its name, its keys, or its strongest axes with their signs."),
    "reward": (pl.Float64, "What followed that action."),
    "done": (pl.Boolean, "Whether that action ended its episode."),
    "episode_end": (pl.Boolean, "True at an episode's last tick: that of `done`, or the picture after it."),
    "episode": (pl.String, "The episode's id in the log."),
    "caption": (pl.String, "The log's own words for what is done, such as a task."),
}
"""Null unless the description's `fields` name them."""

EXTRA = pl.List(pl.Struct({"name": pl.String, "value": pl.List(pl.Float64), "text": pl.String}))
ENTITY = pl.Struct(
    {
        "type_id": pl.Int64,
        "member_id": pl.Int64,
        "weapon_id": pl.Int64,
        "motion_bank_id": pl.Int64,
        "motion_id": pl.Int64,
        "motion_frame": pl.Float64,
        "hp": pl.Float64,
        "max_hp": pl.Float64,
        "cond": pl.String,
        "pos": pl.Array(pl.Float64, 3),
        "rot": pl.Array(pl.Float64, 4),
        "joints": pl.List(pl.Array(pl.Float32, 3)),
        "weapon_joints": pl.List(pl.Array(pl.Float32, 3)),
        "extra": EXTRA,
    }
)

RAW_STREAMS = Table(
    "raw_streams",
    "One row per stream of the capture: where it is and how big.",
    {
        "stream": (pl.String, "`rgb`, `clock`, `depth`, `log` or `inputs`."),
        "uri": (pl.String, "The file that holds it."),
        "bytes": (pl.Int64, "The file's size."),
        "version": (pl.String, "Size with mtime or ETag: changes when the file does."),
    },
)

QR_TIMESTAMPS = Table(
    "qr_timestamps",
    "One row per RGB frame: the time that its QR code shows, and how to seek to it.",
    {
        **_FRAME,
        "stamp_us": (
            pl.Int64,
            "Its time on the log's clock; null if its code cannot be read, and with `sync: index`.",
        ),
        "time_us": (pl.Int64, "Presentation time from the stream's first frame, plus `start_ms`."),
        "pts": (pl.Int64, "Presentation time in the stream's own units; null if it has no usable ones."),
        "keyframe": (pl.Boolean, "Whether decoding can start here."),
        "seek_pts": (pl.Int64, "`pts` of the keyframe from which to decode this frame."),
        "intact": (pl.Boolean, "False from damage in the stream up to the next keyframe."),
        "depth_frame": (pl.Int64, "Place of the depth partner in its stream; null if there is none."),
        "depth_pts": (pl.Int64, "`pts` of the depth partner."),
        "depth_seek_pts": (pl.Int64, "`seek_pts` of the depth partner."),
    },
)

FRAME_LUMA = Table(
    "frame_luma",
    "One row per RGB frame: its brightness, and how much it differs from the frame before.",
    {
        **_FRAME,
        "luma": (pl.Float64, "Mean luma on the full scale, 0 to 255."),
        "motion": (
            pl.Float64,
            "Mean absolute change of the picture at 96×54, on that scale; null at frame 0.",
        ),
        "thumbnail": (
            pl.Binary,
            "A small JPEG at every 15th frame, which the browser shows if the video is not at hand.",
        ),
    },
)

FRAME_CHANGES = Table(
    "frame_changes",
    "One row per RGB frame: what the `still` and `cut` rules and the search for copies read.",
    {
        **_FRAME,
        "change": (
            pl.Float32,
            "The share of the picture that differs from 0.1 s before, not counting what blinks.",
        ),
        "cut_score": (
            pl.Float32,
            "The log-odds that a cut leads to this frame, from the pictures alone; at least -9.",
        ),
        "signature": (pl.Binary, "The picture in grey at 12×6, for up to 36 frames a second."),
    },
)
SHARED_FOOTAGE = Table(
    "shared_footage",
    "One row per stretch that was also found in a session measured before this one. `duplicates` says which is used.",
    {
        "first_frame": (pl.Int64, "Where it starts."),
        "last_frame": (pl.Int64, "Where it ends, inclusive."),
        "other_session": (pl.String, "The other session."),
        "other_first_frame": (pl.Int64, "Where it starts there."),
        "other_last_frame": (pl.Int64, "Where it ends there."),
        "seconds": (pl.Float64, "Its length."),
    },
)
DUPLICATE_COLUMNS = {
    "session": (pl.String, "The session with the copy."),
    **TICK_SPAN_COLUMNS,
    "of_session": (pl.String, "The session whose footage it shows."),
    "of_first_tick": (pl.Int64, "Where that starts; null if it has no tick there."),
    "of_last_tick": (pl.Int64, "Where it ends."),
    "split": (pl.String, "Of `session`."),
    "cause": (pl.String, "What the other is: `test`, `train`, `excluded`, or held out but `departed`."),
    "frames": (pl.Int64, "The copy's aligned frames."),
    "kept_frames": (pl.Int64, "How many of them are in kept samples."),
}
"""Of OUT/duplicates/duplicates.parquet."""
ENGINE_STATES = Table(
    "engine_states",
    "One row per usable tick of the engine log. An unknown scalar is null; an unknown vector holds NaN.",
    {
        **_TICK,
        "stage": (pl.Int64, "The map."),
        "mode": (pl.String, "`combat` or `travel`."),
        "camera_K": (pl.Array(pl.Float64, 4), "fx, fy, cx, cy in pixels of the RGB picture."),
        "camera_pos": (pl.Array(pl.Float64, 3), "In world units."),
        "camera_rot": (pl.Array(pl.Float64, 4), "Camera-to-world quaternion x, y, z, w, OpenGL axes."),
        "tracking": (pl.Int64, "The log's `npc.tracking`."),
        "player": (pl.Int64, "The player's place in `npcs`; null if it is not there."),
        "player_pos": (pl.Array(pl.Float64, 3), "The player's position."),
        **ACTION_COLUMNS,
        "npcs": (pl.List(ENTITY), "The characters."),
        "monsters": (pl.List(ENTITY), "The monsters."),
        "extra": (EXTRA, "Undeclared fields by dotted name: numbers in `value`, anything else in `text`."),
        **STEP_COLUMNS,
    },
)

PLAYER_INPUTS = Table(
    "player_inputs",
    "One row per thing that the player did, in order of time, at whatever rate it was recorded.",
    {
        "start_us": (pl.Int64, "When it began, on the log's clock."),
        "end_us": (pl.Int64, "When it ended. For `mouse` and `wheel`, the same as its start."),
        "kind": (
            pl.String,
            "`key`, `mouse`, `wheel`, `axis`; `known`, a time for which inputs were recorded; or `withheld`, one "
            "when they did not go to the game.",
        ),
        "name": (pl.String, "Of the key, button or axis."),
        "x": (
            pl.Float64,
            "The motion or the axis's value. For a key, 1 if it was pressed, and 0 if it was down already.",
        ),
        "y": (pl.Float64, "The mouse's vertical motion."),
    },
)

ALIGNED_SAMPLES = Table(
    "aligned_samples",
    "One row per tick that was matched with an RGB frame.",
    {
        **_TICK,
        **_FRAME,
        "offset_us": (pl.Int64, "The frame's stamp, once any lag is corrected, less the tick's time."),
        "sample_first_tick": (pl.Int64, "First tick of the unbroken run that this tick is in."),
        "lag_frames": (
            pl.Int64,
            "How many frames late the picture was, and has been moved back. Negative if early.",
        ),
        "lag_varies": (
            pl.Boolean,
            "True where the lag could not be corrected. The filters reject these ticks.",
        ),
    },
)

FILTERED_SAMPLES = Table(
    "filtered_samples",
    "One row per sample, kept or rejected, with what each rule measured.",
    {
        **SAMPLE_ID_COLUMNS,
        **TICK_SPAN_COLUMNS,
        "frames": (pl.Int64, "Its length."),
        "kept": (pl.Boolean, "True if it breaks no rule."),
        "reasons": (pl.List(pl.String), "Every rule that it breaks."),
        "note": (pl.String, "Why it was excluded, from `exclusions.yaml`."),
        "max_gap_us": (pl.Int64, "Longest time between neighbouring ticks; null for a single frame."),
        "min_gap_us": (pl.Int64, "Shortest such time."),
        "extreme_luma_frames": (pl.Int64, "Longest run of too dark or too bright frames."),
        "min_luma": (pl.Float64, "Its darkest frame."),
        "max_luma": (pl.Float64, "Its brightest frame."),
        "occluded_frames": (pl.Int64, "Longest run with the camera too near, or its distance unknown."),
        "min_camera_distance": (pl.Float64, "The camera's least distance from the player."),
        "max_jump": (pl.Float64, "The player's longest move between neighbouring ticks."),
        "overlap": (pl.Float64, "Largest share of a character that another covers in the first frame."),
    },
)

SAMPLE_DEFECTS = Table(
    "sample_defects",
    "One row per reason of a rejected sample, and per `cut` or `episode_end`: where it is, and by how much.",
    {
        **SAMPLE_ID_COLUMNS,
        "reason": (pl.String, "The rule's name."),
        "first_tick": (pl.Int64, "Where the longest run of bad frames, or the first bad step, starts."),
        "last_tick": (pl.Int64, "Where it ends, inclusive."),
        "measured": (pl.Float64, "What the rule measured there, in the unit that `message` gives."),
        "limit": (pl.Float64, "The limit that was in force."),
        "message": (pl.String, "Both, in words."),
    },
)

SESSION_SUMMARIES = Table(
    "session_summaries",
    "One row per tally of a session. The statistics add these up, and so never load a frame's row.",
    {
        "game": (pl.String, "Ids of different games are counted apart."),
        "measure": (pl.String, "What is tallied, such as `weapon` or `camera_distance`."),
        "key": (pl.String, "The id, reason or rounded value; null for unknown."),
        "name": (pl.String, "The session's word for the id, if it has one."),
        "count": (pl.Int64, "Frames; or samples and ticks, in the measures named so."),
        "seconds": (pl.Float64, "The time that those frames span."),
    },
)

CLIP_CANDIDATES = Table(
    "clip_candidates",
    "One row per clip that the benchmark could take. Empty unless the session is held out.",
    {
        "clip_id": (pl.String, "`<session>-c<first tick, 7 digits>`."),
        **SAMPLE_ID_COLUMNS,
        "half": (pl.String, "`cooperative`, `one_on_one`, or `other` with no combat or no characters."),
        "ticks": (pl.List(pl.Int64), "The tick of each of its frames."),
        "frames": (pl.List(pl.Int64), "The RGB frame of each."),
        "traits": (pl.List(pl.String), "What it would cover, such as `monster:21` or `event:death`."),
        "segments": (
            pl.List(
                pl.Struct(
                    dict.fromkeys(
                        ["first_index", "last_index", *TICK_SPAN_COLUMNS, *ACTION_COLUMNS], pl.Int64
                    )
                    | {"name": pl.String, "category": pl.String}
                )
            ),
            "Its runs of one action; indexes are places in the clip, inclusive.",
        ),
    },
)

VERDICT_COLUMNS = {
    "check": (pl.String, "The check's name."),
    "passed": (pl.Boolean, "Its verdict."),
    "message": (pl.String, "What was measured, against which limit."),
}
CAPTURE_CHECKS = Table("capture_checks", "One row per warning check of the capture.", VERDICT_COLUMNS)
SAMPLE_CHECKS = Table("sample_checks", "One row per blocking check of the kept samples.", VERDICT_COLUMNS)

FRAME_EMBEDDINGS = Table(
    "frame_embeddings",
    "About one row a second: what `wildworld search` compares. Made on request, and empty without the extra `search`.",
    {**_FRAME, "embedding": (pl.Binary, "A vector of length 1, as float16.")},
)
DEPTH_SCALES = Table(
    "depth_scales",
    "One row: the world units per depth code that the session's joints give. Made on request.",
    {
        "scale": (pl.Float64, "Null if it cannot be told, or no single scale fits."),
        "relative_error": (pl.Float64, "Root mean square difference of the joints that agree, as a share."),
        "points": (pl.Int64, "Joints seen in the depth pictures."),
        "verdict": (pl.String, "The result in words."),
    },
)
