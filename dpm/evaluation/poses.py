"""Scoring poses: strict PCP, PCK, and COCO's keypoint AP."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
import torch

from dpm.data.dataset import Dataset, Floats, Sample, Skeleton
from dpm.errors import listing, require
from dpm.evaluation.coco import coco_keypoint_precision
from dpm.evaluation.precision import Guesses, Truth, pairs, truth_of
from dpm.evaluation.settings import Scoring
from dpm_kernels import iou

MIN_OVERLAP = 0.3


@dataclass(frozen=True, eq=False)
class PoseEvaluation:
    pcp: float
    pck: float
    keypoint_ap: float
    """Each of the three is a mean over the classes."""
    limbs: dict[str, dict[str, float]] = field(repr=False)
    """Each class's PCP by limb..."""
    joints: dict[str, dict[str, float]] = field(repr=False)
    """...and its PCK by joint."""
    objects: dict[str, int] = field(repr=False)
    dataset: Dataset = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        means = {"pcp": self.pcp, "pck": self.pck, "keypoint_ap": self.keypoint_ap}
        counts = {"split": self.dataset.split, "images": len(self.dataset), "objects": self.objects}
        return {**means, "pcp_by_limb": self.limbs, "pck_by_joint": self.joints, **counts}

    def table(self) -> list[Sequence[object]]:
        rows = [
            (f"{name}: {item}" if len(self.objects) > 1 else item, measure, value)
            for measure, by_class in (("PCP", self.limbs), ("PCK", self.joints))
            for name, own in by_class.items()
            for item, value in own.items()
        ]
        rows += [("all", "PCP", self.pcp), ("all", "PCK", self.pck), ("all", "keypoint AP", self.keypoint_ap)]
        return [("", "measure", "%"), *((item, measure, f"{100 * value:.1f}") for item, measure, value in rows)]


def keypoints_of(samples: Sequence[Sample], name: str, joints: int) -> Floats:
    """(objects, joints, 3) in the order of the class's `Truth`."""
    own = [points for each in samples for label, points in zip(each.labels, each.keypoints) if label == name]
    require(all(each is None or np.shape(each) == (joints, 3) for each in own), f"each {name} needs {joints} keypoints")
    return np.array([np.zeros((joints, 3)) if each is None else each for each in own], np.float64).reshape(
        -1, joints, 3
    )


def check_scoring(scoring: Scoring, skeleton: Skeleton) -> None:
    for limb in [*(scoring.limbs or ()), *filter(None, [scoring.reference])]:
        _ends(limb, skeleton.joints)
    count = len(skeleton.joints)
    require(len(scoring.sigmas or [0]) in (1, count), f"sigmas needs one value, or one for each of {count} joints")


def score_poses(tables: Mapping[str, Floats], dataset: Dataset, scoring: Scoring) -> PoseEvaluation:
    """`tables` has each class's rows of image, score, box and joints. What is not labelled is not scored."""
    limbs, joints, objects, means = {}, {}, {}, []
    for name, truth in truth_of(dataset.samples, list(tables)).items():
        skeleton, table = dataset.skeletons[name], tables[name]
        labelled = keypoints_of(dataset.samples, name, len(skeleton.joints))
        known = (labelled[..., 2] > 0) & ~truth.ignored[:, None]
        require(known.any(), f"no {name} has a labelled joint")
        true, errors = labelled[..., :2], _chosen(table, truth) - labelled[..., :2]

        def measure(limb: Floats, true: Floats = true, known: Any = known) -> tuple[Floats, Any]:
            """Its length in each object, and whether it is labelled there."""
            return np.linalg.norm((limb[0] - limb[1]) @ true, axis=-1), known[:, limb.any(0)].all(1)

        right_limbs = {}
        for label, limb in _limbs(skeleton, scoring).items():
            length, counts = measure(limb)
            right_limbs[label] = (np.linalg.norm(limb @ errors, axis=-1) <= length[:, None] / 2).all(1)[counts]
        length, counts = (truth.box[:, 2:] - truth.box[:, :2]).max(1), known.any(1)
        length, counts = measure(_ends(scoring.reference, skeleton.joints)) if scoring.reference else (length, counts)
        near = np.linalg.norm(errors, axis=-1) <= scoring.tolerance * length[:, None]
        right_joints = {joint: near[known[:, index] & counts, index] for index, joint in enumerate(skeleton.joints)}

        limbs[name], joints[name] = (
            {item: float(hits.mean()) for item, hits in own.items() if len(hits)} for own in (right_limbs, right_joints)
        )
        require(limbs[name] and joints[name], f"no {name} has both ends of a limb, and of any reference, labelled")
        objects[name] = int(known.any(1).sum())
        ap = coco_keypoint_precision(table, dataset.samples, name, labelled, skeleton.joints, scoring.sigmas)
        means.append([*(np.concatenate(list(own.values())).mean() for own in (right_limbs, right_joints)), ap])
    pcp, pck, ap = map(fmean, zip(*means))
    return PoseEvaluation(pcp, pck, ap, limbs, joints, objects, dataset)


def _chosen(table: Floats, truth: Truth) -> Floats:
    """(objects, joints, 2) of the best-scoring detection that overlaps each object; NaN if there is none."""
    guesses = Guesses.of(table)
    guess, box = pairs(guesses.image, truth)
    close = iou(torch.from_numpy(guesses.box[guess]), torch.from_numpy(truth.box[box])).numpy() >= MIN_OVERLAP
    order = np.flatnonzero(close)[np.argsort(-guesses.score[guess[close]], kind="stable")]
    found, first = np.unique(box[order], return_index=True)
    chosen = np.full((len(truth.box), table.shape[1] - 6), np.nan)
    chosen[found] = table[guess[order[first]], 6:]
    return chosen.reshape(len(chosen), -1, 2)


def _limbs(skeleton: Skeleton, scoring: Scoring) -> dict[str, Floats]:
    if scoring.limbs:
        return {limb: _ends(limb, skeleton.joints) for limb in scoring.limbs}
    names = skeleton.joints
    return {f"{names[one]}:{names[other]}": np.eye(len(names))[[one, other]] for one, other in skeleton.edges}


def _ends(limb: str, joints: Sequence[str]) -> Floats:
    """(2, joints) each end as a blend of joints."""
    ends = [[name.strip() for name in end.split("+")] for end in limb.split(":")]
    require(len(ends) == 2, f"{limb!r} must be two ends with a colon between, such as {':'.join(joints[:2])}")
    unknown = [name for end in ends for name in end if name not in joints]
    require(not unknown, f"{limb!r} names {listing(unknown)}, and the joints are {listing(joints, 30)}")
    return np.array([[end.count(joint) / len(end) for joint in joints] for end in ends])
