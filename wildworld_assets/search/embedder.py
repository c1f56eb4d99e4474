"""A model that puts pictures and words in one space, such as SigLIP or CLIP."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wildworld_assets.config.extras import require_extra
from wildworld_assets.errors import UsageError
from wildworld_assets.hashing import digest

DEFAULT_MODEL = "google/siglip-base-patch16-224"
_SETTING = "WILDWORLD_SEARCH_MODEL"
_LOADING = Lock()

Vectors = NDArray[np.float16]


def model_id(name: str) -> list[str]:
    """What tells this model from another: its name and, for a folder, its files."""
    if not (folder := Path(name)).is_dir():
        return [name]
    files = sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in folder.iterdir())
    return [str(folder.absolute()), digest(files)]


def _is_here(name: str) -> bool:
    """A whole copy is used as it is, so that old and new vectors agree, and nothing needs the network."""
    from huggingface_hub import try_to_load_from_cache

    # This file is fetched last.
    return Path(name).is_dir() or isinstance(try_to_load_from_cache(name, "preprocessor_config.json"), str)


class Embedder:
    """Runs on a GPU if there is one. Threads take turns, since each call uses every core."""

    def __init__(self, name: str) -> None:
        require_extra("search")
        import torch
        import transformers

        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        self._device, self._turn = "cuda" if torch.cuda.is_available() else "cpu", Lock()
        self.batch_pictures = 64 if self._device == "cuda" else 4
        try:
            dtype = torch.float16 if self._device == "cuda" else torch.float32
            where = {"local_files_only": _is_here(name)}
            self._network = transformers.AutoModel.from_pretrained(name, dtype=dtype, **where).to(
                self._device
            )
            if not hasattr(self._network, "get_text_features"):
                raise UsageError(
                    f"{_SETTING}: {name} does not take both pictures and words. Name a SigLIP or CLIP."
                )
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, **where)
            self._processor = transformers.AutoImageProcessor.from_pretrained(name, **where)
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise UsageError(f"the model {name} cannot be loaded: {cause} Check {_SETTING}.") from error

    def _vectors(self, features: Any, inputs: Any) -> Vectors:
        import torch

        with self._turn, torch.inference_mode():
            vectors = features(**inputs.to(self._device)).pooler_output.float()
            return np.asarray(torch.nn.functional.normalize(vectors, dim=1).cpu(), np.float16)

    def pictures(self, pictures: Sequence[NDArray[np.uint8]]) -> Vectors:
        """A row of length 1 for each RGB picture."""
        inputs = self._processor(list(pictures), input_data_format="channels_last", return_tensors="pt")
        return self._vectors(self._network.get_image_features, inputs.to(self._network.dtype))

    def words(self, words: str) -> Vectors:
        """One vector of length 1. Raises UsageError for more words than the model reads."""
        most = self._network.config.text_config.max_position_embeddings
        with self._turn:
            # SigLIP reads its last token, and was trained on text padded to the full length.
            inputs = self._tokenizer([words], padding="max_length", max_length=most, return_tensors="pt")
        if inputs["input_ids"].shape[1] > most:
            raise UsageError(
                f"the model reads at most {most} tokens, about {most * 2 // 3} words. Use fewer."
            )
        return np.asarray(self._vectors(self._network.get_text_features, inputs)[0])


@lru_cache(maxsize=1)
def _loaded(name: str, *_files: str) -> Embedder:
    return Embedder(name)


def embedder(name: str) -> Embedder:
    """The model of this name on the Hugging Face Hub, or in this folder. It is loaded once."""
    with _LOADING:
        return _loaded(*model_id(name))
