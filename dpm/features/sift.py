"""SIFT descriptors of sampled regions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from dpm.data.images import ImageLike, to_pixels
from dpm.errors import require
from dpm.features.samplers import SAMPLERS, grid
from dpm.features.scale_space import CAMERA_BLUR, ScaleSpace, blur, frame_sizes, grey
from dpm.features.settings import Sampling
from dpm.runtime import Runtime
from dpm_kernels import Ops
from dpm_kernels.definitions.sift import BINS, support
from dpm_kernels.tables import concatenate, take, upload

LENGTH = 128
_BIN = 5  # pixels, in a patch cut from a frame
_BLUR = 1 / 6  # of a bin's side


class Described(NamedTuple):
    image: Tensor
    """Which of a batch."""
    frames: Tensor
    descriptors: Tensor


def describe(images: Sequence[Tensor], sampling: Sampling, ops: Ops) -> Described:
    """Sample regions in grey images and describe them. Flat regions are left out."""
    pieces = list(_on_grids(images, sampling, ops)) if "dense" in sampling.samplers else []
    others = [SAMPLERS[name] for name in dict.fromkeys(sampling.samplers) if name != "dense"]
    for index, image in enumerate(images if others else ()):
        space = ScaleSpace(image, ops)
        frames = torch.cat([sampler(space, sampling) for sampler in others])
        owner = torch.full((len(frames),), index, device=ops.device)
        pieces.append(Described(owner, frames, _on_frames(space, frames, sampling.root_sift)))
    if not pieces:
        return Described(images[0].new_zeros(0).long(), images[0].new_zeros(0, 2, 3), images[0].new_zeros(0, LENGTH))
    found = concatenate(pieces) if len(pieces) > 1 else pieces[0]
    kept = ((found.descriptors.amax(1) > 0) & (found.image >= 0)).nonzero()[:, 0]
    return found if len(kept) == len(found.image) else take(found, kept)


def _on_grids(images: Sequence[Tensor], sampling: Sampling, ops: Ops) -> Iterator[Described]:
    """Images grow to one size by repeating their edges, which changes no patch. Patches beyond one get image -1."""
    sizes = np.array([image.shape for image in images])
    (height, width), margin = sizes.max(0).tolist(), max(sampling.patch_sizes) // BINS // 2 + 1
    spare = (sizes.max(0) - sizes + margin).tolist()
    grown = [F.pad(each[None], (margin, x, margin, y), "replicate") for each, (y, x) in zip(images, spare)]
    canvas = torch.cat(grown) if len(grown) > 1 else grown[0]
    for side in (side for side in sampling.patch_sizes if side <= min(height, width)):
        bin_size = side // BINS
        start, more = margin - (bin_size + 1) // 2, math.sqrt(max((_BLUR * bin_size) ** 2 - CAMERA_BLUR**2, 0))
        planes = canvas[:, start : start + height + bin_size + 1, start : start + width + bin_size + 1]
        planes = blur(planes, [more] * len(images), ops) if more else planes
        descriptors = ops.dense_sift(planes, bin_size, sampling.stride, sampling.root_sift)
        last = (sizes - side) // sampling.stride
        rows, columns = (np.arange(descriptors.shape[1 + axis]) <= last[:, axis, None] for axis in (0, 1))
        owner = np.where(rows[:, :, None] & columns[:, None], np.arange(len(images))[:, None, None], -1)
        frames = grid(height, width, side, sampling.stride, ops.device).repeat(len(images), 1, 1)
        yield Described(upload(owner.ravel(), ops.device), frames, descriptors.view(-1, LENGTH))


def _on_frames(space: ScaleSpace, frames: Tensor, root: bool) -> Tensor:
    if not len(frames):
        return frames.new_zeros(0, LENGTH)
    patches = space.patches(frames, (BINS + 1) / BINS, support(_BIN), frame_sizes(frames) * (2 / BINS * _BLUR))
    return space.ops.dense_sift(patches, _BIN, _BIN, root).view(-1, LENGTH)


def _prepared(image: ImageLike, options: dict[str, Any]) -> tuple[ScaleSpace, Sampling]:
    ops = Runtime(**{field.name: options.pop(field.name) for field in fields(Runtime) if field.name in options}).ops()
    return ScaleSpace(grey(to_pixels(image), ops.device), ops), Sampling(**options)


def sample_regions(image: ImageLike, **options: Any) -> Tensor:
    """(N, 2, 3) frames, which take the unit disc to ellipses in pixels. `options` are `Sampling`'s, and `device`."""
    space, sampling = _prepared(image, options)
    with space.ops.sharing_cores():
        return torch.cat([SAMPLERS[name](space, sampling) for name in dict.fromkeys(sampling.samplers)])


def sift(image: ImageLike, frames: Tensor | ArrayLike, root_sift: bool = False, **runtime: Any) -> Tensor:
    """(N, 128) unit descriptors of the squares around (N, 2, 3) frames; zeros where the image is flat."""
    space, _ = _prepared(image, runtime)
    frames = torch.as_tensor(frames, device=space.ops.device).float()
    require(frames.shape[1:] == (2, 3) and frames.isfinite().all(), "frames must be (N, 2, 3) and finite")
    return _on_frames(space, frames, root_sift)


def describe_regions(image: ImageLike, **options: Any) -> tuple[Tensor, Tensor]:
    """The frames and descriptors of all sampled regions that are not flat. Dense patches share their work."""
    space, sampling = _prepared(image, options)
    with space.ops.sharing_cores():
        return describe([space.image], sampling, space.ops)[1:]
