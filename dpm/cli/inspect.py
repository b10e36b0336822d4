"""check a data set, and draw some of its labels.

dpm inspect data=my-photos
"""

from dataclasses import dataclass

from dpm.cli.options import subset
from dpm.cli.terminal import Terminal
from dpm.data.formats import Reading
from dpm.files import as_path
from dpm.viz.inspection import inspect


@dataclass(frozen=True, kw_only=True)
class Options(Reading):
    data: str = ""
    """A data set's folder or annotation file. All splits are read, unless one is named."""
    out: str = "runs/inspect"
    """Folder for summary.json and samples.jpg."""


def run(options: Options, terminal: Terminal) -> None:
    out = as_path(options.out)
    summary = inspect(options.data, out, progress=terminal.progress, **subset(options, Reading))
    rows = [
        (
            name,
            own["images"],
            own["boxes"],
            own["ignored"],
            *(" / ".join(f"{value:.0f}" for value in own[side]) for side in ("width", "height")),
        )
        for name, own in summary["classes"].items()
    ]
    terminal.table(("class", "images", "boxes", "ignored", "width: least / median / most", "height"), rows)
    terminal.say(
        f"Read {summary['images']} images ({summary['images_without_objects']} without objects) "
        f"as {summary['format'].upper()}, with {len(summary['problems'])} problems; wrote {out / 'samples.jpg'}"
    )
