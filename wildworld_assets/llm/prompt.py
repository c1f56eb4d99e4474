"""Which model is asked with which prompt, the data that goes in, and the check of what comes back."""

import re
import unicodedata
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from wildworld_assets.config.limits import read_setting_file
from wildworld_assets.config.settings import settings
from wildworld_assets.errors import UsageError
from wildworld_assets.hashing import digest
from wildworld_assets.llm import ModelSettings, model_settings
from wildworld_assets.sources.json_text import decode_text

_SHIPPED = Path(__file__).parents[1] / "captions" / "prompts"
_PLACEHOLDER = re.compile(r"\{\{\s*data\s*\}\}")
# Prose compresses to about a half; a model that is stuck in a loop, to far less.
_LOOP_COMPRESSION = 0.15
_LONG_RUN = re.compile(r"(\S)\1{19}")


@dataclass(frozen=True)
class Prompt:
    version: str
    text: str = ""

    def filled(self, data: str) -> str:
        return _PLACEHOLDER.sub(lambda _: data, self.text)


def quoted(data: object) -> str:
    """One line of JSON. A server would take `<|im_end|>` or `<image>` for a control token, even in quotes."""
    return orjson.dumps(data).decode().replace("<", "\\u003c")


def _prompt_file(name: str) -> Path:
    folder = Path(settings().prompts or _SHIPPED).expanduser()
    if not folder.is_dir():
        raise UsageError(f"WILDWORLD_PROMPTS is {folder}, which is not a folder.")
    if (path := folder / f"{name}.txt").exists():
        return path
    if misnamed := [other for other in folder.iterdir() if other.name.lower().startswith(name)]:
        raise UsageError(f"{misnamed[0]} would not be used. Name it {path.name}, or move it away.")
    return _SHIPPED / path.name


def load_prompt(name: str) -> Prompt:
    """From the folder in WILDWORLD_PROMPTS if it has this prompt, else the shipped one."""
    path = _prompt_file(name)
    try:
        with path.open("rb") as file:
            lines = decode_text(read_setting_file(file, str(path)), str(path), UsageError).splitlines()
    except OSError as error:
        raise UsageError(f"cannot read the prompt {path}: {error.strerror}.") from error
    # What an editor changes by itself must not make a new version, which would be paid for.
    text = unicodedata.normalize("NFC", "\n".join(line.rstrip() for line in lines).strip())
    if not _PLACEHOLDER.search(text):
        raise UsageError(f"{path} has no {{{{data}}}}. Write that where the quoted data should go.")
    return Prompt(digest(text), text)


def read_caption(reply: str) -> str:
    """The reply on one line. Raises ValueError for junk, such as a model that loops."""
    caption = " ".join(reply.split())
    content = caption.encode()
    if _LONG_RUN.search(caption) or len(zlib.compress(content)) < _LOOP_COMPRESSION * len(content):
        raise ValueError("the reply is junk")
    return caption


@dataclass(frozen=True)
class ModelRole:
    settings: ModelSettings
    prompt: Prompt
    limit: int
    """Of a request: frames for a segment, characters for a summary."""

    @property
    def metadata(self) -> dict[str, Any]:
        return {"source": self.settings.model, "prompt_version": self.prompt.version, "limit": self.limit}

    @classmethod
    def remembered(cls, metadata: dict[str, Any]) -> "ModelRole | None":
        """The recipe that a table was made with. It has no server, so only the cache answers it."""
        if "prompt_version" not in metadata:
            return None
        settings = ModelSettings(role="CAPTION", model=metadata["source"])
        return cls(settings, Prompt(metadata["prompt_version"]), metadata["limit"])


@dataclass(frozen=True)
class ModelRoles:
    """None where no server is set."""

    segments: ModelRole | None = None
    samples: ModelRole | None = None

    @classmethod
    def from_environment(cls) -> "ModelRoles":
        caption, summary = model_settings("CAPTION"), model_settings("SUMMARY", fallback="CAPTION")
        return cls(
            ModelRole(caption, load_prompt("segment"), caption.max_frames) if caption else None,
            ModelRole(summary, load_prompt("summary"), summary.max_characters) if summary else None,
        )
