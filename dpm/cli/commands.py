"""What each command does with its options. Each is a short call into the library, imported only when it runs."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import dpm
from dpm import team
from dpm.cli import schemas
from dpm.cli.terminal import Terminal
from dpm.errors import listing, require
from dpm.evaluation.settings import Scoring
from dpm.files import as_path, check_writable, claim_folder
from dpm.runtime import Runtime
from dpm.settings import Reading, subset

DEFAULT_WEIGHTS = "voc2007"


def _model(options: schemas.ModelOptions, *ignored: str) -> Any:
    """Options at their defaults are left out, because a classifier lacks most of them."""
    given = {
        each.name: getattr(options, each.name) for each in fields(schemas.ModelOptions) if each.name not in ignored
    }
    changed = {name: value for name, value in given.items() if value != getattr(schemas.ModelOptions, name)}
    return dpm.load(changed.pop("weights", None) or DEFAULT_WEIGHTS, **changed)


def _detector(options: schemas.ModelOptions) -> Any:
    model = _model(options)
    require(isinstance(model, dpm.Detector), "this model is a classifier; use dpm classify")
    return model


def _settings(options: Any) -> Any:
    """The library's own settings, which are a schema's last base."""
    kind = type(options).__bases__[-1]
    return kind(**subset(options, kind))


def detect(options: schemas.Detect, terminal: Terminal) -> None:
    images, objects = dpm.detect_folder(
        _detector(options),
        options.source,
        options.out,
        threshold=options.threshold,
        draw=options.draw,
        export=options.export,
        progress=terminal.progress,
    )
    terminal.say(f"Found {objects} objects in {images} images; wrote {Path(options.out) / 'detections.json'}")


def train(options: Any, terminal: Terminal) -> None:
    from dpm.training.run import MODEL_FILE, REPORT_FILE

    out = as_path(options.out)
    terminal.log_to(out / "train.log")
    dpm.train(options.data, _settings(options), progress=terminal.progress)
    terminal.say(f"Wrote {out / MODEL_FILE} and {out / REPORT_FILE}")


def evaluate(options: schemas.Evaluate, terminal: Terminal) -> None:
    from dpm.evaluation.saved import write_devkit

    require(not (options.weights and options.detections), "give weights= or detections=, not both")
    model, out = options.detections or _model(options, "classes"), as_path(options.out)
    claim_folder(out)
    settings = subset(options, Reading) | subset(options, Scoring)
    result = dpm.evaluate(model, options.data, classes=options.classes, out=out, progress=terminal.progress, **settings)
    if not team.leads():
        return
    if isinstance(result, dpm.Evaluation):
        lists, source = (out / f"results-{result.metric}").resolve(), as_path(options.detections or "").resolve()
        over_input = options.detections and (lists.is_relative_to(source) or source.parent == lists)
        if not over_input:
            for stale in lists.glob("comp3_det_*.txt"):
                stale.unlink()
            write_devkit(lists, result.detections, result.dataset.samples, result.dataset.split or "all")
    terminal.table(dpm.write_results(result, out))
    summary = result.to_dict()
    terminal.say(f"Scored {summary['images']} images of split {summary['split'] or 'all'}; wrote {out}")


def classify(options: schemas.Classify, terminal: Terminal) -> None:
    model = dpm.load(options.weights, **subset(options, Runtime))
    require(isinstance(model, dpm.Classifier), "this model is a detector; use dpm detect")
    entries = dpm.classify_folder(
        model,
        options.source,
        options.out,
        regions=options.regions,
        progress=terminal.progress,
        **subset(options, Reading),
    )
    for entry in entries if len(entries) <= 20 else ():
        terminal.say(f"{entry['file_name']}: {entry['label']} ({entry['score']:+.2f})")
    terminal.say(f"Made {len(entries)} predictions; wrote {Path(options.out) / 'predictions.json'}")


def crossval(options: Any, terminal: Terminal) -> None:
    settings, out = _settings(options), as_path(options.out)
    unknown = [name for changes in options.variants.values() for name in changes if not hasattr(settings, name)]
    require(not unknown, f"a variant sets {listing(unknown)}, which this model does not have")
    variants = {name: replace(settings, **changes) for name, changes in options.variants.items()}
    check_writable(out)
    results = dpm.compare(options.data, variants or {"": settings}, options.folds, progress=terminal.progress)
    terminal.table(dpm.write_results(results if variants else results[""], out))
    terminal.say(f"Wrote {out}")


def show(options: schemas.Show, terminal: Terminal) -> None:
    source = as_path(options.source) if options.source else None
    terminal.say(f"Wrote {listing(dpm.show(_model(options), as_path(options.out), source), 3)}")


def context(options: schemas.Context, terminal: Terminal) -> None:
    from dpm.models.files import model_files
    from dpm.training.run import HELD_OUT_FILE, MODEL_FILE

    target = as_path(options.out) / MODEL_FILE
    require(not target.exists(), f"{target} exists; choose another out=")
    detector = _detector(options)
    check_writable(target.parent)
    beside = [path.with_name(HELD_OUT_FILE) for path in model_files(options.weights or [])]
    held_out = beside if beside and all(map(Path.exists, beside)) and not options.split else None
    saved = options.detections or held_out
    dpm.fit_context(detector, options.data, saved, progress=terminal.progress, **subset(options, Reading)).save(target)
    terminal.say(f"Wrote {target}; use it with context=true")


def inspect(options: schemas.Inspect, terminal: Terminal) -> None:
    out = as_path(options.out)
    summary = dpm.inspect(options.data, out, progress=terminal.progress, task=options.task, **subset(options, Reading))
    rows = [
        (name, own["images"], own["boxes"], own["ignored"], *(_spread(own[side]) for side in ("width", "height")))
        for name, own in summary["classes"].items()
    ]
    terminal.table([("class", "images", "boxes", "ignored", "width: least / median / most", "height"), *rows])
    terminal.say(
        f"Read {summary['images']} images ({summary['images_without_objects']} without objects) "
        f"as {summary['format'].upper()}, with {len(summary['problems'])} problems; wrote {out / 'samples.jpg'}"
    )


def _spread(values: list[float]) -> str:
    return " / ".join(f"{value:.0f}" for value in values)
