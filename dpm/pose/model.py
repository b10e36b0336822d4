"""What a tree model has learned about one class, and how a file holds it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from dpm import storage
from dpm.data.dataset import Skeleton
from dpm.detection.model import Mixture
from dpm.errors import require
from dpm.pose.matching import Structure
from dpm_kernels import BLOCK, CHANNELS


@dataclass(frozen=True, eq=False)
class Tree:
    """Parts on one level of the pyramid. The first are the skeleton's joints; the rest lie along its longer edges."""

    name: str
    skeleton: Skeleton
    filters: Tensor
    """(P, T, side, side, 32)"""
    structure: Structure
    cell_size: int
    span: float
    """Cells along a typical object's longer side."""
    margin: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    """Cells from the joints' extent to the object's box, for x1, y1, x2 and y2."""
    max_iou: float = 0.3
    threshold: float = Mixture.threshold
    floor: float = -1.5
    calibration: tuple[float, float] = Mixture.calibration

    def __post_init__(self) -> None:
        side, joints = self.part_size, len(self.skeleton.joints)
        shaped = self.filters.shape == (*self.structure.bias.shape[:2], side, side, CHANNELS) and len(self.margin) == 4
        require(shaped and 0 < side <= BLOCK and 0 < joints <= len(self.filters), "a tree's shapes disagree")
        require(all(0 <= end < joints for edge in self.skeleton.edges for end in edge), "an edge names no joint")
        numbers = (*self.margin, self.max_iou, self.threshold, self.floor, *self.calibration)
        require(self.span > 0 and all(map(math.isfinite, numbers)), "a class's settings must be finite")

    @property
    def part_size(self) -> int:
        return self.filters.shape[2]


_SETTINGS = [field.name for field in fields(Tree) if field.name not in ("skeleton", "filters", "structure")]
_TENSORS = ("anchors", "springs", "bias")


def pack(trees: Sequence[Tree]) -> tuple[list[dict[str, Any]], dict[str, Tensor]]:
    classes, tensors = [], {}
    for label, tree in enumerate(trees):
        shape = tree.skeleton._asdict() | {"parents": list(tree.structure.parents)}
        classes.append({name: getattr(tree, name) for name in _SETTINGS} | shape)
        tensors[f"{label}.filters"] = tree.filters
        tensors |= {f"{label}.{name}": getattr(tree.structure, name) for name in _TENSORS}
    return classes, tensors


def unpack(classes: Sequence[Mapping[str, Any]], tensors: Mapping[str, Tensor]) -> list[Tree]:
    return [
        Tree(
            skeleton=Skeleton(tuple(stored["joints"]), tuple((int(one), int(other)) for one, other in stored["edges"])),
            filters=tensors[f"{label}.filters"].float(),
            structure=Structure(stored["parents"], *(tensors[f"{label}.{name}"].float() for name in _TENSORS)),
            **storage.with_tuples(stored, _SETTINGS),
        )
        for label, stored in enumerate(classes)
    ]
