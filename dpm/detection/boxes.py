"""From windows to final boxes: clipping, suppression, and prediction of the box from the parts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.detection.model import Mixture
from dpm.detection.scorer import Scorer, Windows, ranked
from dpm.features.pyramid import ImagePyramids
from dpm_kernels.tables import Ints, take, upload


class Found(NamedTuple):
    image: Tensor
    label: Tensor
    component: Tensor
    score: Tensor
    box: Tensor
    parts: Tensor


def clip(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Cut boxes to images of (N, 2) height and width. A box wholly outside comes out empty."""
    return torch.minimum(boxes.clamp(min=0), sizes.flip(-1).repeat(1, 2))


def predictor_scale(clipped: Tensor) -> Tensor:
    """(N, 4) the unit of a box's corrections: its sides from first pixel to last, as voc-release5 has it."""
    return (clipped[:, 2:] - clipped[:, :2] - 1).repeat(1, 2)


def predictor_inputs(clipped: Tensor, whole: Tensor, parts: Tensor) -> Tensor:
    """(N, 2 P + 3): a 1, then how far the centre of the unclipped box and of each part is from the clipped box's."""
    boxes = torch.cat([whole[:, None], parts], 1) - clipped[:, None]
    moves = (boxes[..., :2] + boxes[..., 2:]) / 2 / predictor_scale(clipped)[:, None, :2]
    return F.pad(moves.flatten(1).nan_to_num(0, 0, 0), (1, 0), value=1)


class BoxFinder:
    """voc-release5's benchmark order: clip, suppress, predict, clip, suppress."""

    def __init__(self, scorer: Scorer, mixtures: Sequence[Mixture]) -> None:
        """`mixtures` have the scorer's weights, and give the suppression rules and box predictors."""
        self.scorer, device = scorer, scorer.ops.device
        self._limits = torch.tensor([(mixture.max_covered, mixture.max_iou) for mixture in mixtures]).float().to(device)
        self._predictor = _stack_predictors(mixtures, 2 * scorer.part_count + 3).to(device)

    def __call__(self, pyramids: ImagePyramids, windows: Windows) -> Found:
        return self.find(pyramids.sizes, windows, lambda rows: self.scorer.part_shifts(pyramids, take(windows, rows)))

    def find(self, image_sizes: Ints, windows: Windows, shifts: Callable[[Tensor], Tensor]) -> Found:
        """`shifts` places the parts of some rows of `windows`; it is asked only for the few that survive."""
        scorer = self.scorer
        sizes = upload(image_sizes, scorer.ops.device)
        order = ranked(self._group(windows), windows.score)
        windows = take(windows, order)
        whole = scorer.boxes(windows)
        clipped = clip(whole, sizes[windows.image])
        # An image that lies within the smallest window cannot be said to contain that template.
        smallest = (scorer.root_size - 2 * scorer.margin) * (scorer.scales.cell_size >> (scorer.first_step < 0))
        clipped *= (sizes[windows.image] >= smallest[windows.component]).any(1, keepdim=True)
        kept = self._survivors(clipped, windows, len(sizes))
        windows, whole, clipped = take(windows, kept), whole[kept], clipped[kept]

        parts = scorer.part_boxes(windows, shifts(order[kept]))
        moves = (predictor_inputs(clipped, whole, parts)[..., None] * self._predictor[windows.component]).sum(1)
        boxes = clip(clipped + moves * predictor_scale(clipped), sizes[windows.image])
        label, component = scorer.label[windows.component], scorer.own_component[windows.component]
        found = Found(windows.image, label, component, windows.score, boxes, parts)
        return take(found, self._survivors(boxes, windows, len(sizes)))

    def _group(self, windows: Windows) -> Tensor:
        return windows.image * len(self._limits) + self.scorer.label[windows.component]

    def _survivors(self, boxes: Tensor, windows: Windows, images: int) -> Tensor:
        groups = torch.arange(images * len(self._limits) + 1, device=boxes.device)
        starts = torch.searchsorted(self._group(windows), groups)
        return self.scorer.ops.suppress(boxes, starts, self._limits.repeat(images, 1)).nonzero()[:, 0]


def _stack_predictors(mixtures: Sequence[Mixture], inputs: int) -> Tensor:
    own = [torch.zeros(len(m.components), 0, 4) if m.box_predictor is None else m.box_predictor for m in mixtures]
    return torch.cat([F.pad(predictor, (0, 0, 0, inputs - predictor.shape[1])) for predictor in own])
