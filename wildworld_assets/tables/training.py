"""The tables of captions, those that the loader reads, and those that list what was exported."""

import polars as pl

from wildworld_assets.tables.curation import (
    ACTION_COLUMNS,
    SAMPLE_ID_COLUMNS,
    TICK_SPAN_COLUMNS,
    VERDICT_COLUMNS,
)
from wildworld_assets.tables.schema import Table

_CAPTION = {
    "caption": (pl.String, "What happens, in words; null while the model has given no usable reply."),
    "source": (pl.String, "The model's name, or `template`."),
    "prompt_version": (pl.String, "A hash of the prompt's text; null for a template."),
    "error": (pl.String, "Why there is no caption; null if there is one."),
}
SEGMENT_CAPTIONS = Table(
    "segment_captions",
    "One row per run of a kept sample in which the player's action stays the same, with its caption.",
    {
        **SAMPLE_ID_COLUMNS,
        **TICK_SPAN_COLUMNS,
        "frames": (pl.Int64, "Its length."),
        **ACTION_COLUMNS,
        "action_name": (pl.String, "An agent's action, as in `engine_states`."),
        **_CAPTION,
        "frames_shown": (pl.Int64, "How many frames the model saw."),
    },
)
SAMPLE_CAPTIONS = Table(
    "sample_captions",
    "One row per kept sample, with a caption of all of it.",
    {**SAMPLE_ID_COLUMNS, **_CAPTION},
)
CAPTION_CHECKS = Table("caption_checks", "One row per check of the captions' coverage.", VERDICT_COLUMNS)
_IDS, _WORDS = pl.List(pl.Int64), pl.List(pl.String)
SAMPLE_CONTENTS = Table(
    "sample_contents",
    "One row per kept sample: who and what is in it, to choose samples by.",
    {
        **SAMPLE_ID_COLUMNS,
        **TICK_SPAN_COLUMNS,
        "frames": (pl.Int64, "Its length."),
        "game": (pl.String, "The game that its ids belong to."),
        "fps": (pl.Float64, "The recording rate."),
        "steady": (pl.Boolean, "Whether its ticks come at that rate, but for jitter."),
        "seconds": (pl.Float64, "Its length on the log's clock."),
        "width": (pl.Int64, "Of the RGB picture."),
        "height": (pl.Int64, "Of the RGB picture."),
        "has_depth": (pl.Boolean, "Whether the session has a depth stream."),
        "depth_bits": (pl.Int64, "8 or 16. Null without depth, or if the first release scanned it."),
        "stage": (pl.Int64, "The commonest map."),
        "mode": (pl.String, "The commoner of `combat` and `travel`."),
        "monster_id": (pl.Int64, "The monster that is most often the nearest."),
        "weapon_id": (pl.Int64, "The player's commonest weapon."),
        "monster_ids": (_IDS, "Every kind of monster in it."),
        "monsters": (_WORDS, "The names of those that have one."),
        "weapon_ids": (_IDS, "Every weapon of the player's."),
        "weapons": (_WORDS, "The names of those that have one."),
        "action_ids": (_WORDS, "Every action of the player's, as `weapon/bank/motion`."),
        "actions": (_WORDS, "The names of those that have one."),
        "max_characters": (pl.Int64, "The most characters in a frame, the player counted even if absent."),
        "max_monsters": (pl.Int64, "The most monsters in a frame."),
        "max_joints": (pl.Int64, "Joints of the session's largest body."),
        "max_weapon_joints": (pl.Int64, "Joints of its largest weapon."),
        "keys": (_WORDS, "Every key and button in the session's inputs."),
        "axes": (_WORDS, "Every gamepad axis in them."),
        "extras": (
            pl.List(pl.Struct({"name": pl.String, "width": pl.Int64})),
            "The undeclared fields of its ticks, each with its count of numbers; 0 for text.",
        ),
        "frames_stand": (
            pl.Boolean,
            "Whether a frame stands until the next, as in a variable-rate recording.",
        ),
        "step_fields": (_WORDS, "Which of `action`, `reward`, `done`, `episode` and `caption` its log has."),
        "action_space": (pl.String, "That action's kind, names, shape and type, as JSON."),
        "reward": (pl.Float64, "The sum of its rewards."),
        "done_frame": (
            pl.Int64,
            "The place of the frame in whose time its episode ends; null if it does not.",
        ),
    },
)
FRAME_CONTENTS = Table(
    "frame_contents",
    "One row per kept frame: what happens in it. Windows are chosen and captioned from this.",
    {
        "tick": (pl.Int64, "Its tick."),
        "scene": (pl.String, "Who is in view, and where, as a sentence."),
        "action": (pl.String, "The player's action in words; null if it is unknown."),
        "action_source": (pl.String, "Whether those come from a `name`, an `id`, the `inputs` or a `step`."),
        "keys": (_WORDS, "Those that are down at any moment until the next frame."),
        "mouse_travel": (pl.Float32, "Counts until the next frame; null if inputs are unknown."),
        "camera_travel": (pl.Float32, "World units since the frame before."),
        "camera_turn_degrees": (pl.Float32, "Since the frame before."),
        "motion": (pl.Float32, "As in `frame_luma`."),
        "luma": (pl.Float32, "As in `frame_luma`."),
        "damage_dealt": (pl.Float32, "Health that monsters have lost since the frame before."),
        "damage_in_view": (pl.Float32, "The part of it that was not lost out of view."),
        "damage_taken": (pl.Float32, "Health that the player has lost since the frame before."),
        "monster_deaths": (pl.Int32, "Monsters that have lost the last of their health."),
        "deaths_in_view": (pl.Int32, "Those of them that are not out of view."),
        "player_deaths": (pl.Int32, "1 if the player has."),
        "entities_in_view": (pl.Int32, "Companions and monsters in view."),
        "monsters_in_view": (_WORDS, "The names or ids of the monsters among them."),
        "reward": (pl.Float64, "The sum until the next frame; null if the log has none."),
        "done": (pl.Boolean, "Whether an episode ends in that time."),
    },
)
_EXPORTED = {
    "folder": (pl.String, "Where it is, inside OUT."),
    "files": (
        pl.List(pl.Struct({"name": pl.String, "bytes": pl.Int64, "sha256": pl.String})),
        "What that folder holds.",
    ),
}
RELEASE_SAMPLES = Table(
    "release_samples",
    "One row per sample that was written to `release/`, in the released dataset's layout.",
    {
        **SAMPLE_ID_COLUMNS,
        **TICK_SPAN_COLUMNS,
        "frames": (pl.Int64, "Its length."),
        **_EXPORTED,
        "videos": (
            pl.List(
                pl.Struct(
                    {
                        "name": pl.String,
                        "copied_frames": pl.Int64,
                        "encoded_frames": pl.Int64,
                        "why_not_spliced": pl.String,
                    }
                )
            ),
            "How each video was cut, with the reason if all of it had to be encoded.",
        ),
    },
)
TRAINING_CLIPS = Table(
    "training_clips",
    "One row per training clip that was written to `clips/`. Empty if the session is held out.",
    {
        "clip_id": (pl.String, "`<session>-c<first tick, 7 digits>`."),
        **SAMPLE_ID_COLUMNS,
        **TICK_SPAN_COLUMNS,
        "frames": (pl.Int64, "Its length."),
        "caption": (pl.String, "What happens in it."),
        **_EXPORTED,
        "tokens": (
            pl.List(pl.Struct({"field": pl.String, "token": pl.String})),
            "Its discrete values, for the vocabulary.",
        ),
        "moments": (
            pl.List(
                pl.Struct({"field": pl.String, "count": pl.Int64, "mean": pl.Float64, "variance": pl.Float64})
            ),
            "Of its continuous values, for the normalisation.",
        ),
    },
)
TRAINING_COPY = Table(
    "training_copy",
    "One row per frame that `wildworld training-copy` stored, with its place in the session's `.frames` file.",
    {
        "frame": (pl.Int64, "The RGB frame's number."),
        **{
            f"{stream}_{part}": (pl.UInt64, meaning)
            for stream in ("rgb", "depth")
            for part, meaning in {
                "start": "Its first byte.",
                "bytes": "Its length.",
                "hash": "Its XXH3.",
            }.items()
        },
    },
)
