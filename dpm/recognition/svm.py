"""One SVM for each class against the rest, on a kernel matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dpm_kernels import select
from dpm_kernels.tables import Ints

_INNER_FOLDS = 3


def assign_folds(labels: Ints, images: Ints, count: int, seed: int) -> Ints:
    """A fold for each example. An image's examples stay together, and each class is dealt out evenly."""
    _, first, owner = np.unique(images, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(first)), labels[first]))
    folds: Ints = (np.argsort(order) % count)[owner]
    return folds


@dataclass(frozen=True, eq=False)
class KernelSvm:
    coefficients: Tensor
    """(examples, classes)"""
    intercepts: Tensor

    @classmethod
    def fit(cls, kernel: Tensor, labels: Ints, images: Ints, classes: int, C: Sequence[float]) -> "KernelSvm":
        """Several values of `C` are compared by cross-validation on these examples alone."""
        matrix = kernel.double().cpu().numpy()
        folds = assign_folds(labels, images, _INNER_FOLDS, 0)

        def hits(value: float) -> int:
            total = 0
            for held in (folds == fold for fold in range(_INNER_FOLDS)):
                weights, intercepts = _solve(matrix[np.ix_(~held, ~held)], labels[~held], classes, value)
                total += ((matrix[np.ix_(held, ~held)] @ weights + intercepts).argmax(1) == labels[held]).sum()
            return total

        solution = _solve(matrix, labels, classes, max(C, key=hits) if len(C) > 1 else C[0])
        return cls(*(torch.from_numpy(each).float().to(kernel.device) for each in solution))

    def scores(self, kernel: Tensor) -> Tensor:
        """(N, classes) margins, from the (N, examples) kernel."""
        return kernel @ self.coefficients + self.intercepts


def _solve(kernel: np.ndarray, labels: Ints, classes: int, C: float) -> tuple[np.ndarray, np.ndarray]:
    from sklearn import config_context
    from sklearn.svm import SVC

    weights, intercepts = np.zeros((len(labels), classes)), np.zeros(classes)

    def solve(label: int) -> None:
        own = labels == label
        if own.all() or not own.any():
            intercepts[label] = 1 if own.any() else -1e3
            return
        with config_context(assume_finite=True, skip_parameter_validation=True):
            svm = SVC(C=C, kernel="precomputed", random_state=0).fit(kernel, own)
        weights[svm.support_, label], intercepts[label] = svm.dual_coef_[0], svm.intercept_[0]

    select("cpu").in_parallel(lambda some: list(map(solve, some)), range(classes))
    return weights, intercepts
