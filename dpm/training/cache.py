"""A class's examples: vectors on the device, in a matrix of fixed size, and where each came from."""

from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from dpm.data.dataset import Flags, Floats
from dpm.training.solver import Problem, Terms
from dpm_kernels import Ops
from dpm_kernels.tables import Ints, concatenate, take, upload

_MOST_KEPT = 0.8  # of the negatives' room, even if more are support vectors, so that mining can go on


class Examples(NamedTuple):
    """Enough to compute each vector again."""

    box: Ints
    """Which labelled box a positive stands for; -1 for a negative."""
    image: Ints
    step: Ints
    cell: Ints
    component: Ints
    """For a tree, (N, P): the type of each part."""
    shift: Ints
    """(N, P, 2) of each part from its anchor; for a tree, from the root."""
    supported: Ints
    """1 if it has ever been a support vector."""

    def hashes(self, fields: int = 6) -> Ints:
        """Of the first `fields` columns: 4 identify the window, and 6 the vector."""
        table = np.column_stack(
            [column.reshape(len(column), int(np.prod(column.shape[1:]))) for column in self[:fields]]
        )
        hashes: Ints = table @ np.random.default_rng(0).integers(1 << 62, size=table.shape[1])
        return hashes


def no_examples(parts: int, typed: bool = False) -> Examples:
    none = np.zeros(0, np.int64)
    component = none.reshape(0, parts) if typed else none
    return Examples(none, none, none, none.reshape(0, 2), component, none.reshape(0, parts, 2), none)


class VectorLayout(Protocol):
    """How a kind of model lies in a matrix of weights, and its examples in vectors."""

    @property
    def length(self) -> int: ...

    @property
    def part_count(self) -> int: ...

    @property
    def joint(self) -> bool:
        """Whether a vector has a block for each part, scored by the row of that part's type."""

    @property
    def views(self) -> int:
        """Positives for each labelled box. Box b's are numbered from b x views."""

    def templates_and_costs(self, examples: Examples) -> tuple[Ints, Floats]: ...

    def penalties(self) -> Tensor: ...

    def lower_bounds(self) -> Tensor: ...


Layout = TypeVar("Layout", bound=VectorLayout)


class Cache(Generic[Layout]):
    def __init__(self, layout: Layout, capacity: int, dtype: torch.dtype, ops: Ops) -> None:
        self.layout, self.ops = layout, ops
        self.vectors = torch.empty(capacity, layout.length, dtype=dtype, device=ops.device)
        self.examples = no_examples(layout.part_count, layout.joint)
        self.rows = np.zeros(0, np.int64)
        self._hashes = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def room(self) -> int:
        return len(self.vectors) - len(self)

    def is_new(self, examples: Examples) -> Flags:
        known, hashes = np.sort(self._hashes), examples.hashes()
        new: Flags = np.searchsorted(known, hashes) == np.searchsorted(known, hashes, "right")
        return new

    def reserve(self, examples: Examples) -> Ints:
        """Enter examples, and return the rows for their vectors. Low rows go first, so unused pages stay untouched."""
        free = np.ones(len(self.vectors), bool)
        free[self.rows] = False
        rows = np.flatnonzero(free)[: len(examples.box)]
        self.examples = concatenate([self.examples, examples])
        self.rows, self._hashes = np.append(self.rows, rows), np.append(self._hashes, examples.hashes())
        return rows

    def write(self, rows: Ints, vectors: Tensor) -> None:
        self.vectors.index_copy_(0, upload(rows, self.ops.device), vectors)

    def keep(self, which: Ints | Flags) -> None:
        self.examples, self.rows, self._hashes = take(self.examples, which), self.rows[which], self._hashes[which]

    def problem(self) -> Problem:
        layout, device = self.layout, self.ops.device
        template, cost = layout.templates_and_costs(self.examples)
        sign = np.where(self.examples.box >= 0, 1, -1).astype(np.float32)
        columns = (self.rows, template, sign, cost.astype(np.float32), self.examples.hashes(fields=4))
        terms = Terms(*(upload(column, device) for column in columns))
        bounds = layout.lower_bounds().to(device)
        return Problem(self.vectors, terms, layout.penalties().to(device), bounds, self.ops, layout.joint)

    def shrink(self, violations: Tensor, reserved: int) -> bool:
        """Keep the positives, the support vectors, and others up to half the negatives' room.

        Most of those others are the hardest. The rest are former support vectors, however easy now: each once
        closed a loophole, such as windows that hang over an edge, and the next solve would open it again.
        Returns whether the support vectors all fit.
        """
        hardness = np.where(self.examples.box >= 0, np.inf, violations.cpu().numpy())
        self.examples.supported[hardness > 0] = 1
        positives, room = int((self.examples.box >= 0).sum()), len(self.vectors) - reserved
        support, most = int((hardness > 0).sum()) - positives, int(_MOST_KEPT * room)
        count = positives + min(max(support, room // 2), most)
        former = np.flatnonzero((hardness <= 0) & (self.examples.supported > 0))
        hardness[former[np.argsort(self._hashes[former])[: max(room // 2 - support, 0) // 2]]] = 0
        self.keep(np.sort(np.argsort(-hardness, kind="stable")[:count]))
        return support <= most
