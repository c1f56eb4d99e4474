"""A row that has learned nothing: the mean training frame. PSNR rewards blur, and this shows by how much."""

import cv2
import numpy as np

from wildworld_assets.curation.timeline import CLIP_FRAMES
from wildworld_assets.dataset.loader import open_dataset
from wildworld_assets.engine.output import GENERATED
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import UsageError
from wildworld_assets.wildbench.clip_folder import mp4
from wildworld_assets.wildbench.inputs import ClipSet

_FOLDER = f"{GENERATED}/average_frame"
_MOST_FRAMES = 500
_TASK = "average frame"


def write_average_frame(project: Project, clips: ClipSet) -> str:
    """Writes each clip's first frame followed by the mean one, and gives the folder."""
    store, observer = project.out.store, project.observer
    frames = open_dataset(store.uri()).windows(frames=1, size=clips.size, split="train", depth=False)
    if not len(frames):
        raise UsageError("the train split has no frame to average.")
    places = np.unique(np.linspace(0, len(frames) - 1, _MOST_FRAMES).astype(int)).tolist()
    observer.frames_expected(_TASK, len(places) + len(clips.clips) * CLIP_FRAMES)
    total = np.zeros((*clips.size, 3))
    for place in places:
        total += frames[place]["rgb"][0]
        observer.frames_done(_TASK, 1)
    rest = [(total / len(places)).round().astype(np.uint8)] * (CLIP_FRAMES - 1)
    for clip in clips.clips:
        content = np.frombuffer(clips.store.read(clips.key(clip, "first_frame.png")), np.uint8)
        first = np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR_RGB), np.uint8)
        store.write(f"{_FOLDER}/{clip['clip_id']}.mp4", mp4([first, *rest], clips.size))
        observer.frames_done(_TASK, CLIP_FRAMES)
    return store.uri(_FOLDER)
