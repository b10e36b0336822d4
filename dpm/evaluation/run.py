"""Scoring a model of any kind, or saved detections, on a data set."""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

from dpm.data.dataset import Dataset
from dpm.data.formats import read_for_scoring
from dpm.data.labels import class_key
from dpm.errors import choose, listing, log, require
from dpm.evaluation.accuracy import score_classifier
from dpm.evaluation.boxes import score_boxes
from dpm.evaluation.poses import check_scoring, score_poses
from dpm.evaluation.running import detect_all
from dpm.evaluation.saved import Saved
from dpm.evaluation.settings import Scoring
from dpm.files import StrPath, as_path, check_writable
from dpm.models.detector import Detector
from dpm.recognition.classifier import Classifier
from dpm.runtime import Progress, quietly
from dpm.settings import Reading


def evaluate(
    model: Detector | Classifier | StrPath,
    data: StrPath | Dataset,
    *,
    classes: Iterable[str] | None = None,
    out: StrPath | None = None,
    progress: Progress = quietly,
    **options: Any,
) -> Any:
    """An `Evaluation` of boxes, a `PoseEvaluation` of a tree, or a classifier's `Accuracy`; all in fractions.

    A path in place of the model means saved detections. With `out`, unfinished work is kept there, and resumes.
    `options` are `split`, `format` and `orientation`, as for `read_dataset`, and the fields of `Scoring`.
    """
    scoring = Scoring(**{field.name: options.pop(field.name) for field in fields(Scoring) if field.name in options})
    if isinstance(model, Classifier):
        _only(scoring, "a classifier")
        dataset = read_for_scoring(data, Reading(**options), "regions")
        return score_classifier(model, dataset, _scorable(model.classes, classes, dataset), progress)

    source = model if isinstance(model, Detector) else Saved.read(model)
    _only(
        scoring, *(("a tree", "limbs", "reference", "tolerance", "sigmas") if source.skeletons else ("boxes", "metric"))
    )
    dataset = read_for_scoring(data, Reading(**options), "keypoints" if source.skeletons else "boxes")
    names = _scorable(source.classes, classes, dataset)
    for own, theirs in names.items() if source.skeletons else ():
        skeleton, labelled = source.skeletons.get(own), dataset.skeletons.get(theirs)
        same = skeleton and labelled and list(skeleton.joints) == list(labelled.joints)
        require(same, f"the data set's keypoints of {theirs} are not the model's")
        dataset = replace(dataset, skeletons={**dataset.skeletons, theirs: labelled if labelled.edges else skeleton})  # type: ignore[union-attr,dict-item]
        check_scoring(scoring, dataset.skeletons[theirs])
    if isinstance(source, Saved):
        tables = source.tables(dataset.samples)
    else:
        if folder := None if out is None else as_path(out):
            check_writable(folder)
        dataset, tables = detect_all(source.select(names), dataset, progress, folder)
    counts = dataset.counts()
    tables = {theirs: tables[own] for own, theirs in names.items() if counts[theirs]}
    require(tables, "none of the images that show these classes could be read")
    return score_poses(tables, dataset, scoring) if source.skeletons else score_boxes(tables, dataset, scoring.metric)


def _only(scoring: Scoring, scored: str, *applying: str) -> None:
    others = [name for name, value in vars(scoring).items() if name not in applying and value != getattr(Scoring, name)]
    if others:
        log.info("Not used, because they do not apply to %s: %s", scored, listing(others))


def _scorable(known: Sequence[str], wanted: Iterable[str] | None, dataset: Dataset) -> dict[str, str]:
    """The data set's name for each of the wanted classes that it has boxes of."""
    counts, names = dataset.counts(), choose(wanted, known, "the model")
    spelled = {class_key(name): name for name in counts if name not in known}
    found = {name: name if name in counts else spelled.get(class_key(name)) for name in names}
    require(
        any(found.values()), f"the data set has no examples of {listing(names)}; it has {listing(sorted(counts), 30)}"
    )
    if absent := [name for name in names if not found[name]]:
        log.info("Left out, because the data set has no examples of them: %s", listing(absent, 30))
    if wanted is None and (unscored := sorted(set(counts) - set(found.values()))):
        log.info("Not scored, because the model lacks them: %s", listing(unscored, 30))
    return {own: theirs for own, theirs in found.items() if theirs}
