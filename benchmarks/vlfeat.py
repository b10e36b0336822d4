"""Calling VLFeat's shared library, as Debian's libvlfeat-dev installs it."""

import ctypes
from ctypes import c_float, c_int, c_size_t, c_void_p
from ctypes.util import find_library
from functools import cache
from typing import Any

import numpy as np

_HARRIS_LAPLACE = 4
_FLAT_WINDOW = 13  # its place among the filter's leading integers; the setter is inline
_MAGNIFICATION = 6  # as in this project's frames


def available() -> bool:
    return bool(find_library("vl"))


@cache
def _library() -> Any:
    library = ctypes.CDLL(find_library("vl"))
    for name in ("vl_dsift_new_basic", "vl_covdet_new", "vl_covdet_get_features"):
        getattr(library, name).restype = c_void_p
    return library


def dense_sift(image: np.ndarray, side: int, stride: int) -> None:
    """In its fast mode, of a float32 image."""
    own = c_void_p(_library().vl_dsift_new_basic(image.shape[1], len(image), stride, side // 4))
    ctypes.cast(own, ctypes.POINTER(c_int))[_FLAT_WINDOW] = 1
    _library().vl_dsift_process(own, c_void_p(image.ctypes.data))
    _library().vl_dsift_delete(own)


def harris_affine(image: np.ndarray) -> np.ndarray:
    """(N, 2, 3) frames of a float32 image from 0 to 1. Like this project, it does not double the image first."""
    library = _library()
    own = c_void_p(library.vl_covdet_new(_HARRIS_LAPLACE))
    library.vl_covdet_set_first_octave(own, c_size_t(0))
    library.vl_covdet_put_image(own, c_void_p(image.ctypes.data), c_size_t(image.shape[1]), c_size_t(len(image)))
    library.vl_covdet_detect(own)
    library.vl_covdet_extract_affine_shape(own)
    count, rows = library.vl_covdet_get_num_features(own), np.zeros((0, 10))
    if count:
        rows = np.array((c_float * 10 * count).from_address(library.vl_covdet_get_features(own)))
    library.vl_covdet_delete(own)
    return np.dstack([rows[:, 2:6].reshape(-1, 2, 2) * _MAGNIFICATION, rows[:, :2] + 0.5])
