"""Products with chosen rows of a large, possibly half-precision matrix of examples, summed in float32.

Each example belongs to one template, and each template has its own row of weights.
"""

import torch
from torch import Tensor

_CHUNK = 1024  # rows converted to float32 at a time


def dot_rows(examples: Tensor, rows: Tensor, template: Tensor, weights: Tensor) -> Tensor:
    """(N,) examples[rows[i]] . weights[template[i]]"""
    chunks = zip(rows.split(_CHUNK), template.split(_CHUNK))
    return torch.cat([(examples[some].float() * weights[theirs]).sum(1) for some, theirs in chunks])


def sum_rows(examples: Tensor, rows: Tensor, template: Tensor, factors: Tensor, templates: int) -> Tensor:
    """(templates, D) sum of factors[i] * examples[rows[i]] over the examples of each template."""
    total, every = factors.new_zeros(templates, examples.shape[1]), torch.arange(templates, device=rows.device)[:, None]
    for some, theirs, scales in zip(rows.split(_CHUNK), template.split(_CHUNK), factors.split(_CHUNK)):
        total.addmm_((theirs == every) * scales, examples[some].float())
    return total
