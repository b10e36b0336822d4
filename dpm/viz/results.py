"""Writing evaluations and predictions, as data and as figures."""

from collections.abc import Mapping, Sequence
from typing import Any

from dpm.data.dataset import Dataset, Sample
from dpm.data.folders import find_images, relative_names
from dpm.data.formats import read_for
from dpm.errors import report_problems, require
from dpm.evaluation.accuracy import Accuracy, classify_all
from dpm.evaluation.boxes import Evaluation
from dpm.evaluation.poses import PoseEvaluation
from dpm.evaluation.saved import xywh
from dpm.files import StrPath, as_path, check_writable, claim_folder, file_name, write_json, write_text
from dpm.recognition.classifier import Classifier
from dpm.runtime import Progress, quietly
from dpm.settings import Reading
from dpm.viz.figures import new_figure, precision_figure, save_figure
from dpm.viz.recognition import confusion_figure

Table = Sequence[Sequence[object]]


def write_results(result: Evaluation | PoseEvaluation | Accuracy | Mapping[str, Accuracy], out: StrPath) -> Table:
    """Write what `evaluate`, `crossval` or `compare` gave as `metrics.json`, figures and a table, which is returned."""
    folder = as_path(out)
    claim_folder(folder)
    if isinstance(result, Mapping):
        figures = {f"confusion-{file_name(name)}": confusion_figure(own, name) for name, own in result.items()}
        metrics, table = _comparison(result)
    else:
        metrics, table = result.to_dict(), result.table()
        if isinstance(result, Accuracy):
            figures = {"confusion": confusion_figure(result)}
        elif isinstance(result, PoseEvaluation):
            figures = {"pcp-pck": _bars(table[1:])}
        else:
            curves = {f"{name} {100 * result.ap[name]:.1f}": curve for name, curve in result.curves.items()}
            subject = next(iter(result.ap)) if len(curves) == 1 else "mean"
            figures = {
                "precision-recall": precision_figure(curves, f"{result.title}: {subject} {100 * result.map:.1f}%")
            }
    for name, figure in figures.items():
        save_figure(figure, folder / f"{name}.png")
    cells = [list(map(str, row)) for row in table]
    first, *widths = (max(map(len, column)) for column in zip(*cells))
    lines = ("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells)
    write_text(folder / "table.txt", "".join(f"{line}\n" for line in lines))
    write_json(folder / "metrics.json", metrics)
    return table


def _comparison(results: Mapping[str, Accuracy]) -> tuple[dict[str, Any], Table]:
    """The headline figures are the best variant's."""
    every = list(results.values())
    wrong = set.intersection(*({(each["file"], each["label"]) for each in own.mistakes()} for own in every))
    best = max(results, key=lambda name: results[name].accuracy)
    metrics = {
        "best": best, "accuracy": results[best].accuracy, "mean_class_accuracy": results[best].mean_class_accuracy,
        "always_wrong": sorted({file for file, _ in wrong}),
        "variants": {name: own.to_dict() for name, own in results.items()},
    }  # fmt: skip
    rows = [(*same[0][:2], *(row[2] for row in same)) for same in zip(*(own.table()[1:] for own in every))]
    regions = [own.notes.get("regions_an_image", "") for own in every]
    return metrics, [("accuracy, %", "examples", *results), *rows, *[("regions an image", "", *regions)] * any(regions)]


def _bars(rows: Table) -> Any:
    figure = new_figure(7, 1 + 0.2 * min(len(rows), 200))
    axes = figure.subplots()
    axes.barh(
        range(len(rows)), [float(str(row[2])) for row in rows], color=[f"C{int(row[1] == 'PCK')}" for row in rows]
    )
    axes.set_yticks(range(len(rows)), [f"{item}  {measure}" for item, measure, _ in rows], fontsize=8, parse_math=False)
    axes.set(xlim=(0, 100), ylim=(len(rows), -1), xlabel="right, %")
    return figure


def classify_folder(
    classifier: Classifier,
    source: StrPath | None,
    out: StrPath,
    *,
    regions: StrPath | Dataset | None = None,
    progress: Progress = quietly,
    **reading: Any,
) -> list[dict[str, Any]]:
    """Write `predictions.json` for a file, folder or glob, and return its entries.

    With `regions`, a data set of masks or boxes, each of those has an entry: in `source`, or in all its images.
    """
    require(source or regions, "classifying needs source=, regions= or both")
    paths = find_images(source) if source else []
    if regions is None:
        samples = [Sample(path, [[0, 0, 1e9, 1e9]], [""]) for path in paths]  # type: ignore[arg-type]
    else:
        dataset, wanted = read_for(regions, Reading(**reading), (), "regions"), {path.resolve() for path in paths}
        report_problems(dataset.problems, dataset.notices)
        samples = [each for each in dataset.samples if each.labels and (not paths or each.path.resolve() in wanted)]
        require(samples, f"none of the images{f' in {source}' * bool(source)} has a region")
    check_writable(as_path(out))
    names = {path: name for name, path in relative_names(paths or [each.path for each in samples], source).items()}
    names |= {path.resolve(): name for path, name in names.items()} if regions is not None else {}
    seen, scores = classify_all(classifier, samples, progress)
    entries: list[dict[str, Any]] = [
        {"file_name": names.get(each.path) or names[each.path.resolve()]}
        | ({} if regions is None else {"region": label, "bbox": xywh(box)})
        for each in seen
        for label, box in zip(each.labels, each.boxes.tolist())
    ]
    for entry, best, row in zip(entries, scores.argmax(1).tolist(), scores.double().round(decimals=4).tolist()):
        entry |= {"label": classifier.classes[best], "score": row[best], "scores": dict(zip(classifier.classes, row))}
    write_json(as_path(out) / "predictions.json", entries)
    return entries
