"""The solver against scipy's SLSQP on the same problem, written as a constrained programme."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp

import dpm
import dpm_kernels
from backends import FAST
from dpm.training.solver import Problem, Terms, solve

USED, VECTORS, GROUPS, COST = 6, 70, 50, 0.3


@pytest.mark.parametrize("runtime", FAST)
@pytest.mark.parametrize("seed", range(3))
def test_reaches_the_objective_of_an_independent_solver(runtime, seed):
    ops, random = dpm_kernels.select(**runtime), np.random.default_rng(seed)
    group = np.r_[:GROUPS, random.integers(15, GROUPS, VECTORS - GROUPS)]
    sign, template = np.where(group < 15, 1.0, -1.0), random.integers(0, 2, VECTORS)
    examples, penalties, lower = np.zeros((VECTORS, 32)), np.ones(32), np.full(32, -np.inf)
    examples[:, :USED] = random.normal(size=(VECTORS, USED)) + 0.6 * sign[:, None] * [0, 1, -1, 1, 0, 1] + 1
    examples[:, 0], penalties[:3], lower[2] = 10, (0, 1, 10), 0.001

    def objective(variables):
        weights = variables[: 2 * USED].reshape(2, USED)
        return logsumexp(1000 * (penalties[:USED] * weights**2).sum(1) / 2) / 1000 + COST * variables[2 * USED :].sum()

    def margins(variables):
        scores = (examples[:, :USED] * variables[: 2 * USED].reshape(2, USED)[template]).sum(1)
        return sign * scores - 1 + variables[2 * USED :][group]

    bounds = [(bound, None) for bound in lower[:USED]] * 2 + [(0, None)] * GROUPS
    start = np.r_[np.full(2 * USED, 0.01), np.full(GROUPS, 2.0)]
    reference = minimize(
        objective,
        start,
        method="SLSQP",
        bounds=bounds,
        constraints={"type": "ineq", "fun": margins},
        options={"maxiter": 500},
    )
    assert reference.success

    def tensor(values):
        values = torch.as_tensor(values, device=ops.device)
        return values.float() if values.is_floating_point() else values

    terms = Terms(*map(tensor, (np.arange(VECTORS), template, sign, np.full(VECTORS, COST), group)))
    problem = Problem(tensor(examples), terms, tensor(penalties), tensor(lower), ops)
    solution = solve(problem, tensor(np.zeros((2, 32))), dpm.TrainSettings().using(solver="exact").solver)
    assert solution.objective == pytest.approx(reference.fun, rel=1e-3)
    assert (solution.weights[:, 2] >= 0.001).all()
    assert solve(problem, tensor(np.zeros((2, 32))), dpm.Solver()).objective == pytest.approx(reference.fun, rel=0.05)
