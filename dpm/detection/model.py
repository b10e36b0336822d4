"""What a detector has learned about one class."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from dpm.errors import require
from dpm_kernels import BLOCK, CHANNELS, mirror

MAX_ROOT_SIDE = 128


@dataclass(frozen=True, eq=False)
class Template:
    """A root filter, and parts on springs at twice its resolution. Pairs are ordered (y, x)."""

    root: Tensor
    """(rows, columns, 32)"""
    parts: Tensor
    """(P, side, side, 32), with a side of 6 cells at most."""
    anchors: Tensor
    """(P, 2) where each part's corner rests, in half cells from the root's corner."""
    springs: Tensor
    """(P, 2, 2) for each axis (a, b): moving a part by d cells costs a d^2 + b d."""
    bias: Tensor
    """(2,) added on the finest octave of roots, and on the others."""

    def __post_init__(self) -> None:
        count, side = self.parts.shape[:2]
        shapes = (self.root.shape[2:], self.parts.shape[2:], self.anchors.shape, self.springs.shape, self.bias.shape)
        require(
            shapes == ((CHANNELS,), (side, CHANNELS), (count, 2), (count, 2, 2), (2,)), "a template's shapes disagree"
        )
        require(
            min(self.size) > 0 and max(self.size) <= MAX_ROOT_SIDE, f"a root's sides must be 1 to {MAX_ROOT_SIDE} cells"
        )
        require(0 < side <= BLOCK, f"a part's side must be 1 to {BLOCK} cells")
        anchors = self.anchors.numpy()
        require(
            ((anchors >= 0) & (anchors + side <= [2 * n for n in self.size])).all(),
            "a part's anchor is outside its root",
        )

    @property
    def size(self) -> tuple[int, int]:
        return self.root.shape[0], self.root.shape[1]

    @property
    def part_size(self) -> int:
        return self.parts.shape[1]

    def mirrored(self) -> "Template":
        anchors, springs = self.anchors.clone(), self.springs.clone()
        anchors[:, 1] = 2 * self.size[1] - self.part_size - anchors[:, 1]
        springs[:, 1, 1] *= -1
        return replace(self, root=mirror(self.root), parts=mirror(self.parts), anchors=anchors, springs=springs)


@dataclass(frozen=True, eq=False)
class Mixture:
    """One class: a window scores the best of its components, which are the templates and their mirror images."""

    name: str
    templates: tuple[Template, ...]
    mirror: bool = True
    """If true, template k gives component 2k, and its mirror image component 2k + 1."""
    cell_size: int = 8
    extra_octave: bool = False
    """Whether roots are also tried with cells half as wide, to find objects half as large."""
    margin: tuple[float, float] = (0.0, 0.0)
    """Cells of context on each side of the object within a root, along y and x."""
    box_predictor: Tensor | None = None
    """(components, 2 P + 3, 4); see `boxes.predictor_inputs`."""
    max_covered: float = 0.5
    """A detection is dropped if a better one covers more than this share of it..."""
    max_iou: float = 1.0
    """...or overlaps it by more than this."""
    voting: float = 0.0
    """Suppressed windows pull a box towards them, with weights exp(difference in score / voting). 0 is off."""
    threshold: float = -0.3
    """The score above which detections are shown by default."""
    floor: float = -1.1
    """The score above which detections are evaluated, and windows vote."""
    calibration: tuple[float, float] = (3.0, 0.9)
    """The confidence is sigmoid(a score + b). Uncalibrated, it is one half at the default threshold."""

    def __post_init__(self) -> None:
        require(isinstance(self.name, str) and self.templates, "a class needs a name and a template")
        require(len({template.parts.shape for template in self.templates}) == 1, "templates differ in their parts")
        divisor = 2**self.finer_octaves
        whole = isinstance(self.cell_size, int) and self.cell_size % divisor == 0
        require(
            whole and 2 * divisor <= self.cell_size <= 64,
            f"cell_size must be a multiple of {divisor}, from {2 * divisor} to 64",
        )
        numbers = (
            *self.margin,
            self.max_covered,
            self.max_iou,
            self.voting,
            self.threshold,
            self.floor,
            *self.calibration,
        )
        require(len(numbers) == 9 and all(map(math.isfinite, numbers)), "a class's settings must be finite")
        if self.box_predictor is not None:
            shape = (len(self.templates) * (1 + self.mirror), 2 * self.part_count + 3, 4)
            require(self.box_predictor.shape == shape, "the box predictor has the wrong shape")

    @cached_property
    def components(self) -> tuple[Template, ...]:
        if not self.mirror:
            return self.templates
        return tuple(side for template in self.templates for side in (template, template.mirrored()))

    @property
    def part_count(self) -> int:
        return len(self.templates[0].parts)

    @property
    def finer_octaves(self) -> int:
        """Octaves that the pyramid needs beyond the image's own resolution."""
        return self.extra_octave + bool(self.part_count)


def rigid_template(root: Tensor, bias: Tensor) -> Template:
    """A template without parts."""
    parts = torch.zeros(0, BLOCK, BLOCK, CHANNELS)
    return Template(root, parts, torch.zeros(0, 2, dtype=torch.long), torch.zeros(0, 2, 2), bias)
