"""Where commands write: results to standard output, progress and errors to standard error."""

import json
import re

from rich.console import Console
from rich.text import Text

# Markup is off, so that a name such as `[red]` stays text.
stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: str, style: str = "") -> Text:
    """Users' text, with nothing left in it that a terminal would act on."""
    return Text(_CONTROL_CHARACTERS.sub("\ufffd", text), style=style)


def say_error(message: str) -> None:
    """Prints `message` to standard error, after `error:`."""
    stderr.print(Text.assemble(("error: ", "bold red"), plain(message)), soft_wrap=True)


def print_json(document: object) -> None:
    """Prints `document` to standard output."""
    print(json.dumps(document, indent=2), flush=True)
