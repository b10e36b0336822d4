"""The options of every command that opens a model."""

from dataclasses import dataclass

from dpm.cli.options import subset
from dpm.detection.detector import Detector
from dpm.detection.options import DetectorOptions

DEFAULT_WEIGHTS = "voc2007"


@dataclass(frozen=True, kw_only=True)
class ModelOptions(DetectorOptions):
    weights: list[str] | None = None
    """A bundled name (by default voc2007), a model file, a voc-release5 .mat, or a folder or [list] of them."""
    classes: list[str] | None = None
    """Only these classes, as [a,b]."""

    def detector(self) -> Detector:
        options = subset(self, ModelOptions)
        return Detector.load(options.pop("weights") or DEFAULT_WEIGHTS, **options)
