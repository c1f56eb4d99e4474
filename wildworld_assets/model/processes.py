"""Training under `accelerate launch`. Each process runs this module, and the first reports by its output."""

import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import orjson
import torch
from accelerate import (
    Accelerator,
    DistributedType,
    FullyShardedDataParallelPlugin,
    InitProcessGroupKwargs,
    PartialState,
)

from wildworld_assets.engine.command import Observer
from wildworld_assets.engine.output import Output
from wildworld_assets.errors import WildWorldError
from wildworld_assets.model.checkpoint import Checkpoint, Config
from wildworld_assets.model.examples import Examples
from wildworld_assets.model.trainer import Trainer
from wildworld_assets.storage import open_store
from wildworld_assets.storage.local import scratch_folder, scratch_home

_MARK = "wildworld:"
_LAST_LINES = 30
# The others wait while the first process writes the weights, which may be 20 GB on their way to a bucket.
_LONGEST_WAIT = timedelta(hours=2)


def new_accelerator(*, sharded: bool = False) -> Accelerator:
    """With `sharded`, FSDP splits the weights, gradients and optimizer's state between the processes."""
    is_on_cpu = not torch.cuda.is_available()
    if not sharded:
        return Accelerator(cpu=is_on_cpu)
    plugin = FullyShardedDataParallelPlugin(
        fsdp_version=2,
        reshard_after_forward=True,
        auto_wrap_policy="transformer_based_wrap",
        transformer_cls_names_to_wrap=["WanTransformerBlock"],
        state_dict_type="SHARDED_STATE_DICT",
    )
    waiting = InitProcessGroupKwargs(backend="gloo" if is_on_cpu else "nccl", timeout=_LONGEST_WAIT)
    accelerator = Accelerator(cpu=is_on_cpu, fsdp_plugin=plugin, kwargs_handlers=[waiting])
    if is_on_cpu:
        # Accelerate shards only on GPUs unless told, but torch can do so here too.
        accelerator.state.distributed_type = PartialState().distributed_type = DistributedType.FSDP
        accelerator.state.fsdp_plugin = plugin
    return accelerator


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
    """Trains into `checkpoint`, and passes the progress to `observer`."""
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_machines=1"]
    launcher += [f"--num_processes={config.processes}", "--main_process_port=0", "--mixed_precision=no"]
    launcher += ["--dynamo_backend=no", "--module", __name__]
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
        # The first to fail brings the others down, and the launcher's account comes last.
        first = next((line.partition("]")[0] for line in others if line.startswith("[rank")), "")
        said = [line for line in others if line.startswith(first)]
        raise WildWorldError(error or f"a training process failed:\n{''.join(said[-_LAST_LINES:])}")


def _work(job: Path) -> None:
    location, name, document = orjson.loads(job.read_bytes())
    out, messenger, accelerator = Output(open_store(location)), _Messenger(), new_accelerator(sharded=True)
    try:
        examples = Examples(out, Config.model_validate(document), accelerator.device, messenger)
        Trainer(accelerator, examples, Checkpoint.of(out, name), messenger).run()
    except WildWorldError as error:
        messenger.send("error", str(error))
        sys.exit(1)
    accelerator.wait_for_everyone()
    accelerator.end_training()


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
