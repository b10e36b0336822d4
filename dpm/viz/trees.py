"""A tree's filters, laid out at rest, with its springs."""

from typing import TYPE_CHECKING

import numpy as np

from dpm.data.dataset import Floats
from dpm.pose.model import Tree
from dpm.viz import glyphs
from dpm.viz.drawing import colour
from dpm.viz.figures import LITERAL, new_figure
from dpm_kernels.tables import Ints

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COST_SHOWN = 0.1


def resting_pose(tree: Tree, kind: int) -> tuple[Ints, Ints]:
    """Each part's type and (y, x) cell, when the root has this type and each child the best for its parent."""
    structure, types = tree.structure, np.full(len(tree.filters), kind)
    # A bias is only comparable between types once their filters' usual responses are taken out of it.
    affinity = (structure.bias - structure.bias.mean(2, keepdim=True)).numpy()
    cells = np.zeros((len(types), 2), np.int64)
    for part in structure.order[1:]:
        parent = structure.parents[part]
        types[part] = affinity[part, :, types[parent]].argmax()
        cells[part] = cells[parent] + structure.anchors[part, types[part]].long().numpy()
    return types, cells - cells.min(0)


def _filters_picture(tree: Tree, types: Ints, cells: Ints) -> Floats:
    side = tree.part_size
    strength = np.zeros((*(cells.max(0) + side), 9))
    for (y, x), own in zip(cells, glyphs.strengths(tree.filters[np.arange(len(types)), types])):
        strength[y : y + side, x : x + side] = np.maximum(strength[y : y + side, x : x + side], own)
    return glyphs.brightened(glyphs.glyphs(strength))


def tree_figure(tree: Tree) -> "Figure":
    """A column for each type of the root. An ellipse is where a part can go at a cost of 0.1."""
    from matplotlib.patches import Ellipse

    poses = [resting_pose(tree, kind) for kind in range(min(tree.filters.shape[1], 6))]
    height, width = np.max([cells.max(0) for _, cells in poses], 0) + tree.part_size
    inches = min(13 / len(poses) / width, 5 / height)
    figure = new_figure(max(len(poses) * width * inches, 4), 2 * height * inches + 0.9)
    for kind, ((types, cells), column) in enumerate(zip(poses, figure.subplots(2, len(poses), squeeze=False).T)):
        picture, centres = _filters_picture(tree, types, cells), cells[:, ::-1] + tree.part_size / 2
        rows, columns = cells.max(0) + tree.part_size
        for axes, brightness in zip(column, (1, 0.3)):
            axes.imshow(brightness * picture, cmap="gray", vmin=0, vmax=1, extent=(0, columns, rows, 0))
            axes.set_axis_off()
        column[0].set_title(f"root of type {kind}", fontsize=9)
        for part in tree.structure.order[1:]:
            tint = np.divide(colour(part), 255)
            column[1].plot(*centres[[tree.structure.parents[part], part]].T, color=tint)
            tall, wide = (2 * (_COST_SHOWN / tree.structure.springs[part, types[part], :, 0]).sqrt()).tolist()
            column[1].add_artist(Ellipse(tuple(centres[part]), wide, tall, fill=False, color=tint, linewidth=0.5))
        for joint, centre in zip(tree.skeleton.joints if kind == 0 else (), centres):
            column[1].text(*centre, joint, color="white", fontsize=6, ha="center", **LITERAL)
    figure.suptitle(f"{tree.name}: filters at rest, and springs", **LITERAL)
    return figure
