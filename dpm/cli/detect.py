"""find objects in a file, a folder or a glob of images.

dpm detect source=photos classes=[person,car] out=found
"""

from dataclasses import dataclass
from pathlib import Path

from dpm.cli.models import ModelOptions
from dpm.cli.terminal import Terminal
from dpm.viz.folder import detect_folder


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions):
    source: str = ""
    """An image, a folder (with its subfolders), or a quoted glob."""
    threshold: float | None = None
    """Report scores above this; by default each class's own threshold."""
    draw: bool = True
    """Write each image with its boxes drawn."""
    export: str | None = None
    """voc or yolo: also write label files, for correcting in a labelling tool."""
    out: str = "runs/detect"
    """Folder for detections.json and the drawn images."""


def run(options: Options, terminal: Terminal) -> None:
    summary = detect_folder(
        options.detector(),
        options.source,
        options.out,
        threshold=options.threshold,
        draw=options.draw,
        export=options.export,
        progress=terminal.progress,
    )
    terminal.say(
        f"Found {summary.objects} objects in {summary.images} images; wrote {Path(options.out) / 'detections.json'}"
    )
