"""Dataset cards: a frozen version's, and that of an export in the released layout."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from wildworld_assets.config.thresholds import Thresholds
from wildworld_assets.wording import counted, duration

_CARD = """\
# Dataset card

{samples} from {sessions}: {frames}, {duration}. The layout is that of the WildWorld release.

| | |
|---|---|
| Games | {games} |
| Samples in the training split | {train:,} |
| Samples held out | {test:,} |
| Samples with depth | {with_depth:,} |
| Captions by | {caption_sources} |
| Left out as still pictures, such as menus | {still} |
| Left out as copies of other footage | {copy} |
| Cuts at which samples were split | {cuts:,} |
| Samples whose `mode` was derived from the distance to a monster, not logged | {derived_mode:,} |
| Samples that came filtered already, and to which the filters below were not applied | {unjudged:,} |
| Video frames copied from the captures, bit for bit | {copied_frames:,} |
| Video frames encoded again (depth without loss) | {encoded_frames:,} |
| Videos that had to be encoded in full | {encoded_in_full:,} |

Captions are written by a model or from a template. No person has checked them.

## Files

In a sample's folder, row k of every table and frame k of every video are the same instant.

| file | what it holds |
|---|---|
| `rgb.mp4` | The picture. |
| `depth.mkv` | Depth codes, in the luma plane. Read that plane as it is, with no colour conversion. |
| `state.csv` | The camera and each entity's state. `nan` is unknown. An apostrophe marks text. |
| `skeleton.npz` | World joints, float32 (frames, joints, 3): `m` monsters, `n` characters, `w` their weapons. |
| `inputs.jsonl` | The player's keys, mouse and gamepad, if they were recorded, on the clock of `state.csv`. |
| `captions.json` | The sample's caption, and one for each run of rows with the same action. |
| `source_frames.csv` | The capture's tick and frames that each row came from. |
| `sample.json` | Its session, split, frame rate, names, bones, and `depth_scale`: world units per code. |

`skeleton_edges.json` lists the bones. Where games disagree about a key, trust `sample.json`.
`index.json` lists the samples. `sha256sum -c SHA256SUMS` checks a copy.

## Thresholds

```yaml
{thresholds}```
"""


def _as_text(names: Iterable[str]) -> str:
    """Users' words, with nothing left in them that Markdown would act on."""
    return (
        ", ".join(re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(name.split())) for name in names)
        or "unknown"
    )


def used_thresholds(thresholds: Thresholds) -> dict[str, Any]:
    """The thresholds that decide which samples are kept and held out, as JSON."""
    sections = thresholds.model_dump(mode="json", include={"alignment", "filters", "released"})
    return sections | {"bench": {"test_share": thresholds.bench.test_share}}


def _in_words(totals: dict[str, Any]) -> dict[str, Any]:
    return (
        totals
        | {f"{noun}s": counted(totals[f"{noun}s"], noun) for noun in ("sample", "session", "frame")}
        | {name: _as_text(totals[name]) for name in ("games", "caption_sources")}
        | {"duration": duration(totals["seconds"])}
        | {name: duration(totals[f"{name}_seconds"]) for name in ("still", "copy")}
    )


def dataset_card(totals: dict[str, Any], thresholds: Thresholds) -> str:
    """The README of a release export, from its index's `totals`."""
    used = yaml.safe_dump(used_thresholds(thresholds), sort_keys=False)
    return _CARD.format_map(_in_words(totals) | {"thresholds": used})


_VERSION_CARD = """\
# Dataset card: {name}

{samples} from {sessions}: {frames}, {duration}.

```python
open_dataset(OUT, version="{name}")
```

| | |
|---|---|
| Content hash (SHA-256) | `{hash}` |
| Frozen | {frozen_at} |
| Made with | wildworld-assets {code_version} |
| Plug-ins | {plugins} |
| Games | {games} |
| Samples in the training split | {train:,} |
| Samples held out | {test:,} |
| Samples with depth | {with_depth:,} |
| Captions by | {caption_sources} |
| Left out as still pictures, such as menus | {still} |
| Left out as copies of other footage | {copy} |
| Cuts at which samples were split | {cuts:,} |

Cite it by its name and hash. Captions are written by a model or from a template, and no person has checked them.
The version needs the captures' videos, which `version.json` lists. It holds only those that were encoded from pictures.

## Thresholds

```yaml
{thresholds}```
"""


def version_card(manifest: dict[str, Any]) -> str:
    """The README of the frozen version with this `manifest`."""
    plugins = [f"{name}, version {version}" for name, version in manifest["plugins"].items()]
    # Quoted, so that no name in it can end the block of code.
    thresholds = yaml.safe_dump(manifest["thresholds"], sort_keys=False).replace("```", "'''")
    return _VERSION_CARD.format_map(
        manifest
        | _in_words(manifest["totals"])
        | {"plugins": _as_text(plugins or ["none"]), "thresholds": thresholds}
    )
