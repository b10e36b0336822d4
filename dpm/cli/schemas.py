"""Each command's options. A class's docstring and those of its fields are its help; nothing here imports torch."""

from dataclasses import dataclass, field
from typing import Any

from dpm.detection.options import DetectorOptions
from dpm.evaluation.settings import Scoring
from dpm.recognition.settings import CorrelatonSettings, PyramidMatchSettings
from dpm.runtime import Runtime
from dpm.settings import Reading
from dpm.training.settings import TrainSettings, TreeSettings


@dataclass(frozen=True, kw_only=True)
class ModelOptions(DetectorOptions):
    weights: list[str] | None = None
    """A bundled name (by default voc2007), a model file, a voc-release5 .mat, or a folder or [list] of them."""
    classes: list[str] | None = None
    """Only these classes, as [a,b]."""


@dataclass(frozen=True, kw_only=True)
class _Data:
    data: str = ""
    """A data set's folder or annotation file."""


@dataclass(frozen=True, kw_only=True)
class Detect(ModelOptions):
    """find objects, or their poses, in a file, a folder or a glob of images.

    dpm detect source=photos classes=[person,car] out=found
    """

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


@dataclass(frozen=True, kw_only=True)
class _Train(_Data):
    out: str = "runs/train"
    """Folder for the model, its report, the log and the checkpoints."""


@dataclass(frozen=True, kw_only=True)
class Train(_Train, TrainSettings):
    """learn a detector from labelled boxes.

    dpm train data=VOC2007 classes=[bicycle,car] out=vehicles

    With model=tree, model=correlatons or model=pyramid_match, --help lists that model's options.
    """


@dataclass(frozen=True, kw_only=True)
class TrainTree(_Train, TreeSettings):
    """learn a tree of parts from COCO keypoints.

    dpm train model=tree data=poses out=my-poses
    """


@dataclass(frozen=True, kw_only=True)
class TrainCorrelatons(_Train, CorrelatonSettings):
    """learn to classify regions by their textons and correlatons.

    dpm train model=correlatons data=MSRC out=regions
    """


@dataclass(frozen=True, kw_only=True)
class TrainPyramidMatch(_Train, PyramidMatchSettings):
    """learn to classify images by the pyramid match of their SIFT descriptors.

    dpm train model=pyramid_match data=flowers out=my-flowers
    """


@dataclass(frozen=True, kw_only=True)
class Evaluate(_Data, ModelOptions, Reading, Scoring):
    """score a detector, a tree, a classifier, or saved detections.

    dpm evaluate data=VOC2007 split=test weights=vehicles/model.safetensors
    """

    detections: str | None = None
    """In place of weights: a detections.json, or a folder of the VOC devkit's result files."""
    out: str = "runs/evaluate"
    """Folder for metrics.json, the table, the figures and the result files."""


@dataclass(frozen=True, kw_only=True)
class Classify(Runtime, Reading):
    """label images, or given regions of them.

    dpm classify source=photos weights=my-flowers/model.safetensors
    """

    weights: str = ""
    """A classifier's model file."""
    source: str | None = None
    """An image, a folder (with its subfolders), or a quoted glob."""
    regions: str | None = None
    """A data set of masks or boxes. Each is classified: in source, or without that in all its images."""
    out: str = "runs/classify"
    """Folder for predictions.json."""


@dataclass(frozen=True, kw_only=True)
class _Crossval(_Data):
    folds: str = "5"
    """How many, or loo to leave out each image in turn."""
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Named changes of these options, to compare. experiment=sampling sets those of the study of samplers."""
    out: str = "runs/crossval"
    """Folder for metrics.json, the table and the confusion matrix."""


@dataclass(frozen=True, kw_only=True)
class Crossval(_Crossval, PyramidMatchSettings):
    """cross-validate the pyramid match, or with model=correlatons that classifier.

    dpm crossval data=flowers model=pyramid_match folds=loo
    """


@dataclass(frozen=True, kw_only=True)
class CrossvalCorrelatons(_Crossval, CorrelatonSettings):
    """cross-validate a classifier of textons and correlatons.

    dpm crossval data=MSRC model=correlatons folds=10
    """


@dataclass(frozen=True, kw_only=True)
class Show(ModelOptions):
    """draw what a model has learned, and how it sees an image.

    dpm show weights=vehicles/model.safetensors source=street.jpg
    """

    source: str | None = None
    """An image to explain."""
    out: str = "runs/show"
    """Folder for the pictures."""


@dataclass(frozen=True, kw_only=True)
class Context(_Data, ModelOptions, Reading):
    """fit context rescoring to a model of several classes.

    dpm context weights=vehicles/model.safetensors data=VOC2007 out=vehicles-context
    """

    detections: list[str] | None = None
    """Saved detections to fit to; by default, unless split= is given, the held-out.json beside each model."""
    out: str = "runs/context"
    """Folder for the new model file."""


@dataclass(frozen=True, kw_only=True)
class Inspect(_Data, Reading):
    """check a data set, and draw some of its labels. All splits are read, unless one is named.

    dpm inspect data=my-photos
    """

    task: str = "boxes"
    """What to read: boxes, keypoints for a tree, or regions for a classifier."""
    out: str = "runs/inspect"
    """Folder for summary.json and samples.jpg."""


SCHEMAS: dict[str, type] = {
    "detect": Detect,
    "train": Train,
    "evaluate": Evaluate,
    "classify": Classify,
    "crossval": Crossval,
    "show": Show,
    "context": Context,
    "inspect": Inspect,
}
BY_MODEL: dict[str, dict[str, type]] = {
    "train": {
        "dpm": Train,
        "rigid": Train,
        "tree": TrainTree,
        "correlatons": TrainCorrelatons,
        "pyramid_match": TrainPyramidMatch,
    },
    "crossval": {"pyramid_match": Crossval, "correlatons": CrossvalCorrelatons},
}
"""`model=` chooses between these."""
CONFIGS: dict[type, str] = {Train: "train", Crossval: "crossval", CrossvalCorrelatons: "crossval"}
"""The schemas that have Hydra groups, and their primary configs."""
