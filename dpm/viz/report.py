"""The training report: one HTML page that needs no other file."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import ImageDraw

from dpm.data.images import read_image
from dpm.errors import InputError, log
from dpm.evaluation.accuracy import Accuracy
from dpm.files import write_text
from dpm.models.files import ClassModel
from dpm.pose.model import Tree
from dpm.recognition.classifier import Classifier
from dpm.viz.drawing import to_pil
from dpm.viz.figures import mixture_figure, precision_figure, training_figure
from dpm.viz.recognition import confusion_figure, vocabulary_figure
from dpm.viz.trees import tree_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_THUMBNAIL, _MISTAKES_SHOWN = 200, 24
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1320px; margin: 2em auto; padding: 0 1em; color: #222 }
h2 { border-top: 1px solid #ccc; padding-top: 1em } img { max-width: 100% }
td, th { padding: .2em 1.5em .2em 0; text-align: left; vertical-align: top }
.row { display: flex; flex-wrap: wrap; gap: 1em; align-items: start } figure { margin: 0; width: min-content }
figure img { max-width: none; height: 150px } figcaption { font-size: 12px; overflow-wrap: anywhere }
"""


@dataclass
class ClassReport:
    """How one class's training went, as plain data."""

    name: str
    design: str
    boxes: int
    notes: list[str] = field(default_factory=list)
    rounds: list[dict[str, Any]] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)
    ap: float | None = None
    recall: list[float] = field(default_factory=list)
    precision: list[float] = field(default_factory=list)
    detections: list[list[float]] = field(default_factory=list)
    """On the held-out images, as rows of image, score, x1, y1, x2, y2."""
    misses: list[dict[str, Any]] = field(default_factory=list)
    false_alarms: list[dict[str, Any]] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            log.info("%s: %s", self.name, text)


def _write_page(path: Path, body: Iterable[str]) -> None:
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Training report</title><style>{_STYLE}</style>'
    write_text(path, "\n".join([head, "<h1>Training report</h1>", *body]))


def write_classifier_report(path: Path, classifier: Classifier, held_out: Accuracy | None) -> None:
    page = [_figure(vocabulary_figure(classifier), "The vocabulary")]
    if held_out:
        rows = ("<tr>" + "".join(f"<td>{escape(str(cell))}" for cell in row) for row in held_out.table())
        shown = held_out.mistakes()[:_MISTAKES_SHOWN]
        wrong = (_thumbnail(each["file"], f"{each['label']}, taken for {each['predicted']}") for each in shown)
        page += [
            "<h2>A fifth of the images, held out</h2><p>The saved model has learned from these too.</p>",
            f'<div class="row"><table>{"".join(rows)}</table>{_figure(confusion_figure(held_out), "Confusion")}</div>',
            f'<h3>Mistakes</h3><div class="row">{"".join(wrong)}</div>' * bool(shown),
        ]
    _write_page(path, page)


def write_report(path: Path, mixtures: Sequence[ClassModel], reports: Sequence[ClassReport]) -> None:
    page = ["<table><tr><th>Class<th>Boxes<th>Held-out AP (area)<th>Default threshold<th>Model"]
    for index, (mixture, report) in enumerate(zip(mixtures, reports)):
        ap = "none held out" if report.ap is None else f"{report.ap:.3f}"
        cells = [
            f'<a href="#class{index}">{escape(report.name)}</a>',
            report.boxes,
            ap,
            f"{mixture.threshold:.2f}",
            report.design,
        ]
        page.append("<tr>" + "".join(f"<td>{cell}" for cell in cells))
    page.append("</table>")
    for index, (mixture, report) in enumerate(zip(mixtures, reports)):
        page += [f'<h2 id="class{index}">{escape(report.name)}</h2>', *_section(mixture, report)]
    _write_page(path, page)


def _section(mixture: ClassModel, report: ClassReport) -> Iterator[str]:
    yield from (f"<p>{escape(note)}</p>" for note in report.notes)
    if report.unreached:
        names = "<br>".join(map(escape, report.unreached))
        yield f"<details><summary>Boxes that no template fits</summary>{names}</details>"
    yield _figure(tree_figure(mixture) if isinstance(mixture, Tree) else mixture_figure(mixture), "Learned filters")
    yield f'<div class="row">{_figure(training_figure(report.rounds), "Training curves")}'
    if report.ap is not None:
        figure = precision_figure(
            {"": (report.recall, report.precision)}, f"Held-out images: AP (area) {report.ap:.3f}"
        )
        yield _figure(figure, "Precision against recall")
    yield "</div>"
    for title, mistakes in (
        ("Largest held-out misses", report.misses),
        ("Highest-scoring held-out false positives", report.false_alarms),
    ):
        if mistakes:
            yield f'<h3>{title}</h3><div class="row">{"".join(_mistake(**mistake) for mistake in mistakes)}</div>'


def _figure(figure: "Figure", description: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return _embedded(buffer, "png", description)


def _mistake(path: str, box: list[float], score: float | None) -> str:
    return _thumbnail(path, "", box, "#00c853") if score is None else _thumbnail(path, f"score {score:.2f}", box)


def _thumbnail(path: str, remark: str, box: list[float] | None = None, colour: str = "#ff1744") -> str:
    try:
        image = to_pil(read_image(path))
    except InputError:
        return ""  # an image that has gone since is no reason to lose the model
    x1, y1, x2, y2 = box or (0, 0, *image.size)
    around = 0.3 * max(x2 - x1, y2 - y1)
    left, top, right, bottom = (
        max(x1 - around, 0),
        max(y1 - around, 0),
        min(x2 + around, image.width),
        min(y2 + around, image.height),
    )
    scale = _THUMBNAIL / max(right - left, bottom - top)
    image = image.resize(
        (int((right - left) * scale) + 1, int((bottom - top) * scale) + 1), box=(left, top, right, bottom)
    )
    corners = [(x1 - left) * scale, (y1 - top) * scale, (x2 - left) * scale, (y2 - top) * scale]
    ImageDraw.Draw(image).rectangle(corners, outline=colour, width=2 if box else 0)
    buffer = io.BytesIO()
    image.save(buffer, "jpeg", quality=85)
    caption = Path(path).name + f", {remark}" * bool(remark)
    return f"<figure>{_embedded(buffer, 'jpeg', caption)}<figcaption>{escape(caption)}</figcaption></figure>"


def _embedded(buffer: io.BytesIO, kind: str, description: str) -> str:
    content = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{content}">'
