"""Pictures of what a detector has learned, and of how it sees an image."""

from pathlib import Path

from dpm.data.images import ImageLike
from dpm.detection.detector import Detector
from dpm.errors import require
from dpm.files import StrPath, claim_folder, file_name
from dpm.viz.explanation import explanation_figure
from dpm.viz.figures import model_figure, save_figure


def show(detector: Detector, out: StrPath, source: ImageLike | None = None) -> list[Path]:
    """Write a picture of each class, and one that explains the best detection in `source`. Returns their paths."""
    folder, written = Path(out), []
    claim_folder(folder)
    explained = folder / "explanation.png"
    require(not (isinstance(source, Path) and source.resolve() == explained.resolve()), f"{explained} is the input")
    if source is not None:
        written.append(explained)
        save_figure(explanation_figure(detector, source), written[-1])
    for mixture in detector.mixtures:
        written.append(folder / f"model-{file_name(mixture.name)}.png")
        save_figure(model_figure(mixture), written[-1])
    return written
