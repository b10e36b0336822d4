"""The shape of a class's model, chosen from its boxes."""

from dataclasses import dataclass

import numpy as np

from dpm.data.dataset import Floats
from dpm.errors import require
from dpm.training.settings import TrainSettings
from dpm_kernels import BLOCK
from dpm_kernels.tables import Ints

_ROOT_CELLS = (3000 / 64, 5000 / 64)  # voc-release5's range of areas
_SMALLEST_ROOT_CELLS = 16
_LONGEST_SIDE = 64
_MOST_PARTS = 8


@dataclass(frozen=True)
class Design:
    sizes: tuple[tuple[int, int], ...]
    """Rows and columns of each root, with its context."""
    context: int
    cell_size: int
    extra_octave: bool
    parts: int
    part_size: int
    mirror: bool
    C: float
    max_overlap: float | None = None
    """As `Mining.max_overlap`."""

    @property
    def finest_cell(self) -> int:
        return self.cell_size >> self.extra_octave

    def smallest_area(self) -> float:
        """Boxes under a quarter of the smallest window are not even warped."""
        return float((np.min(self.sizes, 0) - 2 * self.context).prod() * self.finest_cell**2 / 4)

    def __str__(self) -> str:
        roots = ", ".join(f"{columns}x{rows}" for rows, columns in self.sizes)
        cells = f"{self.cell_size}-pixel cells" + (" and an extra octave" if self.extra_octave else "")
        parts = f"{self.parts} parts of {self.part_size}x{self.part_size}" if self.parts else "no parts"
        context = f" ({self.context} of context)" if self.context else ""
        mined = "; mining only images without it" if self.max_overlap is None else ""
        return f"roots of {roots}{context} with {cells}, {parts}, C = {self.C:.2g}{mined}"


def aspect_groups(boxes: Floats, count: int) -> list[Ints]:
    """Equal shares of the boxes, from widest to tallest."""
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    return np.array_split(np.argsort(height / width, kind="stable"), min(count, len(boxes)))


def choose_design(boxes: Floats, settings: TrainSettings, crops: bool) -> Design:
    model, adapt, count = settings.model, settings.recipe.adapt, len(boxes)
    sides = (boxes[:, 2:] - boxes[:, :2])[:, ::-1]
    cell_size, extra_octave = (
        _choose_cells(sides, settings) if adapt else (model.cell_size or 8, bool(model.extra_octave))
    )
    finest = cell_size >> extra_octave
    components = model.components or int(1 + np.searchsorted([40, 120, 1000], count, "right"))
    least = _SMALLEST_ROOT_CELLS if adapt and finest < 8 else _ROOT_CELLS[0]
    sizes = [
        (model.template[1], model.template[0]) if model.template else _root_size(sides[group] / finest, least)
        for group in aspect_groups(boxes, components)
    ]
    context = model.context or 0
    if crops and model.context is None:  # as much as the crops show, beside the ring that HOG drops
        context = int(np.clip(min(settings.margin or [0]) / np.median(sides[:, 0]) * sizes[0][0] - 1, 0, 2))
    sizes = [(rows + 2 * context, columns + 2 * context) for rows, columns in sizes]

    area, narrowest = int(np.prod(sizes, 1).min()), int(np.min(sizes))
    part_size = model.part_size or min(BLOCK if area >= 30 else 4, 2 * narrowest)
    require(part_size <= BLOCK, f"part_size must be {BLOCK} at most")
    require(part_size <= 2 * narrowest, f"parts of size {part_size} do not fit a root that is {narrowest} cells across")
    parts = min(_MOST_PARTS, round(8 * area / part_size**2)) if finest >= 4 else 0
    strength = settings.recipe.C or float(np.clip(0.002 * (200 / count) ** 0.5, 0.001, 0.01))
    return Design(
        tuple(sizes), context, cell_size, extra_octave, parts if model.parts is None else model.parts,
        part_size, settings.mirror, strength, settings.mining.max_overlap,
    )  # fmt: skip


def _choose_cells(sides: Floats, settings: TrainSettings) -> tuple[int, bool]:
    """The coarsest cells with which a root can match three boxes in five. Each halving costs four times the work."""
    model = settings.model
    area, narrow = np.percentile(sides.prod(1), 40), np.percentile(sides.min(1), 40)

    def suits(cell: int) -> bool:
        cells = np.prod(model.template) if model.template else _ROOT_CELLS[0] if cell >= 8 else _SMALLEST_ROOT_CELLS
        return bool(area >= 0.7 * cells * cell**2 and narrow >= 1.5 * cell)

    cell_size = model.cell_size or (8 if suits(4) or (model.parts and model.extra_octave is not False) else 4)
    if model.extra_octave is None:
        return cell_size, not suits(cell_size) and cell_size % 4 == 0
    return cell_size, model.extra_octave


def _root_size(sides: Floats, least: float) -> tuple[int, int]:
    """The commonest aspect ratio, at the 20th percentile of area. `sides` are heights and widths in cells."""
    candidates = np.arange(-200, 201) * 0.02
    distance = (candidates[:, None] - np.log(sides[:, 0] / sides[:, 1]).clip(-4, 4)) / 0.02
    aspect = np.exp(candidates[np.exp(-(distance**2) / 400).sum(1).argmax()])
    area = np.clip(np.percentile(sides.prod(1), 20), least, _ROOT_CELLS[1])
    rows, columns = np.clip(np.floor(np.sqrt([area * aspect, area / aspect]) + 0.5), 1, _LONGEST_SIDE)
    return int(rows), int(columns)
