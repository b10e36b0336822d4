"""The numerical ops of torchdpm: tensors in, tensors out. `select` gives those that suit a device."""

from dpm_kernels.backend import Ops, select
from dpm_kernels.bank import BLOCK, RADIUS, Bank, Layer, Regions
from dpm_kernels.definitions.boxes import area, intersection, iou
from dpm_kernels.definitions.hog import hog, mirror, resize
from dpm_kernels.pyramid import CHANNELS, Levels, Pyramid, Rasters

__all__ = [
    "BLOCK",
    "CHANNELS",
    "RADIUS",
    "Bank",
    "Layer",
    "Levels",
    "Ops",
    "Pyramid",
    "Rasters",
    "Regions",
    "area",
    "hog",
    "intersection",
    "iou",
    "mirror",
    "resize",
    "select",
]
