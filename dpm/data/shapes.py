"""What a COCO annotation may have beside its box: keypoints, and a segmentation."""

from typing import Any

import numpy as np

from dpm.data.dataset import Flags, Floats, Skeleton
from dpm.errors import InputError, require


def skeleton(category: dict[str, Any]) -> Skeleton:
    """Edges name their joints, or count them from 1; from 0 if they plainly do."""
    joints, name = tuple(map(str, category["keypoints"])), category["name"]
    require(len(set(joints)) == len(joints), f"two keypoints of {name} have one name")
    edges = category.get("skeleton") or []
    require(all(len(edge) == 2 for edge in edges), f"each edge of the skeleton of {name} needs two joints")
    ends = [str(end) for edge in edges for end in edge]
    first = 0 if "0" in ends and str(len(joints)) not in ends else 1
    index = {str(number + first): number for number in range(len(joints))}
    index = {joint: number for number, joint in enumerate(joints)} | index
    for end in ends:
        require(
            end in index, f"the skeleton of {name} names joint {end}, which is not among its {len(joints)} keypoints"
        )
    pairs = ((index[one], index[other]) for one, other in zip(ends[::2], ends[1::2]))
    return Skeleton(joints, tuple(pair for pair in pairs if pair[0] != pair[1]))


def keypoints(stated: Any, count: int) -> Floats:
    """(count, 3). An object that lists none has none labelled."""
    try:
        values = np.array(stated or [0] * 3 * count, np.float64).ravel()
    except (TypeError, ValueError):
        raise InputError("has keypoints that are not numbers") from None
    require(len(values) == 3 * count, f"has {len(values)} numbers in keypoints, and {count} joints need {3 * count}")
    points = values.reshape(count, 3)
    points[~(points[:, 2] > 0)] = 0
    require(np.isfinite(points).all(), "has keypoints that are not numbers")
    return points


def rasterised(segmentation: Any, height: int, width: int) -> Flags:
    """Polygons, or run lengths, compressed or not."""
    from pycocotools import mask

    try:
        if isinstance(segmentation, list):
            polygons = [np.clip(polygon, -1e5, 1e5).tolist() for polygon in segmentation if len(polygon) >= 6]
            encoded = mask.merge(mask.frPyObjects(polygons or [[0] * 6], height, width))
        elif isinstance(segmentation["counts"], list):
            require(sum(segmentation["counts"]) == height * width, "its runs do not fill the image")
            encoded = mask.frPyObjects(segmentation, height, width)
        else:
            encoded = segmentation
        require(list(encoded["size"]) == [height, width], f"it is for an image of {encoded['size']} pixels")
        return np.ascontiguousarray(mask.decode(encoded), bool)
    except Exception as error:  # pycocotools raises bare exceptions
        raise InputError(f"a segmentation cannot be read: {error}") from error
