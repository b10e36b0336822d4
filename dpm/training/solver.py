"""The convex step of the latent SVM, by projected L-BFGS on the examples near the margin.

    minimise  soft max over templates of (1/2) sum(penalty w^2)  +  sum over groups of cost * hinge(worst margin)

Margins are linear along a search direction, so one product with the examples prices every step length.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dpm.training.settings import Solver
from dpm_kernels import Ops
from dpm_kernels.tables import take

_SHARPNESS = 1000
_STEPS_A_CHECK = 10
_STEP_LENGTHS = (0, 1e-4, 1e-3, 0.004, 0.015, 0.05, 0.12, 0.25, 0.45, 0.7, 1, 1.5, 2.5)
_WIDEST_SMOOTHING = 0.1
_OFFSET_SCALE = 0.2  # brings the offset's curvature down to that of the stiffest filter direction


class Terms(NamedTuple):
    """The vectors of a problem."""

    row: Tensor
    template: Tensor
    """(N,) the row of weights that scores each; or (N, blocks), if each block of a vector has its own."""
    sign: Tensor
    """1 for a positive, -1 for a negative."""
    cost: Tensor
    group: Tensor
    """Vectors of one group are one example: only its worst counts. They have the same cost."""


@dataclass(frozen=True)
class Problem:
    examples: Tensor
    """(rows, D). The first column of each block is a constant, whose weight is free of the regulariser."""
    terms: Terms
    penalties: Tensor
    lower_bounds: Tensor
    ops: Ops
    joint: bool = False
    """Whether the rows of weights are parts of one model, not rivals: their norms then add up."""

    def _blocks(self, terms: Terms) -> tuple[Tensor, Tensor, Tensor]:
        count = self.examples.shape[1] // len(self.penalties)
        rows = terms.row[:, None] * count + torch.arange(count, device=terms.row.device) if count > 1 else terms.row
        return self.examples.view(-1, len(self.penalties)), rows.flatten(), terms.template.flatten()

    def scores(self, weights: Tensor, terms: Terms) -> Tensor:
        products = self.ops.dot_rows(*self._blocks(terms), weights).view_as(terms.template)
        return products.sum(1) if products.ndim > 1 else products

    def weighted_sum(self, terms: Terms, factors: Tensor, templates: int) -> Tensor:
        """(templates, D) the transpose of `scores`."""
        factors = factors[:, None].expand_as(terms.template).flatten() if terms.template.ndim > 1 else factors
        return self.ops.sum_rows(*self._blocks(terms), factors, templates)

    def violations(self, weights: Tensor) -> Tensor:
        """How far each vector is on the wrong side of its margin."""
        return 1 - self.terms.sign * self.scores(weights, self.terms)

    def norms(self, first: Tensor, second: Tensor) -> Tensor:
        norms = (self.penalties * first * second).sum(1).double() / 2
        return norms.sum(0, keepdim=True) if self.joint else norms

    def objective(self, weights: Tensor, violations: Tensor, smoothing: float = 0) -> float:
        return float(_soft_max(self.norms(weights, weights)) + _Loss(self.terms, smoothing)(violations))


def _soft_max(norms: Tensor) -> Tensor:
    return torch.logsumexp(_SHARPNESS * norms, -1) / _SHARPNESS


class _Loss:
    """The hinge losses, with the corner rounded over `smoothing`."""

    def __init__(self, terms: Terms, smoothing: float) -> None:
        distinct, self.group = terms.group.unique(return_inverse=True)
        self.terms, self.smoothing = terms, smoothing
        self.cost = terms.cost.new_zeros(len(distinct)).scatter_(0, self.group, terms.cost).double()

    def _worst(self, violations: Tensor) -> Tensor:
        worst = violations.new_zeros(*violations.shape[:-1], len(self.cost))
        return worst.scatter_reduce_(-1, self.group.expand_as(violations), violations, "amax")

    def __call__(self, violations: Tensor) -> Tensor:
        worst = self._worst(violations)
        if self.smoothing:
            rounded = worst.clamp(max=self.smoothing)
            worst = rounded * (worst - rounded / 2) / self.smoothing
        return worst.double() @ self.cost

    def slopes(self, violations: Tensor) -> Tensor:
        """The derivative by each vector's score."""
        counted = (violations == self._worst(violations)[self.group]).float()
        share = counted / torch.zeros_like(counted).index_add_(0, self.group, counted)[self.group].clamp(min=1)
        return -self.terms.sign * self.terms.cost * share * (violations / self.smoothing).clamp(0, 1)


class _Curvature:
    """The L-BFGS inverse Hessian in compact form (Byrd, Nocedal and Schnabel, 1994): a few matrix products."""

    def __init__(self, size: int, like: Tensor) -> None:
        self.pairs = like.new_zeros(size, 2, like.numel())
        self.products = like.new_zeros(size, 2, size, dtype=torch.float64)
        self.count = 0

    def add(self, step: Tensor, change: Tensor) -> None:
        slot = self.count % len(self.pairs)
        self.pairs[slot, 0], self.pairs[slot, 1] = step.flatten(), change.flatten()
        self.products[:, :, slot] = (self.pairs.flatten(0, 1) @ change.flatten()).view(-1, 2)
        self.products[slot, 1] = self.products[:, 1, slot].clone()
        self.count += 1

    def solve(self, gradient: Tensor) -> Tensor:
        if not self.count:
            return 0.1 * torch.nn.functional.normalize(gradient.flatten(), dim=0).view_as(gradient)
        size, flat = len(self.pairs), self.pairs.flatten(0, 1)
        order = torch.arange(max(self.count - size, 0), self.count, device=flat.device) % size
        sy, yy = self.products[order][:, :, order].unbind(1)
        sg, yg = (flat @ gradient.flatten()).view(size, 2, 1)[order].double().unbind(1)
        scale, upper = sy[-1, -1] / yy[-1, -1], sy.triu()
        first = torch.linalg.solve_triangular(upper, sg, upper=True)
        second = torch.linalg.solve_triangular(
            upper.T, (sy.diag().diag() + scale * yy) @ first - scale * yg, upper=False
        )
        factors = flat.new_zeros(size, 2).index_copy_(0, order, torch.cat([second, -scale * first], 1).float())
        return scale.float() * gradient + (factors.flatten() @ flat).view_as(gradient)


class _Descent:
    """Steps are taken in coordinates where each template's examples have mean 0.

    The offset absorbs the mean at no cost, and HOG's mean is by far the stiffest direction otherwise.
    """

    def __init__(self, problem: Problem, weights: Tensor, near: Terms, corrections: int) -> None:
        self.problem, self.weights = problem, weights
        sums = problem.weighted_sum(near, near.cost, len(weights))
        self.mean = sums / sums[:, :1].clamp(min=1e-12)
        self.mean[:, 0] = 0
        self.curvature = _Curvature(corrections, weights)
        self.lengths = weights.new_tensor(_STEP_LENGTHS)

    def _gradient(self, loss: _Loss, violations: Tensor) -> Tensor:
        problem, terms, weights = self.problem, loss.terms, self.weights
        gradient = problem.weighted_sum(terms, loss.slopes(violations), len(weights))
        gradient -= self.mean * gradient[:, :1]
        gradient[:, 0] *= _OFFSET_SCALE
        shares = torch.softmax(_SHARPNESS * problem.norms(weights, weights), 0).float()
        return gradient.addcmul_(shares[:, None], problem.penalties * weights)

    def run(self, loss: _Loss, violations: Tensor, steps: int) -> None:
        problem, lengths = self.problem, self.lengths
        gradient = self._gradient(loss, violations)
        for _ in range(steps):
            room = problem.lower_bounds - self.weights
            free = (room < -1e-7) | (gradient < 0)
            centred = torch.maximum(-self.curvature.solve(gradient * free) * free, room)
            direction = centred.clone()
            direction[:, 0] = _OFFSET_SCALE * centred[:, 0] - (self.mean * centred).sum(1)

            change = -loss.terms.sign * problem.scores(direction, loss.terms)
            along = lengths[:, None].double()
            norms = problem.norms(self.weights, self.weights) + 2 * along * problem.norms(self.weights, direction)
            values = _soft_max(norms + along**2 * problem.norms(direction, direction))
            values += loss(torch.addcmul(violations, lengths[:, None], change))
            feasible = lengths <= torch.where(direction < 0, room / direction, torch.inf).min().clamp(min=1)
            length = _STEP_LENGTHS[int(torch.where(feasible, values, torch.inf).nan_to_num(torch.inf).argmin())]
            if not length:
                if not self.curvature.count:
                    return
                self.curvature.count = 0
                continue
            self.weights = torch.maximum(self.weights + length * direction, problem.lower_bounds)
            violations = violations + length * change
            gradient, before = self._gradient(loss, violations), gradient
            # The small multiple of the step keeps the curvature positive where the objective is flat.
            self.curvature.add(length * centred, (gradient - before) * free + 1e-4 * length * centred)


class Solution(NamedTuple):
    weights: Tensor
    violations: Tensor
    objective: float
    steps: int
    converged: bool


def solve(problem: Problem, weights: Tensor, settings: Solver) -> Solution:
    """Improve (templates, D) `weights`. Every few steps all margins are checked and the working set is redrawn."""
    weights = torch.maximum(weights, problem.lower_bounds)
    violations = problem.violations(weights)
    descent = _Descent(problem, weights, take(problem.terms, violations > -0.3), settings.corrections)
    smoothing, band, steps, converged = max(settings.smoothing, _WIDEST_SMOOTHING), torch.inf, 0, False
    objective = problem.objective(weights, violations, smoothing)
    while steps < settings.steps and not converged:
        near = violations > -band
        descent.run(_Loss(take(problem.terms, near), smoothing), violations[near], _STEPS_A_CHECK)
        steps += _STEPS_A_CHECK
        after = problem.violations(descent.weights)
        gain = objective - problem.objective(descent.weights, after, smoothing)
        overlooked = bool((after[~near] > 0).any())
        if gain < 0 and overlooked:  # the band was too narrow: step back and widen it
            descent.weights, band = weights, 2 * band
            continue
        band = max(
            3 * float((after - violations).square().mean().sqrt()), 0.02, band / 4 if steps > _STEPS_A_CHECK else 0
        )
        weights, violations, objective = descent.weights, after, objective - gain
        # Against so much background the objective barely falls below that of zero weights, whatever is learned.
        # The regulariser is a measure of that fall.
        if gain <= settings.tolerance * float(problem.norms(weights, weights).max()):
            converged, smoothing = smoothing <= settings.smoothing, max(smoothing / 5, settings.smoothing)
            objective = problem.objective(weights, violations, smoothing)
    return Solution(weights, violations, problem.objective(weights, violations), steps, converged)
