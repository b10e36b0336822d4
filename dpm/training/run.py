"""Training a model of any kind, and writing the results."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, overload

from dpm import team
from dpm.data.dataset import Dataset
from dpm.errors import log, require
from dpm.files import StrPath, as_path, check_writable, write_text
from dpm.models.detector import Detector
from dpm.recognition.classifier import Classifier
from dpm.recognition.settings import ClassifierSettings
from dpm.runtime import Progress, quietly
from dpm.settings import Training
from dpm.training.classifiers import Described, read_regions
from dpm.training.detectors import DetectorRun
from dpm.training.settings import DetectorSettings, TrainSettings
from dpm.viz.report import write_classifier_report

MODEL_FILE, REPORT_FILE, HELD_OUT_FILE = "model.safetensors", "report.html", "held-out.json"
_CONFIG_HEADING = "# The settings that torchdpm trained this model with.\n"


@overload
def train(data: StrPath | Dataset, settings: DetectorSettings | None = None, **changes: Any) -> Detector: ...
@overload
def train(data: StrPath | Dataset, settings: ClassifierSettings, **changes: Any) -> Classifier: ...


def train(
    data: StrPath | Dataset,
    settings: DetectorSettings | ClassifierSettings | None = None,
    *,
    progress: Progress = quietly,
    **changes: Any,
) -> Detector | Classifier:
    """Learn a `Detector` or a `Classifier`, as the type of `settings` says. Keywords change its fields.

    With `out`, the model, its settings and a report are written there, and the same call resumes a stopped detector.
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
    team.wait()
    if isinstance(settings, ClassifierSettings):
        return _train_classifier(data, settings, out, progress)
    run = DetectorRun(data, settings, out, progress)
    detector = run.learn()
    if out and team.leads():
        _write_config(out, settings)
        run.write_results(out / REPORT_FILE, out / HELD_OUT_FILE)
        detector.save(out / MODEL_FILE)
        run.discard_checkpoints()
    return detector


def _train_classifier(
    data: StrPath | Dataset, settings: ClassifierSettings, out: Path | None, progress: Progress
) -> Classifier:
    dataset = read_regions(data, settings)
    if out:
        check_writable(out)
    described = Described(dataset, settings, progress)
    classifier = described.classifier()
    if out and team.leads():
        held_out = described.accuracy(described.folds(5)[:1]) if len(described.samples) > 1 else None
        if held_out:
            log.info("Accuracy %.3f on %d held-out examples", held_out.accuracy, len(held_out.truth))
        _write_config(out, settings)
        write_classifier_report(out / REPORT_FILE, classifier, held_out)
        classifier.save(out / MODEL_FILE)
    return classifier


def _write_config(out: Path, settings: Training) -> None:
    import yaml

    (out / HELD_OUT_FILE).unlink(missing_ok=True)  # it would belong to the model that is being replaced
    write_text(
        out / "config.yaml", _CONFIG_HEADING + yaml.safe_dump(asdict(settings), sort_keys=False, allow_unicode=True)
    )
