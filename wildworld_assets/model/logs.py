"""TensorBoard's events, in a file for each save. A resumed run's log is then an unbroken run's, on S3 too."""

import io
import time

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from wildworld_assets.curation.timeline import CLIP_FPS
from wildworld_assets.model.conditions import Pictures
from wildworld_assets.storage import Store

LOGS = "logs"


class TrainingLog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._events: list[Event] = []

    def _add(self, step: int, values: list[Summary.Value]) -> None:
        self._events.append(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))

    def scalars(self, step: int, group: str, values: dict[str, float]) -> None:
        self._add(step, [Summary.Value(tag=f"{group}/{name}", simple_value=v) for name, v in values.items()])

    def video(self, step: int, tag: str, pictures: Pictures) -> None:
        first, *rest = map(Image.fromarray, pictures)
        first.save(
            gif := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=1000 / CLIP_FPS, loop=0
        )
        image = Summary.Image(height=first.height, width=first.width, encoded_image_string=gif.getvalue())
        self._add(step, [Summary.Value(tag=tag, image=image)])

    def flush(self, step: int) -> None:
        with self._store.writing(f"{LOGS}/events.out.tfevents.{step:09}") as path, path.open("wb") as file:
            records = RecordWriter(file)
            for event in (Event(wall_time=time.time(), file_version="brain.Event:2"), *self._events):
                records.write(event.SerializeToString())
        self._events.clear()
