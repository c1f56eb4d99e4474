"""Training in several processes. Each runs this module, and the first reports to the command by its output."""

import subprocess
import sys
from pathlib import Path

import orjson

from wildworld_assets.engine.command import Observer
from wildworld_assets.engine.output import Output
from wildworld_assets.errors import WildWorldError
from wildworld_assets.model.checkpoint import Checkpoint, Config
from wildworld_assets.model.examples import Examples
from wildworld_assets.model.trainer import Trainer, new_accelerator
from wildworld_assets.storage import open_store
from wildworld_assets.storage.local import scratch_folder, scratch_home

_MARK = "wildworld:"
_LAST_LINES = 30


class _Messenger(Observer):
    """Its writes fail once the command has been killed, which ends the processes too."""

    def send(self, *message: object) -> None:
        sys.stdout.write(f"\n{_MARK}{orjson.dumps(message).decode()}\n")
        sys.stdout.flush()

    def note(self, message: str) -> None:
        self.send("note", message)

    def warn(self, message: str) -> None:
        """The command has given the same warnings already."""

    def steps_done(self, done: int, total: int, detail: str) -> None:
        self.send("steps_done", done, total, detail)


def train_in_processes(out: Output, checkpoint: Checkpoint, config: Config, observer: Observer) -> None:
    """Trains into `checkpoint` under torch's launcher, and passes the progress to `observer`."""
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={config.processes}"]
    launcher += [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        "-m",
        __name__,
    ]
    error, others = None, []
    with scratch_folder(scratch_home()) as folder:
        job = folder / "job.json"
        job.write_bytes(orjson.dumps([out.store.uri(), checkpoint.name, config.model_dump(mode="json")]))
        with subprocess.Popen(
            [*launcher, str(job)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as run:
            try:
                for line in run.stdout or ():
                    if not line.startswith(_MARK):
                        if line.strip():
                            others.append(line)
                    elif (message := orjson.loads(line.removeprefix(_MARK)))[0] == "error":
                        error = message[1]
                    else:
                        getattr(observer, message[0])(*message[1:])
            except BaseException:
                run.terminate()
                raise
    if run.returncode:
        # A worker's own traceback comes before the launcher's account of it.
        said = [line for line in others if line.startswith("[rank")] or others
        raise WildWorldError(error or f"a training process failed:\n{''.join(said[-_LAST_LINES:])}")


def _work(job: Path) -> None:
    location, name, document = orjson.loads(job.read_bytes())
    out, messenger, accelerator = Output(open_store(location)), _Messenger(), new_accelerator()
    try:
        examples = Examples(out, Config.model_validate(document), accelerator.device, messenger)
        Trainer(examples, Checkpoint.of(out, name), messenger).run()
    except WildWorldError as error:
        messenger.send("error", str(error))
        sys.exit(1)
    accelerator.wait_for_everyone()
    accelerator.end_training()


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
