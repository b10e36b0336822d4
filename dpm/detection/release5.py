"""Importing the .mat models of voc-release5 (Girshick, Felzenszwalb and McAllester)."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dpm.detection.model import Mixture, Template
from dpm.errors import InputError, require
from dpm_kernels import mirror


def read_release5(path: Path) -> Mixture:
    from scipy.io import loadmat

    with path.open("rb") as file:
        try:
            return _mixture(loadmat(file, squeeze_me=True, struct_as_record=False)["model"])
        except InputError as error:
            raise InputError(f"{path} is not a mixture of star models: {error}") from error
        except Exception as error:  # a .mat file can hold anything, and scipy fails in many ways
            raise InputError(f"{path} is not a voc-release5 model") from error


def _mixture(model: Any) -> Mixture:
    components = [_template(model, rule) for rule in np.atleast_1d(model.rules[model.start - 1])]
    paired = len(components) % 2 == 0 and all(map(_are_mirrored, components[::2], components[1::2]))
    return Mixture(
        name=str(getattr(model, "class")),
        templates=tuple(components[::2] if paired else components),
        mirror=paired,
        cell_size=int(model.sbin),
        extra_octave=bool(model.features.extra_octave),
        box_predictor=_box_predictor(model.bboxpred) if np.size(getattr(model, "bboxpred", ())) else None,
        floor=min(float(model.thresh), Mixture.floor),
    )


def _are_mirrored(first: Template, second: Template) -> bool:
    return all(map(torch.equal, vars(first.mirrored()).values(), vars(second).values()))


def _weights(model: Any, reference: Any) -> Tensor:
    block = model.blocks[reference.blocklabel - 1]
    shape = np.atleast_1d(block.shape).astype(int)
    return torch.from_numpy(np.asarray(block.w, np.float32).reshape(shape, order="F").copy()).squeeze()


def _template(model: Any, rule: Any) -> Template:
    filters, springs = [], []
    for symbol in rule.rhs:
        placement = model.rules[symbol - 1]
        stored = model.filters[model.symbols[placement.rhs - 1].filter - 1]
        weights = _weights(model, stored).view(*map(int, stored.size), -1)
        filters.append(mirror(weights) if stored.flip else weights)
        spring = getattr(placement, "def")
        ax, bx, ay, by = _weights(model, spring).tolist()
        # The stored linear terms are for anchor minus placement.
        springs.append([[ay, -by], [ax, bx if spring.flip else -bx]])
    anchors = torch.from_numpy(np.stack(rule.anchor).astype(np.int64))
    require(not anchors[0].any() and (anchors[1:, 2] == 1).all(), "its parts are not one octave below its roots")
    require(not np.any(rule.shiftwindow) and tuple(rule.detwindow) == filters[0].shape[:2], "a window is not its root")
    return Template(
        root=filters[0],
        parts=torch.stack(filters[1:]),
        anchors=anchors[1:, [1, 0]],
        springs=torch.tensor(springs[1:]),
        bias=float(model.features.bias) * _weights(model, rule.offset) + _weights(model, rule.loc)[1:],
    )


def _box_predictor(predictors: Any) -> Tensor:
    stored = np.array([[each.x1, each.y1, each.x2, each.y2] for each in np.atleast_1d(predictors)], np.float32)
    return torch.from_numpy(stored).transpose(1, 2).roll(1, dims=1)  # its constant term comes last
