"""From windows to final boxes: clipping, suppression, voting, and prediction of the box from the parts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.detection.model import Mixture
from dpm.detection.scorer import ANY_SIZE, Scorer, SizeRange, Windows, ranked
from dpm.features.pyramid import ImagePyramids
from dpm_kernels import iou
from dpm_kernels.tables import Ints, take, upload

_VOTER_IOU = 0.3


class Found(NamedTuple):
    image: Tensor
    label: Tensor
    component: Tensor
    score: Tensor
    box: Tensor
    parts: Tensor
    keypoints: Tensor
    """(N, K, 2); a star model has K = 0."""


def within_sizes(found: Found, sizes: SizeRange) -> Found:
    """Those whose longer side is in that range."""
    if sizes == ANY_SIZE:
        return found
    longer = (found.box[:, 2:] - found.box[:, :2]).amax(1)
    return take(found, ((longer >= sizes[0]) & (longer <= sizes[1])).nonzero()[:, 0])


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
    """voc-release5's benchmark order, with voting added: clip, suppress, vote, predict, clip, suppress."""

    def __init__(self, scorer: Scorer, mixtures: Sequence[Mixture]) -> None:
        """`mixtures` have the scorer's weights, and give the rules for their boxes."""
        self.scorer, device = scorer, scorer.ops.device
        rules = torch.tensor([(m.max_covered, m.max_iou, m.voting, m.floor) for m in mixtures]).float().to(device)
        self._limits, self._voting, self._floors = rules[:, :2], rules[:, 2], rules[:, 3]
        self._any_voting = any(mixture.voting for mixture in mixtures)
        self._predictor = _stack_predictors(mixtures, 2 * scorer.part_count + 3).to(device)

    def window_thresholds(self, thresholds: Tensor) -> Tensor:
        """The same windows vote whatever the threshold, so that it never moves a box."""
        return torch.where(self._voting > 0, torch.minimum(thresholds, self._floors), thresholds)

    def __call__(self, pyramids: ImagePyramids, windows: Windows, thresholds: Tensor) -> Found:
        def shifts(rows: Tensor) -> Tensor:
            return self.scorer.part_shifts(pyramids, take(windows, rows))

        return self.find(pyramids.sizes, windows, thresholds, shifts)

    def find(
        self, image_sizes: Ints, windows: Windows, thresholds: Tensor, shifts: Callable[[Tensor], Tensor]
    ) -> Found:
        """`shifts` places the parts of some rows of `windows`; it is asked only for the few that survive."""
        scorer = self.scorer
        sizes = upload(image_sizes, scorer.ops.device)
        order = ranked(self._group(windows), windows.score)
        windows = take(windows, order)
        whole, size, label = scorer.boxes(windows), sizes[windows.image], scorer.label[windows.component]
        # An image that lies within the smallest window cannot be said to contain that template.
        smallest = (scorer.root_size - 2 * scorer.margin) * (scorer.scales.cell_size >> (scorer.first_step < 0))
        clipped = clip(whole, size) * (size >= smallest[windows.component]).any(1, keepdim=True)
        owner, kept = self._suppress(clipped, windows, len(sizes))
        kept = (kept & (windows.score > thresholds[label])).nonzero()[:, 0]
        voted = self._vote(clipped, windows.score, label, owner, kept)
        windows, whole, clipped = take(windows, kept), whole[kept], clipped[kept]

        parts = scorer.part_boxes(windows, shifts(order[kept]))
        moves = (predictor_inputs(clipped, whole, parts)[..., None] * self._predictor[windows.component]).sum(1)
        boxes = clip(voted + moves * predictor_scale(clipped), size[kept])
        component = scorer.own_component[windows.component]
        found = Found(windows.image, label[kept], component, windows.score, boxes, parts, parts[:, :0, :2])
        return take(found, self._suppress(boxes, windows, len(sizes))[1].nonzero()[:, 0])

    def _group(self, windows: Windows) -> Tensor:
        return windows.image * len(self._limits) + self.scorer.label[windows.component]

    def _suppress(self, boxes: Tensor, windows: Windows, images: int) -> tuple[Tensor, Tensor]:
        groups = torch.arange(images * len(self._limits) + 1, device=boxes.device)
        starts = torch.searchsorted(self._group(windows), groups)
        owner = self.scorer.ops.suppress(boxes, starts, self._limits.repeat(images, 1))
        return owner, owner == torch.arange(len(owner), device=owner.device)

    def _vote(self, boxes: Tensor, score: Tensor, label: Tensor, owner: Tensor, kept: Tensor) -> Tensor:
        """Each kept box, as the weighted mean of itself and the similar windows that it removed."""
        if not self._any_voting:
            return boxes[kept]
        leader, temperature = owner.clamp(min=0), self._voting[label]
        votes = (
            (owner >= 0) & (temperature > 0) & (score > self._floors[label]) & (iou(boxes, boxes[leader]) > _VOTER_IOU)
        )
        weight = torch.where(votes, ((score - score[leader]) / temperature).exp(), 0)
        weight.index_fill_(0, kept, 1)
        weighted = (F.pad(boxes, (0, 1), value=1) * weight[:, None]).double()
        sums = torch.zeros_like(weighted).index_add_(0, leader, weighted)[kept]
        return (sums[:, :4] / sums[:, 4:]).float()


def _stack_predictors(mixtures: Sequence[Mixture], inputs: int) -> Tensor:
    own = [torch.zeros(len(m.components), 0, 4) if m.box_predictor is None else m.box_predictor for m in mixtures]
    return torch.cat([F.pad(predictor, (0, 0, 0, inputs - predictor.shape[1])) for predictor in own])
