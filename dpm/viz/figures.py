"""Plots, made without pyplot so that no global state changes and no window opens."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dpm.detection.model import Mixture
from dpm.files import replacing
from dpm.viz import glyphs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LITERAL: dict[str, Any] = {"parse_math": False}
"""Keeps a $ in a name from starting a formula."""


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=110, layout="constrained")


def save_figure(figure: "Figure", path: Path) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary)


def mixture_figure(mixture: Mixture) -> "Figure":
    """A row for each template: its root, its parts at their anchors, and what it costs to move them."""
    views = {"root": glyphs.root_picture}
    if mixture.part_count:
        views |= {"parts": glyphs.parts_picture, "deformation costs": glyphs.springs_picture}
    heights, widths = zip(*(template.size for template in mixture.templates))
    inches = min(0.33, 5 / max(*heights, *widths))
    figure = new_figure(
        max(len(views) * max(widths) * inches, 2.2 * len(views)) + 0.3, sum(heights) * inches + 0.4 * len(heights) + 0.4
    )
    grid = figure.subplots(len(heights), len(views), squeeze=False, height_ratios=heights)
    for index, (template, row) in enumerate(zip(mixture.templates, grid)):
        for (title, picture), axes in zip(views.items(), row):
            axes.imshow(picture(template), cmap="gray", vmin=0, vmax=1)
            number = f"{2 * index} (and {2 * index + 1}, mirrored)" if mixture.mirror else index
            axes.set_title(f"root {number}" if title == "root" else title, fontsize=9)
            axes.set_axis_off()
    figure.suptitle(mixture.name, **LITERAL)
    return figure


def precision_figure(curves: Mapping[str, tuple[Any, Any]], title: str) -> "Figure":
    """`curves` maps each legend entry to its recalls and precisions."""
    from matplotlib import colormaps

    figure = new_figure(7 if len(curves) > 1 else 5, 4.4)
    axes, colours = figure.subplots(), colormaps["tab20" if len(curves) > 10 else "tab10"]
    lines = [axes.plot(*curve, color=colours(index % 20))[0] for index, curve in enumerate(curves.values())]
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="recall", ylabel="precision")
    axes.set_title(title, **LITERAL)
    axes.grid(alpha=0.3)
    if 1 < len(curves) <= 20:
        for text in figure.legend(lines, list(curves), loc="outside right center", fontsize=8).get_texts():
            text.set(**LITERAL)
    return figure


def training_figure(rounds: Sequence[Mapping[str, Any]]) -> "Figure":
    figure = new_figure(6.5, 4.4)
    upper, lower = figure.subplots(2, sharex=True)
    for stage in dict.fromkeys(entry["stage"] for entry in rounds):
        own = {number: entry["objective"] for number, entry in enumerate(rounds, 1) if entry["stage"] == stage}
        upper.plot(own.keys(), own.values(), "o", markersize=4, label=stage)
    for key, label in (("negatives", "negatives"), ("support", "support vectors"), ("positives", "positives")):
        lower.plot(range(1, len(rounds) + 1), [entry[key] for entry in rounds], label=label)
    upper.set(ylabel="objective", ylim=0, title="Training")
    lower.set(xlabel="round", ylabel="examples", ylim=0)
    for axes in (upper, lower):
        axes.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
        axes.grid(alpha=0.3)
    return figure
