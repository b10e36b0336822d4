"""Figures of classifiers: what they have learned, how they see an image, and what they confuse."""

import math
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from dpm.evaluation.accuracy import Accuracy
from dpm.features.correlograms import ring_shares
from dpm.features.samplers import SAMPLERS
from dpm.features.scale_space import ScaleSpace, grey
from dpm.recognition.bins import VocabularyTree
from dpm.recognition.classifier import Classifier
from dpm.recognition.correlatons import CorrelatonMethod
from dpm.recognition.pyramid_match import views
from dpm.recognition.regions import Scene
from dpm.recognition.textons import word_maps
from dpm.viz.figures import LITERAL, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ELLIPSES_SHOWN, _WORDS_SHOWN = 250, 4
_LARGEST_SHOWN = 800  # pixels a side
_MOST_NAMED = 120


def vocabulary_figure(classifier: Classifier) -> "Figure":
    method: Any = classifier.method
    if isinstance(method, CorrelatonMethod):
        return _correlatons(method)
    if isinstance(method.bins, VocabularyTree):
        return _tree(method.bins)
    figure = new_figure(5, 3)
    weights = 2.0 ** np.arange(-method.bins.depth, 1)
    figure.subplots(subplot_kw={"title": "Uniform bins", "xlabel": "level", "ylabel": "weight"}).plot(weights, "o-")
    return figure


def _correlatons(method: CorrelatonMethod) -> "Figure":
    """Grouped by the ring in which they peak: 0 is a word with itself, and the rest are words that far apart."""
    shares, radii = method.correlatons.centres[0].square().cpu().numpy(), method.settings.radii
    columns = min(len(radii), 4)
    figure = new_figure(3 * columns, 0.5 + 2.3 * math.ceil(len(radii) / columns))
    grid = figure.subplots(math.ceil(len(radii) / columns), columns, squeeze=False, sharex=True)
    for ring, (axes, radius) in enumerate(zip(grid.flat, radii)):
        own = shares[shares.argmax(1) == ring]
        axes.plot(radii, own.T, alpha=0.6, linewidth=0.8)
        axes.set_title(f"{len(own)} that peak within {radius} pixels", fontsize=9)
    figure.suptitle("Correlatons")
    figure.supxlabel("the ring's outer radius")
    figure.supylabel("share of the ring")
    return figure


def _tree(tree: VocabularyTree) -> "Figure":
    from matplotlib.collections import LineCollection

    figure, branches = new_figure(11, 4.6), tree.centres.shape[1]
    words, weights = figure.subplots(1, 2)
    side, centres = math.ceil(math.sqrt(branches)), tree.centres[0].view(-1, 4, 4, 8).cpu().numpy()
    word, y, x, angle = np.indices(centres.shape).reshape(4, -1)
    start = np.column_stack([word % side * 5 + x, word // side * 5 + y])
    reach = 0.55 * (centres / centres.max((1, 2, 3), keepdims=True)).ravel() ** 2 * np.exp(1j * angle * np.pi / 4)
    words.add_collection(
        LineCollection(list(zip(start, start + np.column_stack([reach.real, reach.imag]))), linewidths=0.6)
    )
    words.set(xlim=(-1, 5 * side - 1), ylim=(5 * side - 1, -1), aspect=1, title="The first level's words, as gradients")
    words.set_axis_off()
    first, count, level = 1, branches, 1
    while first < tree.size:
        own = tree.weights[first : first + count].cpu().numpy()
        span = 0, float(tree.weights.max())
        weights.hist(own, 40, range=span, weights=np.full(count, 1 / count), alpha=0.6, label=f"level {level}")
        first, count, level = first + count, count * branches, level + 1
    weights.set(title="Narrower bins weigh more", xlabel="weight", ylabel="share of the level's nodes")
    weights.legend()
    return figure


def image_figure(classifier: Classifier, pixels: torch.Tensor) -> "Figure":
    method = classifier.method
    scene = method.prepared(Scene.of(pixels))
    figure = _words(method, scene) if isinstance(method, CorrelatonMethod) else _samplers(method, scene)
    [scores] = next(classifier.stream_scores([scene])).cpu()
    best = (
        f"{classifier.classes[label]} {scores[label]:+.2f}" for label in scores.argsort(descending=True)[:3].tolist()
    )
    figure.suptitle(",   ".join(best), **LITERAL)
    return figure


def _picture(axes: Any, pixels: Any, title: str) -> None:
    axes.imshow(pixels, extent=(0, pixels.shape[1], len(pixels), 0), interpolation="nearest")
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()


def _words(method: CorrelatonMethod, scene: Scene) -> "Figure":
    from matplotlib import colormaps

    [words] = word_maps(scene.pixels, method.textons[1:])
    shares = ring_shares(method.correlogram(words, scene.regions[0])).cpu().numpy()
    common = words.flatten().bincount().argsort(descending=True)[:_WORDS_SHOWN].tolist()
    colours = np.random.default_rng(0).uniform(0.55, 1, (len(shares), 3))
    colours[common] = colormaps["Dark2"](range(len(common)))[:, :3]

    figure, step = new_figure(12, 7.5), math.ceil(max(words.shape) / _LARGEST_SHOWN)
    upper, lower = np.ravel(figure.subfigures(2, height_ratios=[3, 2]))  # type: ignore[arg-type]
    photo, mapped = upper.subplots(1, 2)
    _picture(photo, scene.pixels[::step, ::step].byte().cpu().numpy(), "image")
    _picture(mapped, colours[words[::step, ::step].cpu().numpy()], "word map, with the commonest words in dark colours")
    for axes, word in zip(lower.subplots(1, len(common), sharey=True, squeeze=False).flat, common):
        for other in common:
            axes.plot(method.settings.radii, shares[word, other], "o-", color=colours[other], markersize=3)
        axes.set_title(f"shares around word {word}", color=colours[word], fontsize=10)
        axes.set_xlabel("radius")
    return figure


def _samplers(method: Any, scene: Scene) -> "Figure":
    from matplotlib.collections import LineCollection

    settings, [view] = method.settings, views(scene, method.settings)
    space = ScaleSpace(grey(view.pixels, method.ops.device), method.ops)
    names = [name for name in SAMPLERS if name != "mser" or find_spec("cv2")]
    figure = new_figure(11, 1 + 11 * float(np.clip(len(view.pixels) / view.pixels.shape[1], 0.3, 1.1)))
    grid, angle = figure.subplots(2, 2).ravel(), np.linspace(0, 2 * np.pi, 33)
    grid[-1].set_axis_off()
    for axes, name in zip(grid, names):
        frames = SAMPLERS[name](space, settings).cpu().numpy()
        shown = np.random.default_rng(0).permutation(frames)[:_ELLIPSES_SHOWN]
        title = f"{name}{' (in use)' * (name in settings.samplers)}: {len(shown)} of {len(frames)} regions"
        _picture(axes, view.pixels.byte().cpu().numpy(), title)
        outlines = (shown @ np.array([np.cos(angle), np.sin(angle), np.ones_like(angle)])).swapaxes(1, 2)
        axes.add_collection(LineCollection(outlines, colors="#ffd600", linewidths=0.6), autolim=False)
    return figure


def confusion_figure(result: Accuracy, title: str = "") -> "Figure":
    counts, names = result.confusion, result.classes if len(result.classes) <= _MOST_NAMED else ()
    side = min(3.2 + 0.3 * len(counts), 16)
    figure = new_figure(side, side)
    axes, shares = figure.subplots(), counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    style = {"fontsize": min(10, 700 / len(counts)), **LITERAL}
    axes.set_xticks(range(len(names)), names, rotation=90, **style)
    axes.set_yticks(range(len(names)), names, **style)
    for row, column in np.argwhere(counts) if len(counts) <= 40 else ():
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8)
    axes.set(xlabel="predicted", ylabel="true")
    axes.set_title(f"{title}{': ' * bool(title)}{100 * result.accuracy:.1f}% right", **LITERAL)
    return figure
