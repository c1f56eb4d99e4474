"""Every embedded moment of a dataset, in memory, and the search over them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wildworld_assets.config.extras import require_extra
from wildworld_assets.engine.output import Output, OutputSnapshot
from wildworld_assets.engine.receipts import Receipt
from wildworld_assets.errors import UsageError
from wildworld_assets.search.embedder import Vectors, embedder, model_id
from wildworld_assets.tables.curation import (
    ALIGNED_SAMPLES,
    FILTERED_SAMPLES,
    FRAME_EMBEDDINGS,
    QR_TIMESTAMPS,
)
from wildworld_assets.versions.frozen import FrozenOutput
from wildworld_assets.wording import did_you_mean, some_of

Scores = NDArray[np.float32]
_MOMENTS = pl.Schema({"session": pl.String(), "tick": pl.Int64(), "sample_id": pl.String()})
_SAMPLE_COLUMNS = ["sample_id", "first_tick", "last_tick", "reasons"]


@dataclass(frozen=True)
class MomentIndex:
    out: Output
    model: list[str]
    moments: pl.DataFrame
    """`session`, `tick` and `sample_id`, in order. Excluded footage has none."""
    vectors: Vectors

    def scores(self, words: str | None = None, like: str | None = None) -> Scores:
        """Each moment's cosine with the moment `like`, given as SESSION:TICK, or else with the words."""
        import torch

        if like:
            query = self.vectors[self._place_of(like)]
        elif words and words.strip():
            query = self._vector_of(words)
        else:
            raise UsageError("there is nothing to search for. Give words, or a moment as SESSION:TICK.")
        # A million rows take a fraction of a second, so the search is exact and needs no other index.
        return np.asarray(torch.mv(torch.from_numpy(self.vectors), torch.from_numpy(query)), np.float32)

    def _vector_of(self, words: str) -> Vectors:
        if model_id(self.model[0]) != self.model:
            raise UsageError(
                f"the model in {self.model[0]} has changed or gone since it embedded the frames. "
                "Give its folder in WILDWORLD_SEARCH_MODEL, and run `wildworld search`."
            )
        return embedder(self.model[0]).words(words)

    def _place_of(self, moment: str) -> int:
        """Of the nearest embedded moment: in the same sample if that has one, since a cut ends a sample."""
        if not (parts := re.fullmatch(r"(.+):\s*(\d{1,18})", moment.strip())):
            raise UsageError(f"the moment {moment!r} must be SESSION:TICK, such as hunt-3:1200.")
        session, tick = parts[1], int(parts[2])
        own = self.moments.with_row_index("place").filter(session=session)
        if own.is_empty():
            hint = did_you_mean(session, self.moments["session"].unique().head(500))
            raise UsageError(f"the dataset has no moments of a session {session}{hint}.")
        samples = self.out.read(FILTERED_SAMPLES, session, _SAMPLE_COLUMNS)
        if tick > (last := samples["last_tick"][-1]):
            raise UsageError(f"{session} has no tick {tick:,}: its last with a picture is {last:,}.")
        holding = samples.filter(pl.col("first_tick") <= tick, pl.col("last_tick") >= tick)["sample_id"]
        nearest = own.sort(~pl.col("sample_id").is_in(holding.to_list()), (pl.col("tick") - tick).abs())
        return int(nearest["place"][0])

    def _scored(self, scores: Scores) -> pl.DataFrame:
        return self.moments.with_columns(score=pl.Series(scores, dtype=pl.Float64).round(4))

    def best(self, scores: Scores, top: int) -> pl.DataFrame:
        """The `top` moments with their `score`, best first."""
        places = np.argpartition(-scores, min(top, len(scores)) - 1)[:top]
        return self._scored(scores)[np.sort(places)].sort("score", descending=True, maintain_order=True)

    def best_of_samples(self, scores: Scores) -> pl.DataFrame:
        """For each `sample_id`, the `tick` and `score` of its best moment."""
        best = pl.col("tick", "score").get(pl.col("score").arg_max())
        return self._scored(scores).group_by("sample_id").agg(best)

    def best_of_windows(self, scores: Scores, windows: pl.DataFrame) -> pl.Series:
        """For each row of a windows' table, the best score within it, or else the nearest in its sample."""
        moments = self._scored(scores).drop("session").with_row_index("place").sort("tick")
        spans = windows.select("sample_id", "first_tick", "last_tick").with_row_index("row")

        def found(tick: pl.Expr, side: Literal["forward", "backward", "nearest"]) -> pl.DataFrame:
            ordered = spans.with_columns(tick=tick).sort("tick")
            joined = ordered.join_asof(
                moments, on="tick", by="sample_id", strategy=side, check_sortedness=False
            )
            return joined.sort("row")

        first = found(pl.col("first_tick"), "forward")["place"].fill_null(len(scores)).to_numpy().astype(int)
        stop = (found(pl.col("last_tick"), "backward")["place"] + 1).fill_null(0).to_numpy().astype(int)
        within = np.maximum.reduceat(np.append(scores, 0), np.column_stack([first, stop]).ravel())[::2]
        nearest = found((pl.col("first_tick") + pl.col("last_tick")) // 2, "nearest")["score"].to_numpy()
        return pl.Series("score", np.where(first < stop, within, nearest).round(4), nan_to_null=True)


def _embeddings_of(out: Output) -> Output:
    """A frozen version keeps none of its own."""
    return OutputSnapshot(out.live.store) if isinstance(out, FrozenOutput) else out


def _usable(out: Output, embeddings: Output, session: str) -> Receipt | None:
    made, scan = embeddings.receipt(FRAME_EMBEDDINGS, session), out.receipt(QR_TIMESTAMPS, session)
    is_whole = made and made.complete and made.metadata["model"]
    return (
        made
        if made and is_whole and scan and made.metadata["content_hash"] == scan.metadata["content_hash"]
        else None
    )


def _moments(out: Output, embeddings: Output, session: str) -> pl.DataFrame:
    frames = embeddings.read(FRAME_EMBEDDINGS, session, ["frame", "embedding"])
    pairs = out.read(ALIGNED_SAMPLES, session, ["frame", "tick"]).unique("frame", keep="first")
    samples = out.read(FILTERED_SAMPLES, session, _SAMPLE_COLUMNS).sort("first_tick")
    moments = (
        frames.join(pairs, on="frame").sort("tick").join_asof(samples, left_on="tick", right_on="first_tick")
    )
    return moments.filter(~pl.col("reasons").list.contains("excluded")).with_columns(session=pl.lit(session))


def open_index(out: Output, sessions: Iterable[str] | None = None) -> MomentIndex:
    """Of these sessions, by default all. Raises UsageError unless each has been embedded, by one model."""
    require_extra("search")
    out = out if isinstance(out, FrozenOutput | OutputSnapshot) else OutputSnapshot(out.store)
    names, embeddings = (
        sorted(out.sessions(FILTERED_SAMPLES) if sessions is None else sessions),
        _embeddings_of(out),
    )
    receipts = {name: made for name in names if (made := _usable(out, embeddings, name))}
    model = next((made.metadata["model"] for made in receipts.values()), None)
    if lacking := [
        name for name in names if name not in receipts or receipts[name].metadata["model"] != model
    ]:
        raise UsageError(
            f"the frames of {some_of(lacking, 3)} have not been embedded yet. "
            f"Run `wildworld search WORDS --out {embeddings.store.uri()}` once."
        )
    pieces, count = [pl.DataFrame(schema=_MOMENTS)], 0
    vectors: Vectors | None = None
    for name in names:
        if (moments := _moments(out, embeddings, name)).is_empty():
            continue
        own = np.frombuffer(b"".join(moments["embedding"]), np.float16).reshape(moments.height, -1)
        if vectors is None:
            # Filled in place, so that the vectors are never in memory twice.
            vectors = np.empty(
                (sum(made.metadata["moments"] for made in receipts.values()), own.shape[1]), np.float16
            )
        vectors[count : count + len(own)] = own
        count += len(own)
        pieces.append(moments.select(_MOMENTS.names()))
    if vectors is None or model is None:
        raise UsageError(f"{out.store.uri()} has no footage to search.")
    return MomentIndex(out, model, pl.concat(pieces, rechunk=True), vectors[:count])
