"""Arranging mixtures as a bank of equal filters.

voc-release5 pads each level by its largest root plus one cell. Here nothing is padded: all that remains of
that rule is the range of positions that each window and each part may take.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.detection.model import Mixture, Template
from dpm_kernels import BLOCK, CHANNELS, RADIUS, Bank, Layer
from dpm_kernels.tables import concatenate, map_columns

_UNBOUNDED = 1 << 20


class _Filters(NamedTuple):
    filters: Tensor
    component: Tensor
    anchor: Tensor
    cost: Tensor
    first: Tensor
    last: Tensor


def make_bank(mixtures: Sequence[Mixture], device: torch.device) -> Bank:
    roots, parts, bounds, members = [], [], [], []
    biases: list[Tensor] = []
    for mixture in mixtures:
        sizes = torch.tensor([template.size for template in mixture.templates])
        border = sizes.amax(0) + 1
        smallest = sizes.amin(0).clamp(max=mixture.templates[0].part_size)
        members.append(range(len(biases), len(biases) + len(mixture.components)))
        for index, template in zip(members[-1], mixture.components):
            roots.append(_root_blocks(template, index))
            parts.append(_parts(template, index, border))
            # The ops measure responses from the outside feature, so its response joins the bias.
            biases.append(template.bias + template.root[..., -1].sum() + template.parts[..., -1].sum())
            first, last_part = -border, torch.full_like(border, _UNBOUNDED)
            if mixture.part_count:
                first = torch.maximum(first, -((border + parts[-1].anchor.amin(0)) // 2))
                last_part = border - smallest - parts[-1].anchor.amax(0)
            bounds.append(torch.stack([first, border - torch.tensor(template.size), last_part]))
    width = max(map(len, members))
    return Bank(
        roots=_layer(roots, 1, device),
        parts=_layer(parts, 2, device) if any(mixture.part_count for mixture in mixtures) else None,
        bias=torch.stack(biases).to(device),
        bounds=torch.stack(bounds).to(device),
        members=torch.tensor([[*row, *[row[-1]] * (width - len(row))] for row in members], device=device),
    )


def _root_blocks(template: Template, component: int) -> _Filters:
    rows, columns = template.size
    padded = F.pad(template.root, (0, 0, 0, -columns % BLOCK, 0, -rows % BLOCK))
    blocks = padded.unfold(0, BLOCK, BLOCK).unfold(1, BLOCK, BLOCK).permute(0, 1, 3, 4, 2)
    anchor = torch.cartesian_prod(torch.arange(0, rows, BLOCK), torch.arange(0, columns, BLOCK))
    count, far = len(anchor), torch.full_like(anchor, _UNBOUNDED)
    filters = blocks.reshape(count, BLOCK, BLOCK, CHANNELS)
    return _Filters(filters, torch.full((count,), component), anchor, torch.zeros(count, 2, 1), -far, far)


def _parts(template: Template, component: int, border: Tensor) -> _Filters:
    count, spare = len(template.parts), BLOCK - template.part_size
    shift = torch.arange(-RADIUS, RADIUS + 1)
    return _Filters(
        filters=F.pad(template.parts, (0, 0, 0, spare, 0, spare)),
        component=torch.full((count,), component),
        anchor=template.anchors + 1,  # the ring of cells that HOG drops is two part cells wide for a root, one here
        cost=template.springs[..., :1] * shift**2 + template.springs[..., 1:] * shift,
        first=(-border).expand(count, 2),
        last=(border - template.part_size).expand(count, 2),
    )


def _layer(pieces: Sequence[_Filters], stride: int, device: torch.device) -> Layer:
    joined = concatenate(pieces)
    rows, columns = (joined.anchor.amax(0) // stride).tolist()
    return Layer(*map_columns(lambda column: column.to(device), joined), stride=stride, reach=(rows, columns))
