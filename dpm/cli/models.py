"""The options of every command that opens a model."""

from dataclasses import dataclass, fields

from dpm.detection.detector import LEVELS_PER_OCTAVE, Detector
from dpm.runtime import Runtime

DEFAULT_WEIGHTS = "voc2007"


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Runtime):
    weights: list[str] | None = None
    """A bundled name (by default voc2007), a model file, a voc-release5 .mat, or a folder or [list] of them."""
    classes: list[str] | None = None
    """Only these classes, as [a,b]."""
    levels_per_octave: int = LEVELS_PER_OCTAVE
    """Scales searched for each doubling of size; fewer is faster and less accurate."""

    def detector(self) -> Detector:
        options = {field.name: getattr(self, field.name) for field in fields(ModelOptions)}
        return Detector.load(options.pop("weights") or DEFAULT_WEIGHTS, **options)
