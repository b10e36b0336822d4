"""How a detector searches."""

import math
from dataclasses import dataclass

from dpm.errors import require
from dpm.runtime import Runtime


@dataclass(frozen=True, kw_only=True)
class DetectorOptions(Runtime):
    context: bool = False
    """Rescore each detection by the rest of its image. Scores are then log-odds, and the default threshold is 0."""
    levels_per_octave: int = 10
    """Scales searched for each doubling of size; fewer is faster and less accurate."""
    min_size: float | None = None
    """Look only for objects whose longer side has this many pixels or more. Much faster on large photos."""
    max_size: float | None = None
    """Look only for objects whose longer side has this many pixels or fewer."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.levels_per_octave <= 64, "levels_per_octave must be 1 to 64")
        require(0 <= self.sizes[0] < self.sizes[1], "min_size must be 0 or more, and below max_size")

    @property
    def sizes(self) -> tuple[float, float]:
        return self.min_size or 0.0, math.inf if self.max_size is None else self.max_size
