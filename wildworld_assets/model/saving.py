"""A checkpoint's tensors. They are written in an order that a kill at any moment leaves whole."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.tensor import DTensor

from wildworld_assets.errors import StorageError
from wildworld_assets.model.checkpoint import WEIGHTS_FILE, Checkpoint, Config
from wildworld_assets.model.starting_weights import check_fit, trained_weights
from wildworld_assets.storage import LocalStore, remove
from wildworld_assets.storage.local import scratch_folder, scratch_home

LOGS, _OPTIMIZER = "logs", "optimizer"


def whole(tensor: Tensor) -> Tensor:
    """Gathered from every process, if it is sharded."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _damaged(checkpoint: Checkpoint, key: str) -> StorageError:
    return StorageError(f"{checkpoint.store.uri(key)} is missing or damaged. Restore it from a copy.")


def load_weights(checkpoint: Checkpoint, network: nn.Module) -> int:
    """Gives their step."""
    try:
        with checkpoint.store.local_file(WEIGHTS_FILE) as path, safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
            step = int(file.metadata()["step"])
    except (FileNotFoundError, SafetensorError, TypeError, KeyError) as error:
        raise _damaged(checkpoint, WEIGHTS_FILE) from error
    weights = trained_weights(network)
    check_fit(weights, tensors, f"{checkpoint.store.uri(WEIGHTS_FILE)} does not fit its config")
    with torch.no_grad():
        for name, weight in weights.items():
            weight.copy_(tensors[name])
    return step


class Saver:
    """Moves Accelerate's state to and from a store. Every process calls it, and carries its share of the files."""

    def __init__(self, accelerator: Accelerator, checkpoint: Checkpoint) -> None:
        self._accelerator, self._checkpoint, self._store = accelerator, checkpoint, checkpoint.store
        self._share = slice(accelerator.process_index, None, accelerator.num_processes)
        # The weights have a file of their own, which leaves out the frozen ones.
        accelerator.register_save_state_pre_hook(lambda _, weights, __: weights.clear())
        accelerator.register_load_state_pre_hook(lambda networks, _: networks.clear())

    @contextmanager
    def _shared_folder(self) -> Iterator[Path]:
        store = self._store
        parent = store.root / ".wildworld/scratch" if isinstance(store, LocalStore) else scratch_home()
        with scratch_folder(parent) as own:
            yield broadcast_object_list([own])[0]
            self._accelerator.wait_for_everyone()

    def _save_optimizer(self, step: int) -> None:
        with self._shared_folder() as folder:
            self._accelerator.save_state(folder)
            self._accelerator.wait_for_everyone()
            files = sorted(path for path in folder.rglob("*") if path.is_file())
            self._accelerator.wait_for_everyone()
            for file in files[self._share]:
                name = quote(str(file.relative_to(folder)), safe="")
                with self._store.writing(f"{_OPTIMIZER}/{step}/{name}") as path:
                    shutil.move(file, path)

    def restore_optimizer(self, step: int) -> None:
        saved = f"{_OPTIMIZER}/{step}"
        with self._shared_folder() as folder:
            for name in sorted(self._store.files(saved))[self._share]:
                if not (target := (folder / unquote(name)).resolve()).is_relative_to(folder.resolve()):
                    raise _damaged(self._checkpoint, saved)
                target.parent.mkdir(parents=True, exist_ok=True)
                with self._store.local_file(f"{saved}/{name}") as path:
                    shutil.copyfile(path, target)
            self._accelerator.wait_for_everyone()
            try:
                self._accelerator.load_state(str(folder), load_kwargs={"weights_only": True})
            # Torch's readers raise whatever a torn file leads them to.
            except (Exception, CheckpointException) as error:
                raise _damaged(self._checkpoint, saved) from error

    def save(self, config: Config, network: nn.Module, step: int) -> None:
        """The weights' file names the step that counts. A finished run keeps no optimizer."""
        is_first = self._accelerator.is_main_process
        if is_first and not self._checkpoint.exists:
            self._checkpoint.write_config(config)
        if step < config.settings.steps:
            self._save_optimizer(step)
        tensors = {}
        for name, weight in trained_weights(network).items():
            gathered = whole(weight.detach())
            if is_first:
                tensors[name] = gathered.cpu().contiguous()
        if not is_first:
            return
        with self._store.writing(WEIGHTS_FILE) as path:
            path.touch()
            # The library's own file is for its owner alone.
            mode = path.stat().st_mode
            save_file(tensors, path, {"step": str(step)})
            path.chmod(mode)
            with path.open("rb") as file:
                weights_hash = hashlib.file_digest(file, "sha256").hexdigest()
        self._remove_optimizers(range(0, step, config.settings.save_every))
        self._checkpoint.write_config(config.model_copy(update={"step": step, "weights_hash": weights_hash}))

    def _remove_optimizers(self, steps: range) -> None:
        folders = {name.partition("/")[0] for name in self._store.files(_OPTIMIZER)} & {*map(str, steps)}
        for folder in (f"{_OPTIMIZER}/{step}" for step in folders):
            remove(self._store, [f"{folder}/{name}" for name in self._store.files(folder)])
            self._store.drop_if_empty(folder)
        self._store.drop_if_empty(_OPTIMIZER)
