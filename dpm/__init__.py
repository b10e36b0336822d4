"""Deformable part models in PyTorch: train a detector, run it, and score it.

Names are imported on first use, so that `import dpm` and `dpm --help` do not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpm.data.dataset import Dataset, Sample
    from dpm.data.formats import read_dataset
    from dpm.detection.detections import Detections
    from dpm.detection.detector import Detector, load
    from dpm.errors import InputError
    from dpm.evaluation.detectors import Evaluation, evaluate
    from dpm.training.context import fit_context
    from dpm.training.run import train
    from dpm.training.settings import Mining, Model, Recipe, Solver, Stage, TrainSettings
    from dpm.viz.drawing import draw
    from dpm.viz.folder import detect_folder
    from dpm.viz.inspection import inspect
    from dpm.viz.show import show

_HOMES = {
    "data.dataset": ("Dataset", "Sample"),
    "data.formats": ("read_dataset",),
    "detection.detections": ("Detections",),
    "detection.detector": ("Detector", "load"),
    "errors": ("InputError",),
    "evaluation.detectors": ("Evaluation", "evaluate"),
    "training.context": ("fit_context",),
    "training.run": ("train",),
    "training.settings": ("Mining", "Model", "Recipe", "Solver", "Stage", "TrainSettings"),
    "viz.drawing": ("draw",),
    "viz.folder": ("detect_folder",),
    "viz.inspection": ("inspect",),
    "viz.show": ("show",),
}

__all__ = [
    "Dataset",
    "Detections",
    "Detector",
    "Evaluation",
    "InputError",
    "Mining",
    "Model",
    "Recipe",
    "Sample",
    "Solver",
    "Stage",
    "TrainSettings",
    "detect_folder",
    "draw",
    "evaluate",
    "fit_context",
    "inspect",
    "load",
    "read_dataset",
    "show",
    "train",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"dpm.{module}"), name)
    raise AttributeError(f"module 'dpm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
