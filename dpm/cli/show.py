"""draw each class's filters, and explain a detection.

dpm show weights=vehicles/model.safetensors source=street.jpg
"""

from dataclasses import dataclass

from dpm.cli.models import ModelOptions
from dpm.cli.terminal import Terminal
from dpm.errors import listing
from dpm.files import as_path
from dpm.viz.show import show


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions):
    source: str | None = None
    """An image whose best detection is explained."""
    out: str = "runs/show"
    """Folder for the pictures."""


def run(options: Options, terminal: Terminal) -> None:
    source = as_path(options.source) if options.source else None
    terminal.say(f"Wrote {listing(show(options.detector(), as_path(options.out), source), 3)}")
