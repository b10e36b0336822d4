"""Pictures of what a model has learned, and of how it sees an image."""

from pathlib import Path

from dpm.data.images import ImageLike, to_pixels
from dpm.errors import require
from dpm.files import StrPath, claim_folder, file_name, replacing
from dpm.models.detector import Detector
from dpm.pose.model import Tree
from dpm.recognition.classifier import Classifier
from dpm.viz.drawing import draw
from dpm.viz.explanation import explanation_figure
from dpm.viz.figures import mixture_figure, save_figure
from dpm.viz.recognition import image_figure, vocabulary_figure
from dpm.viz.trees import tree_figure


def show(detector: Detector | Classifier, out: StrPath, source: ImageLike | None = None) -> list[Path]:
    """Write pictures of a detector or a classifier, and one of how it sees `source`. Returns their paths."""
    folder, model = Path(out), detector
    claim_folder(folder)
    explained = folder / "explanation.png"
    require(not (isinstance(source, Path) and source.resolve() == explained.resolve()), f"{explained} is the input")
    if source is not None:
        _explain(model, source, explained)
    written = [explained] * (source is not None)
    if isinstance(model, Classifier):
        save_figure(vocabulary_figure(model), folder / "vocabulary.png")
        return [*written, folder / "vocabulary.png"]
    for own in model.mixtures:
        written.append(folder / f"model-{file_name(own.name)}.png")
        save_figure(tree_figure(own) if isinstance(own, Tree) else mixture_figure(own), written[-1])
    return written


def _explain(model: Detector | Classifier, source: ImageLike, path: Path) -> None:
    if isinstance(model, Classifier):
        save_figure(image_figure(model, to_pixels(source)), path)
    elif model.skeletons:
        with replacing(path) as temporary:
            draw(source, model(source, -1e9)[:1], model.classes, skeletons=model.skeletons).save(temporary)
    else:
        save_figure(explanation_figure(model, source), path)
