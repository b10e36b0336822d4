"""What a detector found in one image."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Detections:
    """Equal-length tensors, best first, that are indexed and moved together: `found[found.labels == 3]`."""

    boxes: Tensor
    """(N, 4) x1, y1, x2, y2: 0-based, half-open pixels of the upright image."""
    scores: Tensor
    """(N,) margins, on the scale of `threshold`."""
    confidences: Tensor
    """(N,) from 0 to 1."""
    labels: Tensor
    """(N,) indices into the detector's `classes`."""
    components: Tensor
    """(N,) which of its class's components each one is."""
    parts: Tensor
    """(N, P, 4) unclipped boxes; NaN where a class has fewer parts."""
    keypoints: Tensor | None = None
    """(N, K, 2) x and y of a tree's joints; NaN where a class has fewer. Star models have none."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> "Detections":
        return self._map(lambda column: column[[rows] if isinstance(rows, int) else rows])

    def to(self, device: str | torch.device) -> "Detections":
        return self._map(lambda column: column.to(device))

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Detections":
        return Detections(**{name: function(column) for name, column in vars(self).items() if column is not None})
