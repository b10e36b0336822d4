"""fit context rescoring to a model of several classes.

dpm context weights=vehicles/model.safetensors data=VOC2007 out=vehicles-context
"""

from dataclasses import dataclass
from pathlib import Path

from dpm.cli.models import ModelOptions
from dpm.cli.options import subset
from dpm.cli.terminal import Terminal
from dpm.data.formats import Reading
from dpm.detection.store import model_files
from dpm.errors import require
from dpm.files import as_path, check_writable
from dpm.training.context import fit_context
from dpm.training.run import HELD_OUT_FILE, MODEL_FILE


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions, Reading):
    data: str = ""
    """A data set's folder or annotation file."""
    detections: list[str] | None = None
    """Saved detections to fit to; by default, unless split= is given, the held-out.json beside each model."""
    out: str = "runs/context"
    """Folder for the new model file."""


def run(options: Options, terminal: Terminal) -> None:
    target = as_path(options.out) / MODEL_FILE
    require(not target.exists(), f"{target} exists; choose another out=")
    detector = options.detector()
    check_writable(target.parent)
    beside = [path.with_name(HELD_OUT_FILE) for path in model_files(options.weights or [])]
    held_out = beside if beside and all(map(Path.exists, beside)) and not options.split else None
    saved = options.detections or held_out
    fit_context(detector, options.data, saved, progress=terminal.progress, **subset(options, Reading)).save(target)
    terminal.say(f"Wrote {target}; use it with context=true")
