"""Labelled images, whatever format they came from."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Mask = Callable[[], Flags]
"""Gives a region's (height, width) pixels in the upright image, so that a data set need not hold them all."""


class Skeleton(NamedTuple):
    joints: Sequence[str]
    edges: Sequence[tuple[int, int]] = ()
    """Pairs of indices into `joints`."""


@dataclass(frozen=True, eq=False)
class Sample:
    """One image and its objects."""

    path: Path
    boxes: Floats = field(default_factory=lambda: np.zeros((0, 4)))
    """(N, 4) x1, y1, x2, y2: 0-based, half-open pixels of the upright image."""
    labels: Sequence[str] = ()
    difficult: Flags = field(default_factory=lambda: np.zeros(0, bool))
    """Objects that are neither learned from nor missed. Empty means none."""
    crowd: Flags = field(default_factory=lambda: np.zeros(0, bool))
    """Regions of many objects, in which any detection is ignored. Empty means none."""
    as_stated: Floats | None = None
    """(N, 5) a COCO file's unclipped boxes and their areas, which its own metric goes by."""
    masks: Sequence[Mask | None] = ()
    """Each object's region, where that is not its whole box. Empty means none."""
    keypoints: Sequence[Floats | None] = ()
    """Each object's (joints, 3) x, y and COCO's flag: 0 unlabelled, 1 occluded, 2 visible. Empty means none."""

    def __post_init__(self) -> None:
        count = len(self.labels)
        object.__setattr__(self, "path", Path(self.path))
        object.__setattr__(self, "boxes", np.asarray(self.boxes, np.float64).reshape(count, 4))
        for name in ("difficult", "crowd"):
            flags = np.asarray(getattr(self, name), bool)
            object.__setattr__(self, name, flags.reshape(count) if len(flags) else np.zeros(count, bool))
        for name in ("masks", "keypoints"):
            object.__setattr__(self, name, list(getattr(self, name)) or [None] * count)

    @property
    def ignored(self) -> Flags:
        return self.difficult | self.crowd

    def subset(self, objects: Flags) -> "Sample":
        own: dict[str, Any] = {name: getattr(self, name) for name in ("boxes", "difficult", "crowd", "as_stated")}
        own = {name: column if column is None else column[objects] for name, column in own.items()}
        own |= {name: list(compress(getattr(self, name), objects)) for name in ("labels", "masks", "keypoints")}
        return Sample(self.path, **own)


@dataclass(frozen=True, eq=False)
class Dataset:
    samples: Sequence[Sample]
    classes: Sequence[str] = ()
    """By default the labels of the samples, sorted."""
    split: str | None = None
    format: str = "Python"
    problems: Sequence[str] = ()
    """Each file or box that was left out, with the cause."""
    notices: Sequence[str] = ()
    """What was read, but had to be adjusted."""
    skeletons: Mapping[str, Skeleton] = field(default_factory=dict)
    """For each class that has keypoints."""

    def __post_init__(self) -> None:
        if not self.classes:
            object.__setattr__(self, "classes", sorted({label for each in self.samples for label in each.labels}))

    def __len__(self) -> int:
        return len(self.samples)

    def counts(self) -> Counter[str]:
        """The boxes of each class that are not ignored."""
        return Counter(label for each in self.samples for label, skip in zip(each.labels, each.ignored) if not skip)
