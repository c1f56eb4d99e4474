"""`wildworld generate`: a video for each of the benchmark's clips."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from wildworld_assets.curation.timeline import CLIP_FRAMES
from wildworld_assets.engine.output import GENERATED
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import UsageError
from wildworld_assets.model import load_model
from wildworld_assets.model.checkpoint import Checkpoint
from wildworld_assets.model.conditions import Conditions
from wildworld_assets.model.generated import RECORD_FILE, Record, cache_key_of
from wildworld_assets.model.presets import CONDITIONS
from wildworld_assets.model.provenance import leak_in_words, leaked_clips
from wildworld_assets.storage import Store, open_store
from wildworld_assets.wildbench.clip_folder import mp4
from wildworld_assets.wildbench.inputs import ClipSet
from wildworld_assets.wording import counted, some_of

if TYPE_CHECKING:
    from wildworld_assets.model.world_model import WorldModel

_TASK = "generating"


@dataclass(frozen=True)
class Generation:
    """A request that has been checked."""

    project: Project
    checkpoint: Checkpoint
    folder: Store
    record: Record

    def _load(self) -> "WorldModel":
        model = load_model(self.checkpoint.store.uri())
        if not (config := model.config).is_finished:
            self.project.observer.warn(
                f"{self.checkpoint.name} is unfinished: step {config.step:,} of {config.settings.steps:,}."
            )
        return model

    def run(self, clips: ClipSet) -> int:
        """Gives the number of videos that were not there already."""
        observer, record, config = self.project.observer, self.record, self.checkpoint.config()
        cache_keys = {clip["clip_id"]: cache_key_of(clips, clip, config.weights_hash) for clip in clips.clips}
        there = {clip_id for clip_id in cache_keys if self.folder.info(f"{clip_id}.mp4")}
        if foreign := sorted(there - record.clips.keys()):
            raise UsageError(
                f"{self.folder.uri(foreign[0])}.mp4 is in the way, and {RECORD_FILE} does not list it. "
                "Choose another --to."
            )
        leaked = leaked_clips(self.project.out, record.dataset, cache_keys)
        if leaked:
            observer.warn(
                f"{record.checkpoint} leaves out {some_of(leaked, 3)}, and cannot be scored: "
                f"{leak_in_words(record.dataset, leaked)}"
            )
            if not there:
                record.write(self.folder)
        due = [
            c
            for c, cache_key in cache_keys.items()
            if c not in leaked and (c not in there or record.clips[c] != cache_key)
        ]
        if not due:
            return 0
        model, unseen, cameraless = self._load(), set(), []
        record.clips.update(dict.fromkeys(due, ""))
        record.write(self.folder)
        observer.frames_expected(_TASK, len(due) * CLIP_FRAMES)
        for clip_id in due:
            conditions = Conditions.read(
                clips.store.uri(f"{clips.folder}/{clip_id}"), CONDITIONS[config.method]
            )
            if config.fields and conditions.state:
                unseen.update(config.fields.unseen(conditions.state))
            if conditions.camera and not conditions.camera.known.any():
                cameraless.append(clip_id)
            pictures = model.generate(conditions, autoregressive=record.autoregressive)
            self.folder.write(f"{clip_id}.mp4", mp4(pictures, clips.size))
            record.clips[clip_id] = cache_keys[clip_id]
            record.write(self.folder)
            observer.frames_done(_TASK, CLIP_FRAMES)
        if unseen:
            observer.note(f"Read as unknown, since training never saw them: {some_of(sorted(unseen), 5)}.")
        if cameraless:
            observer.warn(
                f"{counted(len(cameraless), 'clip')} had no camera poses: {some_of(cameraless, 3)}."
            )
        return len(due)


def plan_generation(project: Project, name: str, *, autoregressive: bool = False, to: str = "") -> Generation:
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
    return Generation(project, checkpoint, folder, record)
