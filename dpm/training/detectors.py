"""Training a detector from start to finish: plan, learn each group of classes, and calibrate."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dpm import team
from dpm.data.dataset import Dataset
from dpm.data.formats import CROPS, FOR_TRAINING, read_for
from dpm.errors import log, report_problems, require
from dpm.files import StrPath, check_writable
from dpm.models.detector import Detector
from dpm.runtime import GB, Progress, Runtime
from dpm.settings import subset
from dpm.training.assessment import assess, calibrated, name_unreached, write_held_out
from dpm.training.course import Course
from dpm.training.plan import make_plan
from dpm.training.schedule import Phase, phases
from dpm.training.settings import DetectorSettings, TreeSettings
from dpm.training.trainer import Trainer
from dpm.viz.report import write_report


def _read(data: StrPath | Dataset, settings: DetectorSettings) -> Dataset:
    if isinstance(settings, TreeSettings):
        return read_for(data, settings, FOR_TRAINING, "keypoints")
    margin = settings.margin or ([0, 0] if settings.model.parts == 0 else None)
    dataset = read_for(data, settings, FOR_TRAINING, margin=margin)
    if dataset.format == CROPS and settings.classes and len(settings.classes) == 1:  # names the crops' class
        renamed = [replace(crop, labels=settings.classes * len(crop.labels)) for crop in dataset.samples]
        return replace(dataset, samples=renamed, classes=settings.classes)
    return dataset


class DetectorRun:
    def __init__(
        self, data: StrPath | Dataset, settings: DetectorSettings, out: Path | None, progress: Progress
    ) -> None:
        require(out or team.size() == 1, "several workers need out=, a folder that they all see")
        dataset = _read(data, settings)
        if out:
            check_writable(out)
        report_problems(dataset.problems, dataset.notices)
        self.settings, self.out, self.progress = settings, out, progress
        self.plan = make_plan(dataset, settings, progress)
        report_problems(self.plan.images.problems)
        self.phases = phases(settings, self.plan.crops)
        own = team.share(sorted(self.plan.courses, key=lambda course: -len(course.boxes)))
        self.groups = list(self.plan.groups([course for course in self.plan.courses if course in own]))
        self.work = np.array([[self._work(phase, group) for phase in self.phases] for group in self.groups])

    def learn(self) -> Detector:
        plan, images = self.plan, self.plan.images
        caches = [sum(course.cache_bytes for course in group) for group in self.groups]
        log.info(
            "Training %d classes in %d groups on %d images (%s, %s); %.1f GB at most, of which %.1f GB are examples",
            sum(map(len, self.groups)), len(self.groups), len(images), images.ops.device, images.ops.backend,
            plan.budget / GB, max(caches, default=0) / GB,
        )  # fmt: skip
        ours = {self._checkpoint(course, done) for course in plan.courses for done in (False, True)}
        if self.out and set(self.out.glob("checkpoint-*.safetensors")) - ours:
            log.info("Ignoring checkpoints of other data, settings or classes")
        with images.ops.sharing_cores():
            for index, (group, cache) in enumerate(zip(self.groups, caches)):
                images.batch_bytes = min((plan.budget - cache) // 4, images.ops.best_batch_bytes)
                images.cache_bytes = plan.budget - cache - 3 * images.batch_bytes
                self._learn_group(index, group)
                images.forget()
        team.wait()
        for course in (course for course in plan.courses if not course.result):
            require(self._resume(course) and course.result, f"not all workers see {self.out}, or the same data")
        team.wait()
        return Detector([course.result for course in plan.courses if course.result], **subset(self.settings, Runtime))

    def write_results(self, report: Path, held_out: Path) -> None:
        courses = self.plan.courses
        write_report(report, [course.result for course in courses if course.result], [each.report for each in courses])
        if assessed := [course for course in courses if course.holds_out]:
            write_held_out(held_out, assessed, self.plan.order.held_out, self.plan.images)

    def discard_checkpoints(self) -> None:
        for course in self.plan.courses:
            self._checkpoint(course, done=True).unlink()

    def _learn_group(self, index: int, group: list[Course[Any]]) -> None:
        def tick(phase: Phase, share: float, news: str) -> None:
            done = (
                self.work[:index].sum()
                + self.work[index, : phase.number].sum()
                + share * self.work[index, phase.number]
            )
            self.progress(f"{phase}; {news}", done, self.work.sum())

        for course in filter(self._resume, group):
            log.info("%s: resuming after %d rounds", course.name, len(course.report.rounds))
        plan, teacher, group = self.plan, self.plan.teacher, [course for course in group if not course.result]
        trainer = Trainer(group, teacher, plan.images, plan.order, self.settings, self._save, tick)
        teacher.restore({each: self.phases[each.position.phase].stage for course in group for each in course.learners})
        for phase in self.phases:
            unassessed = [course for course in group if course.holds_out and course.fitted is None]
            if phase.closing and unassessed:
                tick(phase, 0, "calibrating")
                models = [teacher.finished(each, trainer.boxes(each, each.learners[0], False)) for each in unassessed]
                assess(unassessed, teacher.detect(models, plan.order.held_out), plan.order.held_out, plan.images)
            trainer.run(phase)
        for course in group:
            course.result = calibrated(course, teacher.finished(course, course.learners[0].boxes))
            threshold, max_iou = course.result.threshold, course.result.max_iou
            log.info("%s: threshold %.2f; suppressing above IoU %g", course.name, threshold, max_iou)
            name_unreached(course, plan.images)
            course.learners = []
            self._save(course)
        tick(self.phases[-1], 1, "done")

    def _work(self, phase: Phase, group: Sequence[Course[Any]]) -> float:
        """Rough cost, in images mined for one root mixture, for the estimate of the time left."""
        order, total = self.plan.order, len(self.plan.images)
        mined = 4 * order.held_out_count if phase.closing else min(phase.stage.images or total, total)
        positives = (len(each.boxes) * each.positive_counts[0] for each in group if each.holds_out or not phase.closing)
        return (mined + sum(mined + count / 2 + 300 for count in positives)) * (
            4 if phase.stage.model == "parts" else 1
        )

    def _checkpoint(self, course: Course[Any], done: bool) -> Path:
        """A finished class no longer depends on the size of its cache."""
        key = hashlib.sha256(
            repr((self.plan.fingerprint, course.name, done or course.cache_bytes)).encode()
        ).hexdigest()
        return Path(self.out or "") / f"checkpoint-{key[:16]}.safetensors"

    def _resume(self, course: Course[Any]) -> bool:
        paths = (self._checkpoint(course, done) for done in (True, False))
        if path := self.out and next(filter(Path.exists, paths), None):
            course.load(path, self.plan.images, self.settings.mining)
        return bool(path)

    def _save(self, course: Course[Any]) -> None:
        if self.out:
            course.save(self._checkpoint(course, done=bool(course.result)))
            if course.result:
                self._checkpoint(course, done=False).unlink(missing_ok=True)
