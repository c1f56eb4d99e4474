"""`wildworld generate`: a video for each of the benchmark's clips."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from wildworld_assets.curation.timeline import CLIP_FRAMES
from wildworld_assets.engine.output import GENERATED
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import UsageError
from wildworld_assets.hashing import digest
from wildworld_assets.model import load_model
from wildworld_assets.model.checkpoint import Checkpoint
from wildworld_assets.model.conditions import Conditions
from wildworld_assets.model.generated import RECORD_FILE, Record, cache_key_of
from wildworld_assets.model.presets import CONDITIONS
from wildworld_assets.model.provenance import leak_in_words, leaked_clips
from wildworld_assets.storage import Store, open_store, remove
from wildworld_assets.wildbench.clip_folder import mp4
from wildworld_assets.wildbench.inputs import ClipSet
from wildworld_assets.wildbench.metrics.catalog import SWAPPED
from wildworld_assets.wording import counted, some_of

if TYPE_CHECKING:
    from wildworld_assets.model.world_model import WorldModel

_TASK = "generating"


def partners(clip_ids: Sequence[str]) -> dict[str, str]:
    """Whose conditions each clip gets for the control measure: those half the list away, so of another session."""
    ordered = sorted(clip_ids) if len(clip_ids) > 1 else []
    return {clip_id: ordered[index - len(ordered) // 2] for index, clip_id in enumerate(ordered)}


@dataclass(frozen=True)
class _Video:
    clip_id: str
    conditions_of: str
    cache_key: str


@dataclass(frozen=True)
class Generation:
    """A request that has been checked."""

    project: Project
    checkpoint: Checkpoint
    folder: Store
    record: Record
    with_control: bool

    def _load(self) -> "WorldModel":
        model = load_model(self.checkpoint.store.uri())
        if not (config := model.config).is_finished:
            self.project.observer.warn(
                f"{self.checkpoint.name} is unfinished: step {config.step:,} of {config.settings.steps:,}."
            )
        return model

    def _due(self, clips: ClipSet, weights_hash: str) -> dict[str, _Video]:
        """By the name of their file, less `.mp4`."""
        record, keys = self.record, {c["clip_id"]: cache_key_of(clips, c, weights_hash) for c in clips.clips}
        leaked = leaked_clips(self.project.out, record.dataset, keys)
        held_out = [clip_id for clip_id in keys if clip_id not in leaked]
        videos = {clip_id: _Video(clip_id, clip_id, keys[clip_id]) for clip_id in held_out}
        for clip_id, other in partners(held_out).items() if self.with_control else ():
            videos[f"{SWAPPED}/{clip_id}"] = _Video(clip_id, other, digest([keys[clip_id], keys[other]]))
        there = {name for name in (*keys, *videos) if self.folder.info(f"{name}.mp4")}
        if foreign := sorted(there - record.clips.keys()):
            raise UsageError(
                f"{self.folder.uri(foreign[0])}.mp4 is in the way, and {RECORD_FILE} does not list it. "
                "Choose another --to."
            )
        if leaked:
            self.project.observer.warn(
                f"{record.checkpoint} leaves out {some_of(leaked, 3)}, and cannot be scored: "
                f"{leak_in_words(record.dataset, leaked)}"
            )
            if not there:
                record.write(self.folder)
        due = {
            name: v for name, v in videos.items() if name not in there or record.clips[name] != v.cache_key
        }
        # One from other weights would be scored against these.
        outdated = {f"{SWAPPED}/{name}" for name in due} & (record.clips.keys() - videos.keys())
        remove(self.folder, [f"{name}.mp4" for name in outdated])
        return due

    def run(self, clips: ClipSet) -> int:
        """Gives the number of videos that were not there already."""
        observer, record, config = self.project.observer, self.record, self.checkpoint.config()
        if not (due := self._due(clips, config.weights_hash)):
            return 0
        model, unseen, cameraless = self._load(), set(), []
        record.clips.update(dict.fromkeys(due, ""))
        record.write(self.folder)
        observer.frames_expected(_TASK, len(due) * CLIP_FRAMES)
        for name, video in due.items():
            first, others = (
                clips.store.uri(f"{clips.folder}/{c}") for c in (video.clip_id, video.conditions_of)
            )
            conditions = replace(
                Conditions.read(others, CONDITIONS[config.method]),
                first_frame=Conditions.read(first, ()).first_frame,
            )
            if config.fields and conditions.state:
                unseen.update(config.fields.unseen(conditions.state))
            if name == video.clip_id and conditions.camera and not conditions.camera.known.any():
                cameraless.append(name)
            pictures = model.generate(conditions, autoregressive=record.autoregressive)
            self.folder.write(f"{name}.mp4", mp4(pictures, clips.size))
            record.clips[name] = video.cache_key
            record.write(self.folder)
            observer.frames_done(_TASK, CLIP_FRAMES)
        if unseen:
            observer.note(f"Read as unknown, since training never saw them: {some_of(sorted(unseen), 5)}.")
        if cameraless:
            observer.warn(
                f"{counted(len(cameraless), 'clip')} had no camera poses: {some_of(cameraless, 3)}."
            )
        return len(due)


def plan_generation(
    project: Project, name: str, *, autoregressive: bool = False, to: str = "", control: bool = True
) -> Generation:
    """Raises UsageError before any work is done."""
    checkpoint = Checkpoint.of(project.out, name)
    config, folder = checkpoint.config(), open_store(to or project.out.store.uri(f"{GENERATED}/{name}"))
    if autoregressive and config.method != "statectrl":
        raise UsageError(f"only statectrl predicts its own states, and {name} is {config.method}.")
    folder.guard = project.out.store.guard
    folder.check_writable(RECORD_FILE)
    record = Record(checkpoint=name, autoregressive=autoregressive, dataset=config.dataset)
    if earlier := Record.read(folder):
        if (earlier.checkpoint, earlier.autoregressive) != (name, autoregressive):
            mode = "with" if earlier.autoregressive else "without"
            raise UsageError(
                f"{folder.uri()} holds the videos of {earlier.checkpoint}, made {mode} --autoregressive. "
                "Name another folder with --to."
            )
        record.clips.update(earlier.clips)
    elif folder.info(RECORD_FILE):
        raise UsageError(f"{folder.uri(RECORD_FILE)} is damaged, or not ours. Name another folder with --to.")
    return Generation(project, checkpoint, folder, record, control)
