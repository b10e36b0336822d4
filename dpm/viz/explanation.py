"""How a model arrives at its best detection in an image, after figure 4 of Felzenszwalb et al. (PAMI 2010)."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpm.data.images import ImageLike, to_pixels
from dpm.detection.model import Mixture
from dpm.detection.scorer import Scorer
from dpm.errors import require
from dpm.features import pyramid
from dpm.models.detector import Detector
from dpm.viz import glyphs
from dpm.viz.drawing import draw
from dpm.viz.figures import LITERAL, new_figure
from dpm_kernels import Layer, Pyramid, select
from dpm_kernels.definitions.atlas import GUTTER, correlate
from dpm_kernels.definitions.scoring import distance_transform
from dpm_kernels.tables import take

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = 4


class Explanation(NamedTuple):
    """The maps of one component on one level. All but the features are indexed by a filter's top-left cell."""

    component: int
    cell: tuple[int, int]
    root_features: Tensor
    part_features: Tensor
    root: Tensor
    responses: Tensor
    """(P, rows, columns) on the parts' level."""
    transformed: Tensor
    """(P, rows, columns) what each part adds to the window at each root cell."""
    total: Tensor
    """The root's map includes the bias, so this is the sum of it and the transformed responses."""
    corner: tuple[int, int]
    """The root cell at which `root`, `transformed` and `total` start."""


def explain(mixture: Mixture, pixels: Tensor, levels_per_octave: int) -> Explanation:
    ops = select("cpu")
    scorer = Scorer([mixture], ops, levels_per_octave)
    pyramids = pyramid.build([pixels], scorer.scales, ops, torch.float32)
    search = scorer.everywhere(pyramids)
    every_score = scorer.scores(search)
    scores, components = every_score.max(0)
    index = scores.argmax()[None]
    best, row = search.windows(index, components[index], scores[index]), int(search.region(index))
    region, component, features = take(search.regions, row), int(best.component), pyramids.features
    start = int(search.regions.starts()[row])
    total = every_score[component, start : start + int(region.size.prod())].view(*region.size)

    responses = transformed = torch.zeros(0, *total.shape)
    if layer := scorer.bank.parts:
        own, every = layer.component == component, _responses(features, layer, int(region.part_level))
        moved = distance_transform(every, layer, region.corner, region.size + layer.reach).permute(2, 0, 1)[own]
        transformed = torch.stack(
            [each[y : y + len(total), x : x + total.shape[1]] for each, (y, x) in zip(moved, layer.offset[own])]
        )
        responses = every.permute(2, 0, 1)[own]
    levels = features.level(int(region.root_level)), features.level(int(region.part_level))
    (y, x), (top, left) = best.cell[0].tolist(), region.corner.tolist()
    return Explanation(
        component, (y, x), *levels, total - transformed.sum(0), responses, transformed, total, (top, left)
    )


def _responses(features: Pyramid, layer: Layer, level: int) -> Tensor:
    canvas, [(top, left)] = correlate(features, layer, np.array([level]))
    rows, columns = features.levels.size[level]
    return canvas[top - GUTTER : top + rows, left - GUTTER : left + columns, : len(layer.filters)]


def explanation_figure(detector: Detector, image: ImageLike) -> "Figure":
    """The detector's highest-scoring window in the image, step by step."""
    pixels = to_pixels(image).cpu()
    as_input = pixels.permute(2, 0, 1) / 255
    found = detector(as_input, threshold=detector.floors if detector.options.context else -3.0)[:1]
    require(len(found), "there is no detection to explain: the image is smaller than every template")
    mixture = detector.mixtures[int(found.labels[0])]
    assert isinstance(mixture, Mixture)
    maps = explain(mixture, pixels, detector.options.levels_per_octave)

    count = len(maps.responses)
    rows = 2 + 2 * -(-count // _COLUMNS)
    figure = new_figure(14, 0.6 + rows * (0.35 + 3.4 * float(np.clip(pixels.shape[0] / pixels.shape[1], 0.4, 1.2))))
    grid = figure.subplots(rows, _COLUMNS)
    for axes in grid.flat:
        axes.set_axis_off()

    def show(axes: Any, title: str, picture: Any, **style: Any) -> None:
        axes.imshow(picture.numpy() if isinstance(picture, Tensor) else picture, **style)
        axes.set_title(title, fontsize=10)

    def show_windows(axes: Any, title: str, values: Tensor) -> None:
        y, x = np.subtract(maps.cell, maps.corner)
        show(axes, f"{title}: {values[y, x]:+.2f}", values.masked_fill(~maps.total.isfinite(), torch.nan), cmap="magma")
        axes.plot(x, y, "o", markerfacecolor="none", markeredgecolor="cyan", markersize=11)

    show(grid[0, 0], "detection", draw(as_input, found, detector.classes))
    show(grid[0, 1], "HOG at the root's level", _hog_picture(maps.root_features), cmap="gray")
    show_windows(grid[0, 2], "root response and bias", maps.root)
    show_windows(grid[0, 3], "summed score", maps.total)
    template = mixture.components[maps.component]
    show(grid[1, 0], "root filter", glyphs.root_picture(template), cmap="gray")
    if count:
        show(grid[1, 1], "HOG at the parts' level", _hog_picture(maps.part_features), cmap="gray")
        show(grid[1, 2], "part filters", glyphs.parts_picture(template), cmap="gray")
        show(grid[1, 3], "deformation costs", glyphs.springs_picture(template), cmap="gray")
        for part, (y, x) in enumerate((glyphs.GLYPH * template.anchors).tolist()):
            grid[1, 2].text(x + 4, y + 4, str(part), color="cyan", va="top")
            row, column = divmod(2 * part, _COLUMNS)
            show(grid[2 + row, column], f"part {part} response", maps.responses[part], cmap="magma")
            show_windows(grid[2 + row, column + 1], f"part {part} after the distance transform", maps.transformed[part])
    figure.suptitle(
        f"{mixture.name}, component {maps.component}; the circle is the detection's top-left cell", **LITERAL
    )
    return figure


def _hog_picture(features: Tensor) -> Any:
    return (
        glyphs.glyphs(glyphs.strengths(features), int(np.clip(1200 // max(features.shape[:2]), 3, glyphs.GLYPH))) ** 2
    )
