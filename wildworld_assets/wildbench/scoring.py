"""Scoring every row on every clip. A failure scores too, and is never left out of a mean."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from wildworld_assets.config.limits import MAX_RESULTS_BYTES
from wildworld_assets.curation.timeline import CLIP_FRAMES
from wildworld_assets.engine.project import Project
from wildworld_assets.errors import StorageError, UsageError
from wildworld_assets.geometry import Floats
from wildworld_assets.llm import (
    Answer,
    ModelSettings,
    Question,
    Unanswered,
    answer_all,
    model_settings,
    open_cache,
)
from wildworld_assets.plugins import Metric, plugins_of
from wildworld_assets.storage import open_store
from wildworld_assets.wildbench.clip_folder import VIDEO, Truth
from wildworld_assets.wildbench.inputs import ClipSet, Json, open_clips
from wildworld_assets.wildbench.measurer import Measurer, Video
from wildworld_assets.wildbench.measuring import (
    PIXELS_PART,
    PSNR_PART,
    TRACKER_VERSION,
    Measurements,
    part_of,
    sampling_of,
    tracks_in,
)
from wildworld_assets.wildbench.metrics.action_following import (
    SegmentKey,
    agreement,
    read_verdict,
    read_verdicts,
    segment_question,
)
from wildworld_assets.wildbench.metrics.catalog import (
    CAMERA_METRICS,
    CONTROL,
    CURVE_FRAMES,
    FEATURE_METRICS,
    FLOW_BACKEND,
    FLOW_METRICS,
    FRECHET,
    METRICS,
    PERCEPTUAL,
    PIXEL_BACKEND,
    PIXEL_METRICS,
    POSE_BACKEND,
    REFERENCES,
    SWAPPED,
    TRACK_BACKEND,
    TRUE_VIDEO,
    VBENCH,
    VIPE,
)
from wildworld_assets.wildbench.metrics.perceptual import (
    ImageModel,
    NoImageModelError,
    image_model,
    row_distance,
)
from wildworld_assets.wildbench.metrics.state_alignment import state_alignment
from wildworld_assets.wildbench.metrics.trajectory import Alignment, align, still_poses, trajectory_errors
from wildworld_assets.wildbench.outside_tools import (
    UNNAMED_TRACKER,
    UnusableFileError,
    read_poses,
    read_tracks,
    read_vbench,
)
from wildworld_assets.wildbench.request import Entry, parse_entries, read_file
from wildworld_assets.wildbench.stored_scores import (
    SCORES_KEY,
    FindLeak,
    are_on,
    described,
    remembered,
    store_scores,
    with_todays_frechet,
)
from wildworld_assets.wildbench.workers import in_threads, open_workers

_WORST = {"psnr": 0.0, "ssim": -1.0, PERCEPTUAL: 2.0}
_JUDGE_SCOPE = "judge"
_JUDGING = "judging"
_NEEDS_VBENCH = dict.fromkeys(
    ("aesthetic_quality", "image_quality"), "it needs VBench's results: see --vbench"
)
_NO_SWAPPED = f"it needs videos from other clips' conditions, in the folder {SWAPPED} of a model's own"
_NO_JUDGE = "it needs a judge: set WILDWORLD_JUDGE_BASE_URL and WILDWORLD_JUDGE_MODEL"


@dataclass
class ClipScore:
    clip_id: str
    values: dict[str, float | None] = field(default_factory=dict)
    """By metric. None where the truth holds nothing to measure against, which is so for every model alike."""
    problems: list[str] = field(default_factory=list)
    has_video: bool = True
    tools: dict[str, str] = field(default_factory=dict)
    """What the outside files say made them, under `poses` and `tracks`."""
    paths: dict[str, Any] = field(default_factory=dict)
    """The true and the estimated camera positions, aligned, as x and z of the first frame's axes."""
    preview: str | None = None
    verdicts: list[int | None] | None = None
    """Per segment: None for one without a verdict."""
    judge_failures: int = 0
    curves: dict[str, list[float]] = field(default_factory=dict)
    """By metric, at its CURVE_FRAMES."""
    measurements: str | None = None
    """Their key in the cache."""
    swapped_measurements: str | None = None
    true_clip: str | None = None


class _Folder:
    """Holds a `<clip_id>.npz` per clip, itself or in the subfolder that the tool makes."""

    def __init__(self, location: str, clip_ids: Collection[str], subfolder: str = "") -> None:
        self._store = open_store(location)
        files = self._store.files("")
        for prefix in (subfolder, ""):
            if any(f"{prefix}{clip}.npz" in files for clip in clip_ids):
                self._prefix = prefix
                return
        raise UsageError(f"{location} holds no <clip_id>.npz for any clip of the manifest. Check the folder.")

    def uri(self, clip_id: str) -> str:
        return self._store.uri(f"{self._prefix}{clip_id}.npz")

    def read(self, clip_id: str) -> bytes:
        try:
            with self._store.open(f"{self._prefix}{clip_id}.npz") as file:
                return file.read(MAX_RESULTS_BYTES + 1)
        except FileNotFoundError:
            raise UnusableFileError("it is missing") from None


class Scorer:
    """Scores the clips of one row. Raises UsageError at once for outside files that cannot be the right ones."""

    def __init__(
        self, entry: Entry, clip_ids: Collection[str], alignment: Alignment, model: ImageModel | None = None
    ) -> None:
        self._alignment, self._model = alignment, model
        self._poses = _Folder(entry.poses, clip_ids, "pose/") if entry.poses else None
        self._tracks = _Folder(entry.tracks, clip_ids) if entry.tracks else None
        self.has_swapped = bool(entry.videos and open_store(entry.videos).files(SWAPPED))
        self._vbench: dict[str, dict[str, float]] = {}
        for file in entry.vbench:
            for metric, results in read_vbench(read_file(file), file, clip_ids).items():
                self._vbench.setdefault(metric, {}).update(results)

    @property
    def parts(self) -> set[str]:
        """The measurements that no outside file stands in for."""
        given = {"poses": self._poses, "tracks": self._tracks, "motion": {*FLOW_METRICS} <= {*self._vbench}}
        return {
            *(part for part, is_given in given.items() if not is_given),
            PIXELS_PART,
            *([self._model.part] if self._model else []),
            *map(part_of, plugins_of(Metric)),
        }

    def backends(self, scores: Collection[ClipScore]) -> dict[str, str]:
        def named(part: str, default: str) -> str:
            return " + ".join(sorted({s.tools[part] for s in scores if part in s.tools})) or default

        return {
            **dict.fromkeys(FLOW_METRICS, FLOW_BACKEND),
            **dict.fromkeys(self._vbench, VBENCH),
            **dict.fromkeys(CAMERA_METRICS, named("poses", VIPE if self._poses else POSE_BACKEND)),
            **dict.fromkeys([*PIXEL_METRICS, *([CONTROL] if self.has_swapped else [])], PIXEL_BACKEND),
            **(dict.fromkeys(FEATURE_METRICS, self._model.name) if self._model else {}),
            **{added.name: f"plug-in, version {added.version}" for added in plugins_of(Metric)},
            "state_alignment": named("tracks", UNNAMED_TRACKER if self._tracks else TRACK_BACKEND),
        }

    def score(self, clip_id: str, truth: Truth, measured: Measurements) -> tuple[ClipScore, Floats]:
        """Also gives the tracks that were scored."""
        score, tracks, poses = ClipScore(clip_id), None, None
        if problem := measured.get("problem"):
            score.has_video, score.problems = False, [problem]
            score.values = dict.fromkeys([*FLOW_METRICS, *self._vbench], 0.0)
        else:
            self._score_quality(score, measured)
            tracks = self._tracks_of(score, truth, measured) if truth.tracks.size else None
            poses = self._poses_of(score, measured) if truth.camera_known.sum() > 1 else None
        self._score_fidelity(score, measured)
        score.values |= {
            added.name: measured.get(part_of(added), added.worst) for added in plugins_of(Metric)
        }
        tracks = np.full_like(truth.tracks, np.nan) if tracks is None else tracks
        score.values["state_alignment"] = state_alignment(truth.tracks, tracks)
        self._score_camera(score, truth, still_poses(len(tracks)) if poses is None else poses)
        return score, tracks

    def _score_quality(self, score: ClipScore, measured: Measurements) -> None:
        score.values |= measured.get("motion", {})
        for metric, results in self._vbench.items():
            score.values[metric] = results.get(score.clip_id, 0.0)
            if score.clip_id not in results:
                score.problems.append(f"VBench has no {metric} for it")

    def _score_fidelity(self, score: ClipScore, measured: Measurements) -> None:
        parts = dict.fromkeys(PIXEL_METRICS, PIXELS_PART) | (
            {PERCEPTUAL: self._model.part} if self._model else {}
        )
        for metric, part in parts.items():
            curve = measured.get(part, {}).get(metric) or [_WORST[metric]] * len(CURVE_FRAMES[metric])
            score.curves[metric], score.values[metric] = curve, float(np.mean(curve))

    def _tracks_of(self, score: ClipScore, truth: Truth, measured: Measurements) -> Floats | None:
        if self._tracks is None:
            return tracks_in(measured["tracks"], truth)
        try:
            content = self._tracks.read(score.clip_id)
            tracks, score.tools["tracks"] = read_tracks(content, sampling_of(measured), truth)
        except UnusableFileError as error:
            score.problems.append(f"no tracks from {self._tracks.uri(score.clip_id)}: {error}")
            return None
        return tracks

    def _poses_of(self, score: ClipScore, measured: Measurements) -> Floats | None:
        if self._poses is None:
            if not isinstance(measured["poses"], str):
                return np.array(measured["poses"])
            score.problems.append(f"the pose estimate failed: {measured['poses']}")
            return None
        try:
            poses, score.tools["poses"] = read_poses(self._poses.read(score.clip_id), sampling_of(measured))
        except UnusableFileError as error:
            score.problems.append(f"no poses from {self._poses.uri(score.clip_id)}: {error}")
            return None
        return poses

    def _score_camera(self, score: ClipScore, truth: Truth, poses: Floats) -> None:
        known = truth.camera_known
        if known.sum() < 2:
            score.values |= dict.fromkeys(CAMERA_METRICS)
            return
        true, aligned = align(truth.camera_to_world[known], poses[known], self._alignment)
        score.values |= asdict(trajectory_errors(true, aligned))
        score.paths = {
            name: path[:, [0, 2], 3].round(4).tolist()
            for name, path in {"true": true, "estimated": aligned}.items()
        }


@dataclass(frozen=True)
class ScoringRequest:
    entries: Mapping[str, Entry]
    alignment: Alignment = "first_frame"
    verdicts_file: str | None = None


@dataclass
class _Row:
    scorer: Scorer
    videos: list[Video] = field(default_factory=list)
    scores: list[ClipScore] = field(default_factory=list)
    unjudged_because: str | None = _NO_JUDGE


@dataclass(frozen=True)
class ScoringPlan:
    """A request whose settings and files have been checked."""

    rows: dict[str, _Row]
    judge: ModelSettings | None
    people: dict[SegmentKey, list[int]] | None
    model: ImageModel | None = None
    no_model_because: str = ""


def plan_scoring(
    request: ScoringRequest, clips: list[Json], find_leak: FindLeak, others: Collection[str] = ()
) -> ScoringPlan:
    """Raises UsageError before any work is done. The verdicts may also be on the rows named in `others`."""
    clip_ids, judge, people = {clip["clip_id"] for clip in clips}, model_settings("JUDGE"), None
    for name, entry in request.entries.items():
        if entry.videos and (leak := find_leak(entry.videos, sorted(clip_ids))):
            raise UsageError(f"{name} cannot be scored: {leak}")
    if file := request.verdicts_file:
        if judge is None:
            raise UsageError(f"there are no verdicts to compare with {file}: {_NO_JUDGE}.")
        segment_ids = [(clip["clip_id"], index) for clip in clips for index in range(len(clip["segments"]))]
        segments = {(name, *index) for name in (*request.entries, *others) for index in segment_ids}
        people = read_verdicts(read_file(file), file, segments)
    if taken := [added for added in plugins_of(Metric) if added.name in METRICS]:
        raise UsageError(f"{taken[0]} in {taken[0].file} has a name of ours. Rename it.")
    try:
        model, no_model_because = image_model(), ""
    except NoImageModelError as error:
        model, no_model_because = None, str(error)
    rows = {
        name: _Row(Scorer(entry, clip_ids, request.alignment, model))
        for name, entry in request.entries.items()
    }
    return ScoringPlan(rows, judge, people, model, no_model_because)


def _score_control(score: ClipScore, swapped: Video, measured: Measurements) -> None:
    """How much PSNR the clip's own conditions give over another's. A failure of either video gives nothing."""
    if problem := measured.get("problem"):
        score.problems.append(f"with another clip's conditions, {problem}")
    score.swapped_measurements = swapped.cache_key if swapped.content else None
    score.values[CONTROL] = (
        float(np.mean(np.subtract(score.curves["psnr"], measured[PSNR_PART]["psnr"])))
        if score.has_video and not problem
        else 0.0
    )


def _score_videos(project: Project, clips: ClipSet, request: ScoringRequest, plan: ScoringPlan) -> int:
    """Gives the number of videos that had to be measured."""
    rows = plan.rows

    def score(task: tuple[str, Json]) -> tuple[Video, ClipScore]:
        name, clip = task
        video, truth = Video.of(name, request.entries[name], clips, clip), clips.truth(clip)
        scorer, true_video = rows[name].scorer, Video(clips.store, clips.key(clip, VIDEO))
        measured = measurer.measure(video, clip, truth, scorer.parts, true_video)
        if name == TRUE_VIDEO and "problem" in measured:
            raise StorageError(
                f"{clips.store.uri(video.key)} is damaged. Restore it, or write the inputs anew."
            )
        clip_score, tracks = scorer.score(clip["clip_id"], truth, measured)
        clip_score.measurements = video.cache_key if video.content else None
        clip_score.true_clip = measurer.true_clip_key(clip)
        if scorer.has_swapped:
            swapped = Video(video.store, f"{SWAPPED}/{video.key}")
            _score_control(
                clip_score, swapped, measurer.measure(swapped, clip, truth, {PSNR_PART}, true_video)
            )
        if clip_score.has_video:
            clip_score.preview = measurer.preview(video, truth, tracks)
        return video, clip_score

    tasks = [(name, clip) for name in rows for clip in clips.clips]
    project.observer.frames_expected("bench_scores", len(tasks) * CLIP_FRAMES)
    with open_workers(project.jobs) as compute:
        measurer = Measurer(project.out, compute, plan.model)
        for (video, clip_score), (name, _) in zip(in_threads(score, tasks, project.jobs), tasks, strict=True):
            rows[name].videos.append(video)
            rows[name].scores.append(clip_score)
            project.observer.frames_done("bench_scores", CLIP_FRAMES)
    return len(measurer.computed)


def _questions(
    clips: ClipSet, rows: dict[str, _Row], judge: ModelSettings
) -> Iterator[tuple[str, int, Question]]:
    """With each, its row and its clip's index. Clip by clip, so that only one clip's pictures are held."""
    for index, clip in enumerate(clips.clips):
        pictures = {name: cache(partial(row.videos[index].jpegs, clips.size)) for name, row in rows.items()}
        for name, row in rows.items():
            ask = partial(segment_question, videos_key=row.videos[index].content, max_frames=judge.max_frames)
            for segment in clip["segments"] if row.scores[index].has_video else ():
                yield name, index, ask(segment, pictures[TRUE_VIDEO], pictures[name])


def _with_progress(project: Project, questions: Iterator[tuple[str, int, Question]]) -> Iterator[Question]:
    clips_done = 0
    for _, index, question in questions:
        project.observer.frames_done(_JUDGING, (index - clips_done) * CLIP_FRAMES)
        clips_done = index
        yield question


def _judge(project: Project, clips: ClipSet, rows: dict[str, _Row], judge: ModelSettings) -> str | None:
    """Sets the verdicts. If the server did not serve, says so: that is no failure of a model's."""
    client = project.command.clients.get(judge)
    project.observer.frames_expected(_JUDGING, len(clips.clips) * CLIP_FRAMES)
    with open_cache(project.out.store, _JUDGE_SCOPE) as replies:
        questions = _with_progress(project, _questions(clips, rows, judge))
        answers = answer_all(questions, client, replies, parse=read_verdict, stop=project.stop).by_key
    for row in rows.values():
        row.unjudged_because = None
        for clip, score in zip(clips.clips, row.scores, strict=True):
            score.verdicts = [] if score.has_video else [None] * len(clip["segments"])
    asked = [(name, index, answers[question.key]) for name, index, question in _questions(clips, rows, judge)]
    judged = {name for name, _, answer in asked if isinstance(answer, Answer)}
    outage = None
    for name, index, answer in asked:
        if isinstance(answer, Unanswered) and (client.outage or not answer.lasting or name not in judged):
            outage = rows[name].unjudged_because = client.outage or answer.reason
        else:
            _record_verdict(rows[name].scores[index], answer)
    return outage


def _record_verdict(score: ClipScore, answer: Answer[int] | Unanswered) -> None:
    earlier = score.verdicts or []
    score.verdicts = [*earlier, answer.value if isinstance(answer, Answer) else None]
    if isinstance(answer, Unanswered):
        score.judge_failures += 1
        score.problems.append(f"segment {len(earlier)} has no verdict: {answer.reason}")


def _features(row: _Row, model: ImageModel) -> list[Any]:
    return [(video.measured or {}).get(model.part, {}).get(FRECHET) for video in row.videos]


def _row_document(row: _Row, plan: ScoringPlan) -> Json:
    backends, model = row.scorer.backends(row.scores), plan.model
    unavailable = (
        _NEEDS_VBENCH | {CONTROL: _NO_SWAPPED} | dict.fromkeys(FEATURE_METRICS, plan.no_model_because)
    )
    if plan.judge and not row.unjudged_because:
        backends["action_following"] = plan.judge.model
    else:
        unavailable["action_following"] = row.unjudged_because or _NO_JUDGE
        for score in row.scores:
            score.verdicts = None
    return {
        "backends": backends,
        "unavailable": {metric: why for metric, why in unavailable.items() if metric not in backends},
        "clips": list(map(asdict, row.scores)),
        "tracker": TRACKER_VERSION,
        FRECHET: model and row_distance(_features(plan.rows[TRUE_VIDEO], model), _features(row, model)),
    }


def _judges_verdicts(rows: dict[str, Json]) -> dict[SegmentKey, int | None]:
    return {
        (name, score["clip_id"], index): verdict
        for name, row in rows.items()
        for score in row["clips"]
        for index, verdict in enumerate(score["verdicts"] or ())
    }


def update_scores(
    project: Project, clips: ClipSet, request: ScoringRequest, find_leak: FindLeak
) -> tuple[Json, int]:
    """Gives `scores.json`, with the remembered models too, and the number of videos that were not in the cache."""
    others = remembered(project.out, clips, request.alignment, set(request.entries), find_leak)
    request = replace(request, entries=others.again | dict(request.entries))
    plan = plan_scoring(request, clips.clips, find_leak, others.rows)
    measured = _score_videos(project, clips, request, plan)
    outage = _judge(project, clips, plan.rows, plan.judge) if plan.judge else None
    rows = others.rows | {
        name: _row_document(row, plan) | {"entry": request.entries[name].model_dump()}
        for name, row in plan.rows.items()
    }
    scores = {
        "manifest": described(clips),
        "alignment": request.alignment,
        "judge_outage": outage,
        "agreement": agreement(plan.people, _judges_verdicts(rows)) if plan.people and not outage else None,
        "clips": [{key: clip[key] for key in ("clip_id", "half", "segments")} for clip in clips.clips],
        "rows": with_todays_frechet(project.out, rows),
        "added_metrics": {m.name: {"lower_is_better": m.lower_is_better} for m in plugins_of(Metric)},
        "set_aside": others.set_aside,
    }
    store_scores(project.out, scores)
    return scores, measured


def refresh_scores(project: Project, find_leak: FindLeak) -> tuple[Json | None, int]:
    """The latest scores, if any, with their manifest and alignment. It measures only for a model that needs it."""
    if (latest := project.out.read_document(SCORES_KEY)) is None:
        return None, 0
    clips, alignment = open_clips(project.out, latest["manifest"]["name"]), latest["alignment"]
    models = remembered(project.out, clips, alignment, set(), find_leak)
    is_current = are_on(latest, clips, alignment) and not latest["judge_outage"]
    if models.again or (models.rows and not is_current):
        return update_scores(project, clips, ScoringRequest(parse_entries([]), alignment), find_leak)
    rows = models.rows | {name: latest["rows"][name] for name in REFERENCES}
    scores = latest | {"rows": with_todays_frechet(project.out, rows), "set_aside": models.set_aside}
    store_scores(project.out, scores)
    return scores, 0
