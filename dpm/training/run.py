"""Training from start to finish: plan, learn each group of classes, calibrate, and write the results."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from dpm.data.dataset import Dataset
from dpm.data.formats import CROPS, FOR_TRAINING, read_for
from dpm.detection.detector import Detector
from dpm.detection.model import Mixture
from dpm.errors import log, report_problems, require
from dpm.files import StrPath, as_path, check_writable, write_text
from dpm.runtime import GB, Progress, Runtime, quietly
from dpm.training.assessment import assess, calibrated, name_unreached, write_held_out
from dpm.training.course import Course
from dpm.training.finishing import choose_max_iou, fit_box_predictor
from dpm.training.plan import Plan, make_plan
from dpm.training.schedule import Phase, phases
from dpm.training.settings import TrainSettings
from dpm.training.trainer import Trainer
from dpm.viz.report import write_report

MODEL_FILE, HELD_OUT_FILE = "model.safetensors", "held-out.json"
_CONFIG_HEADING = "# The settings that torchdpm trained this model with.\n"


def train(
    data: StrPath | Dataset, settings: TrainSettings | None = None, *, progress: Progress = quietly, **changes: Any
) -> Detector:
    """Learn a detector from labelled images. Keywords change fields of `settings`.

    With `out`, the model, its settings and a report are written there, and the same call resumes a stopped run.
    """
    settings = replace(settings or TrainSettings(), **changes)
    out = None if settings.out is None else as_path(settings.out)
    if out:
        require(
            settings.overwrite or not (out / MODEL_FILE).exists(),
            f"{out / MODEL_FILE} exists; choose another out= or pass overwrite=true",
        )
        config = out / "config.yaml"
        ours = not config.exists() or config.read_bytes().startswith(_CONFIG_HEADING.encode())
        require(ours, f"{config} was not written by dpm; choose another out=")
    margin = settings.margin or ([0, 0] if settings.model.parts == 0 else None)
    dataset = data if isinstance(data, Dataset) else read_for(data, settings, FOR_TRAINING, margin)
    if dataset.format == CROPS and settings.classes and len(settings.classes) == 1:  # names the crops' class
        renamed = [replace(crop, labels=settings.classes * len(crop.labels)) for crop in dataset.samples]
        dataset = replace(dataset, samples=renamed, classes=settings.classes)
    if out:
        check_writable(out)
    plan = make_plan(dataset, settings, progress)
    report_problems([*dataset.problems, *plan.images.problems], dataset.notices)
    run = _Run(plan, settings, out, progress)
    with plan.images.ops.sharing_cores():
        run.learn()

    runtime = {name: getattr(settings, name) for name in vars(Runtime())}
    detector = Detector([course.result for course in plan.courses if course.result], **runtime)
    if out:
        import yaml

        write_text(
            out / "config.yaml", _CONFIG_HEADING + yaml.safe_dump(asdict(settings), sort_keys=False, allow_unicode=True)
        )
        write_report(out / "report.html", detector.mixtures, [course.report for course in plan.courses])
        (out / HELD_OUT_FILE).unlink(missing_ok=True)
        if assessed := [course for course in plan.courses if course.holds_out]:
            write_held_out(out / HELD_OUT_FILE, assessed, plan.order.held_out, plan.images)
        detector.save(out / MODEL_FILE)
        for course in plan.courses:
            run.checkpoint(course).unlink()
    return detector


class _Run:
    def __init__(self, plan: Plan, settings: TrainSettings, out: Path | None, progress: Progress) -> None:
        self.plan, self.settings, self.out, self.progress = plan, settings, out, progress
        self.phases = phases(settings, plan.crops)
        self.groups = list(plan.groups(plan.courses))
        self.work = np.array([[self._work(phase, group) for phase in self.phases] for group in self.groups])

    def learn(self) -> None:
        plan, images = self.plan, self.plan.images
        caches = [sum(course.cache_bytes for course in group) for group in self.groups]
        log.info(
            "Training %d classes in %d groups on %d images (%s, %s); %.1f GB at most, of which %.1f GB are examples",
            len(plan.courses), len(self.groups), len(images), images.ops.device, images.ops.backend,
            plan.budget / GB, max(caches) / GB,
        )  # fmt: skip
        if self.out and set(self.out.glob("checkpoint-*.safetensors")) - set(map(self.checkpoint, plan.courses)):
            log.info("Ignoring checkpoints of other data, settings or classes")
        for index, (group, cache) in enumerate(zip(self.groups, caches)):
            images.batch_bytes = min((plan.budget - cache) // 4, images.ops.best_batch_bytes)
            images.cache_bytes = plan.budget - cache - 3 * images.batch_bytes
            self._learn_group(index, group)
            images.forget()

    def _learn_group(self, index: int, group: list[Course]) -> None:
        def tick(phase: Phase, share: float, news: str) -> None:
            done = (
                self.work[:index].sum()
                + self.work[index, : phase.number].sum()
                + share * self.work[index, phase.number]
            )
            self.progress(f"{phase}; {news}", done, self.work.sum())

        for course in group:
            if self.out and self.checkpoint(course).exists():
                course.load(self.checkpoint(course), self.plan.images, self.settings.mining)
                log.info("%s: resuming after %d rounds", course.name, len(course.report.rounds))
        group = [course for course in group if not course.result]
        trainer = Trainer(group, self.plan.images, self.plan.order, self.settings, self._save, tick)
        trainer.restore_vectors(self.phases)
        for phase, before in zip(self.phases, [self.phases[0], *self.phases]):
            if phase.stage.model == "parts" != before.stage.model and any(course.design.parts for course in group):
                self.plan.images.forget()  # pyramids without the parts' octave
            unassessed = [course for course in group if course.holds_out and course.fitted is None]
            if phase.closing and unassessed:
                tick(phase, 0, "calibrating")
                mixtures = [self._mixture(trainer, course, with_held_out=False) for course in unassessed]
                assess(unassessed, mixtures, self.plan.order.held_out, self.plan.images)
            trainer.run(phase)
        for course in group:
            course.result = calibrated(course, self._mixture(trainer, course, with_held_out=True))
            if self.settings.recipe.adapt and not self.plan.crops:
                log.info("%s: suppressing above IoU %g", course.name, course.result.max_iou)
            name_unreached(course, self.plan.images)
            course.learners = []
            self._save(course)
        tick(self.phases[-1], 1, "done")

    def _mixture(self, trainer: Trainer, course: Course, with_held_out: bool) -> Mixture:
        [learner] = course.learners
        mixture, scores = replace(learner.mixture(), voting=self.settings.recipe.voting), learner.positive_scores()
        if len(scores):
            mixture = replace(mixture, floor=min(float(scores.quantile(0.05)), mixture.floor))
        if self.plan.crops:  # no piece of an object was ever a negative, so boxes inside better ones must go
            return mixture
        if self.settings.recipe.adapt:
            mixture = replace(mixture, max_covered=1.0, max_iou=choose_max_iou(course.truth, course.boxes))
        boxes = trainer.boxes(course, learner, with_held_out)
        return replace(mixture, box_predictor=fit_box_predictor(learner, boxes, self.plan.images, self.settings))

    def _work(self, phase: Phase, group: Sequence[Course]) -> float:
        """Rough cost, in images mined for one root mixture, for the estimate of the time left."""
        order, total = self.plan.order, len(self.plan.images)
        mined = 4 * order.held_out_count if phase.closing else min(phase.stage.images or total, total)
        own = sum(mined + len(course.boxes) / 2 + 300 for course in group if course.holds_out or not phase.closing)
        return (own + mined) * (4 if phase.stage.model == "parts" and group[0].design.parts else 1)

    def checkpoint(self, course: Course) -> Path:
        key = hashlib.sha256(repr((self.plan.fingerprint, course.name, course.cache_bytes)).encode()).hexdigest()
        return Path(self.out or "") / f"checkpoint-{key[:16]}.safetensors"

    def _save(self, course: Course) -> None:
        if self.out:
            course.save(self.checkpoint(course))
