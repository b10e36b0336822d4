"""Classical object recognition in PyTorch: part models, pictorial structures, correlatons and the pyramid match.

Names are imported on first use, so that `import dpm` and `dpm --help` do not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpm.data.dataset import Dataset, Sample, Skeleton
    from dpm.data.formats import read_dataset
    from dpm.detection.detections import Detections
    from dpm.errors import InputError
    from dpm.evaluation.accuracy import Accuracy
    from dpm.evaluation.boxes import Evaluation
    from dpm.evaluation.poses import PoseEvaluation
    from dpm.evaluation.run import evaluate
    from dpm.features.correlograms import box_histograms, correlogram, integral_histogram, ring_shares
    from dpm.features.sift import describe_regions, sample_regions, sift
    from dpm.models.detector import Detector
    from dpm.models.loading import load
    from dpm.pose.matching import distance_transform, match_tree
    from dpm.recognition.bins import UniformBins, VocabularyTree
    from dpm.recognition.classifier import Classifier
    from dpm.recognition.correlatons import Correlatons
    from dpm.recognition.gaussians import Merging
    from dpm.recognition.pyramids import pyramid_match
    from dpm.recognition.settings import CorrelatonSettings, PyramidMatchSettings
    from dpm.recognition.textons import Textons
    from dpm.team import distributed
    from dpm.training.classifiers import compare, crossval
    from dpm.training.context import fit_context
    from dpm.training.run import train
    from dpm.training.settings import Mining, Model, Recipe, Solver, Stage, TrainSettings, TreeSettings
    from dpm.viz.drawing import draw
    from dpm.viz.folder import detect_folder
    from dpm.viz.inspection import inspect
    from dpm.viz.results import classify_folder, write_results
    from dpm.viz.show import show

_HOMES = {
    "data.dataset": ("Dataset", "Sample", "Skeleton"),
    "data.formats": ("read_dataset",),
    "detection.detections": ("Detections",),
    "errors": ("InputError",),
    "evaluation.accuracy": ("Accuracy",),
    "evaluation.boxes": ("Evaluation",),
    "evaluation.poses": ("PoseEvaluation",),
    "evaluation.run": ("evaluate",),
    "features.correlograms": ("box_histograms", "correlogram", "integral_histogram", "ring_shares"),
    "features.sift": ("describe_regions", "sample_regions", "sift"),
    "models.detector": ("Detector",),
    "models.loading": ("load",),
    "pose.matching": ("distance_transform", "match_tree"),
    "recognition.bins": ("UniformBins", "VocabularyTree"),
    "recognition.classifier": ("Classifier",),
    "recognition.correlatons": ("Correlatons",),
    "recognition.gaussians": ("Merging",),
    "recognition.pyramids": ("pyramid_match",),
    "recognition.settings": ("CorrelatonSettings", "PyramidMatchSettings"),
    "recognition.textons": ("Textons",),
    "team": ("distributed",),
    "training.classifiers": ("compare", "crossval"),
    "training.context": ("fit_context",),
    "training.run": ("train",),
    "training.settings": ("Mining", "Model", "Recipe", "Solver", "Stage", "TrainSettings", "TreeSettings"),
    "viz.drawing": ("draw",),
    "viz.folder": ("detect_folder",),
    "viz.inspection": ("inspect",),
    "viz.results": ("classify_folder", "write_results"),
    "viz.show": ("show",),
}

__all__ = [
    "Accuracy",
    "Classifier",
    "CorrelatonSettings",
    "Correlatons",
    "Dataset",
    "Detections",
    "Detector",
    "Evaluation",
    "InputError",
    "Merging",
    "Mining",
    "Model",
    "PoseEvaluation",
    "PyramidMatchSettings",
    "Recipe",
    "Sample",
    "Skeleton",
    "Solver",
    "Stage",
    "Textons",
    "TrainSettings",
    "TreeSettings",
    "UniformBins",
    "VocabularyTree",
    "box_histograms",
    "classify_folder",
    "compare",
    "correlogram",
    "crossval",
    "describe_regions",
    "detect_folder",
    "distance_transform",
    "distributed",
    "draw",
    "evaluate",
    "fit_context",
    "inspect",
    "integral_histogram",
    "load",
    "match_tree",
    "pyramid_match",
    "read_dataset",
    "ring_shares",
    "sample_regions",
    "show",
    "sift",
    "train",
    "write_results",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"dpm.{module}"), name)
    raise AttributeError(f"module 'dpm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
