"""score a detector, or saved detections, by average precision.

dpm evaluate data=VOC2007 split=test weights=vehicles/model.safetensors
"""

from dataclasses import dataclass
from pathlib import Path

from dpm.cli.models import ModelOptions
from dpm.cli.options import subset
from dpm.cli.terminal import Terminal
from dpm.data.formats import Reading
from dpm.errors import require
from dpm.evaluation.detectors import Evaluation, evaluate
from dpm.evaluation.saved import write_devkit
from dpm.files import as_path, claim_folder, write_json, write_text
from dpm.viz.figures import precision_figure, save_figure


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions, Reading):
    data: str = ""
    """A data set's folder or annotation file."""
    detections: str | None = None
    """In place of weights: a detections.json, or a folder of the VOC devkit's result files."""
    metric: str = "voc07"
    """voc07 (11-point), voc12 (area) or coco."""
    out: str = "runs/evaluate"
    """Folder for metrics.json, the table, the curves and the result files."""


def run(options: Options, terminal: Terminal) -> None:
    require(not (options.weights and options.detections), "give weights= or detections=, not both")
    model, out = options.detections or options.detector(), as_path(options.out)
    claim_folder(out)
    result = evaluate(
        model,
        options.data,
        classes=options.classes,
        metric=options.metric,
        progress=terminal.progress,
        **subset(options, Reading),
    )
    rows = [(name, result.objects[name], f"{100 * ap:.1f}") for name, ap in result.ap.items()]
    rows.append(("mean", sum(result.objects.values()), f"{100 * result.map:.1f}"))
    headings = ("class", "objects", f"{result.title}, %")
    terminal.table(headings, rows)

    results, source = (
        (out / f"results-{result.metric}").resolve(),
        as_path(options.detections or "").resolve(),
    )
    if not (
        options.detections and (results.is_relative_to(source) or source.parent == results)
    ):  # never over the input
        _write_results(results, result)
    width = max(len(name) for name, _, _ in rows) + 2
    write_text(
        out / "table.txt", "".join(f"{name:{width}}{objects:>8}  {ap:>5}\n" for name, objects, ap in [headings, *rows])
    )
    curves = {f"{name} {100 * result.ap[name]:.1f}": curve for name, curve in result.curves.items()}
    subject = next(iter(result.ap)) if len(curves) == 1 else "mean"
    save_figure(
        precision_figure(curves, f"{result.title}: {subject} {100 * result.map:.1f}%"), out / "precision-recall.png"
    )
    write_json(out / "metrics.json", result.to_dict())
    terminal.say(f"Scored {len(result.dataset)} images of split {result.dataset.split or 'all'}; wrote {out}")


def _write_results(folder: Path, result: Evaluation) -> None:
    for stale in folder.glob("comp3_det_*.txt"):
        stale.unlink()
    write_devkit(folder, result.detections, result.dataset.samples, result.dataset.split or "all")
