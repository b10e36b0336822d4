"""The score of a star model at every window, and the placements behind it."""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from dpm_kernels.bank import BLOCK, Bank, Layer, Regions, layers
from dpm_kernels.definitions.atlas import GUTTER, correlate
from dpm_kernels.definitions.hog import mirror
from dpm_kernels.pyramid import CHANNELS, Pyramid
from dpm_kernels.tables import Ints


def score_regions(pyramid: Pyramid, bank: Bank, regions: Regions) -> Tensor:
    """(components, windows) float32 scores; minus infinity where a component has no such window."""
    starts, sizes = regions.starts(), pyramid.levels.size
    scores = bank.bias.new_empty(len(bank.bias), int(starts[-1]))
    maps = [
        scores[:, start:stop].unflatten(1, size) for start, stop, size in zip(starts, starts[1:], regions.size.tolist())
    ]
    for summed, root_level, part_level, octave, corner in zip(maps, *regions[:4]):
        exists = _existing(bank.bounds, corner, summed.shape[1:], sizes[root_level], sizes[part_level])
        summed.copy_(torch.where(exists, bank.bias[:, octave, None, None], -torch.inf))
    for layer, levels in layers(bank, regions):
        canvas, origins = correlate(pyramid, layer, levels)
        for summed, (rows, columns), (top, left), corner, size in zip(maps, sizes[levels], origins, *regions[3:]):
            responses = canvas[top - GUTTER : top + rows, left - GUTTER : left + columns, : len(layer.filters)]
            _add_to_components(summed, distance_transform(responses, layer, corner, size + layer.reach), layer)
    return scores


def _existing(bounds: Tensor, corner: Ints, size: torch.Size, root_size: Ints, part_size: Ints) -> Tensor:
    """(components, rows, columns): whether the root and all the anchors lie within the model's padding."""
    along: list[Tensor] = []
    for axis in range(2):
        position = torch.arange(size[axis], device=bounds.device) + corner[axis]
        first, last_root, last_part = bounds[:, :, axis, None].unbind(1)
        fits = (position <= last_root + root_size[axis]) & (2 * position <= last_part + part_size[axis])
        along.append((position >= first) & fits)
    return along[0][:, :, None] & along[1][:, None, :]


def distance_transform(responses: Tensor, layer: Layer, corner: Ints, size: Ints) -> Tensor:
    """Each filter's best response near every `stride`-th position, net of the cost of moving there.

    `responses` is one level's (5 + rows, 5 + columns, F), from position -5. The result is (*size, F),
    from `corner`; see `Layer.taps`.
    """
    stride, width = layer.stride, layer.taps.shape[-1]
    result = F.pad(responses.float(), (0, 0, 1, 1, 1, 1))  # a ring that stands for everywhere further out
    for axis in range(2):
        span = stride * (int(size[axis]) - 1) + 1
        position = torch.arange(span + width - 1, device=result.device) + (stride * corner[axis] - layer.radius)
        last = layer.last[:, axis] + (responses.shape[axis] - GUTTER)
        barred = (position[:, None] < layer.first[:, axis]) | (position[:, None] > last)
        line = result[(position + GUTTER + 1).clamp(0, len(result) - 1)].masked_fill(barred[:, None], -torch.inf)
        moved = (line[tap : tap + span : stride] - layer.taps[:, axis, tap] for tap in range(width))
        result = reduce(torch.maximum, moved).transpose(0, 1)
    return result


def _add_to_components(summed: Tensor, transformed: Tensor, layer: Layer) -> None:
    windows = transformed.permute(2, 0, 1).unfold(1, summed.shape[1], 1).unfold(2, summed.shape[2], 1)
    lane = torch.arange(len(windows), device=summed.device)
    summed.index_put_((layer.component,), windows[lane, layer.offset[:, 0], layer.offset[:, 1]], accumulate=True)


def best_windows(scores: Tensor, members: Tensor, thresholds: Tensor) -> tuple[Tensor, Tensor]:
    """The component and window wherever a class's best component (first on ties) is above its threshold.

    Results are ordered by class, then by window.
    """
    best, member = scores[members].max(1)
    label, window = (best > thresholds[:, None]).nonzero(as_tuple=True)
    return members[label, member[label, window]], window


def best_shifts(pyramid: Pyramid, layer: Layer, part: Tensor, level: Tensor, anchor: Tensor) -> Tensor:
    """(N, 2) best shift of filter `part` from the position `anchor` of `level`. Ties go left, then up.

    The responses are computed again here: for the few windows that matter, that costs far less than
    storing an argmax for all.
    """
    width = 2 * layer.radius + 1
    side = width + BLOCK - 1
    patches = _gather(pyramid, level, anchor - layer.radius, (side, side)).float()
    products = patches.flatten(1, 2) @ layer.filters[part].flatten(1, 2).transpose(1, 2)
    windows = products.view(-1, side, side, BLOCK, BLOCK).unfold(1, BLOCK, 1).unfold(2, BLOCK, 1)
    responses = torch.einsum("nvuijij->nvu", windows)
    position = anchor[..., None] + torch.arange(-layer.radius, layer.radius + 1, device=anchor.device)
    last = layer.last[part] + pyramid.extents[level, 1:]
    barred = (position < layer.first[part][..., None]) | (position > last[..., None])
    cost = layer.cost[part].masked_fill(barred, torch.inf)
    best = (responses - cost[:, 0, :, None] - cost[:, 1, None, :]).transpose(1, 2).flatten(1).argmax(1)
    return torch.stack([best % width, best // width], 1) - layer.radius


def read_patches(pyramid: Pyramid, level: Tensor, corner: Tensor, mirrored: Tensor, size: tuple[int, int]) -> Tensor:
    """(N, rows, columns, 32) features from each (N, 2) corner, which may lie outside; mirrored where asked."""
    patches = _gather(pyramid, level, corner, size)
    return torch.where(mirrored[:, None, None, None], mirror(patches), patches)


def _gather(pyramid: Pyramid, level: Tensor, corner: Tensor, size: tuple[int, int]) -> Tensor:
    start, rows, columns = pyramid.extents[level][..., None, None].unbind(1)
    y = corner[:, 0, None, None] + torch.arange(size[0], device=corner.device)[:, None]
    x = corner[:, 1, None, None] + torch.arange(size[1], device=corner.device)
    inside = ((y >= 0) & (y < rows)) & ((x >= 0) & (x < columns))
    index = torch.where(inside, start + y * columns + x, len(pyramid.cells) - 1)
    return pyramid.cells.index_select(0, index.flatten()).view(*index.shape, CHANNELS)
