"""Turning files, PIL images and arrays into upright RGB pixels."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from dpm.errors import InputError, report_problem, require
from dpm.files import StrPath
from dpm_kernels.threads import thread_count

ImageLike = StrPath | Image.Image | NDArray[Any] | Tensor
Item = TypeVar("Item")


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Decoded = TypeVar("Decoded", bound=_Sized)

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "GIF", "PPM")
BACKGROUND = "white"
"""What shows through transparent pixels."""
_UPRIGHT = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_STRIP_PIXELS = 1 << 21
_READ_AHEAD_BYTES = 64 << 20


def is_one_image(images: object) -> bool:
    """As opposed to a list of them, or an array or tensor with a leading batch dimension."""
    if isinstance(images, np.ndarray | Tensor):
        return images.ndim != 4
    return isinstance(images, str) or not isinstance(images, Iterable)


def to_pixels(image: ImageLike) -> Tensor:
    """(height, width, 3) pixels from 0 to 255: uint8, or float32 if the input has finer steps.

    Arrays are height x width x channels and tensors channels x height x width; either may be 2-D grey.
    """
    if isinstance(image, str | os.PathLike):
        return read_image(image)
    if isinstance(image, Image.Image):
        return _from_pil(image)
    if isinstance(image, np.ndarray):
        require(image.dtype.kind == "f" or image.dtype == np.uint8, _wrong_type(image.dtype))
        pixels = np.require(image, np.float32 if image.dtype.kind == "f" else np.uint8, ["C", "W"])
        return _from_tensor(torch.from_numpy(pixels), -1)
    require(isinstance(image, Tensor), f"expected a path, PIL image, array or tensor, not {type(image).__name__}")
    return _from_tensor(image.detach(), 0)


def read_image(path: StrPath) -> Tensor:
    with opened(path) as image:
        return _from_pil(image)


class Header(NamedTuple):
    size: tuple[int, int]
    """Width and height as stored."""
    orientation: int

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.size[::-1] if self.orientation >= 5 else self.size


def read_header(path: StrPath) -> Header:
    with opened(path) as image:
        orientation = _orientation(image)
        # Pillow turns a TIFF by itself, and reports its size that way.
        return Header(image.size[::-1] if image.format == "TIFF" and orientation >= 5 else image.size, orientation)


@contextmanager
def opened(path: StrPath) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except UnidentifiedImageError as error:
        raise InputError(f"{path}: not an image in a known format") from error
    except Exception as error:  # decoders fail in many ways on damaged files
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _orientation(image: Image.Image) -> int:
    stated = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(stated) if stated in range(1, 9) else 1


def turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(Image.Transpose[_UPRIGHT[orientation]]) if orientation in _UPRIGHT else image


def _from_pil(image: Image.Image) -> Tensor:
    image.load()  # which turns a TIFF, and clears its tag
    image = turned(image, _orientation(image))  # not exif_transpose, which fails on any other damaged tag
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to 255
        return to_pixels(np.asarray(image, np.float32) / 65535)
    if image.mode == "F":
        return to_pixels(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    pixels, rows = np.empty((image.height, image.width, 3), np.uint8), max(_STRIP_PIXELS // image.width, 1)
    for top in range(0, image.height, rows):  # in strips, because Pillow's export makes two more copies
        pixels[top : top + rows] = np.asarray(image.crop((0, top, image.width, min(top + rows, image.height))))
    return torch.from_numpy(pixels)


def _wrong_type(dtype: object) -> str:
    return f"the range of {dtype} pixels is ambiguous; pass uint8, or floats from 0 to 1"


def _from_tensor(image: Tensor, channel_axis: int) -> Tensor:
    layout = "(height, width, channels) for an array" if channel_axis else "(channels, height, width) for a tensor"
    shaped = image.ndim == 2 or (image.ndim == 3 and image.shape[channel_axis] in (1, 3, 4))
    require(shaped and image.numel(), f"expected {layout}, with 1, 3 or 4 channels, not {tuple(image.shape)}")
    image = image[..., None] if image.ndim == 2 else image.movedim(channel_axis, -1)
    if image.dtype != torch.uint8:
        require(image.is_floating_point(), _wrong_type(image.dtype))
        low, high = torch.stack(image.aminmax()).tolist()
        require(low >= -1e-3 and high <= 1 + 1e-3, f"float pixels must lie in 0..1, not {low:g}..{high:g}")
        # Rounding to 1/256 of a grey level gives 8-bit values back exactly, and with them HOG's ties.
        image = (image.float() * (255 * 256)).round() / 256
    if image.shape[-1] == 4:
        opacity = image[..., 3:] / 255
        image = (image[..., :3] * opacity + 255 * (1 - opacity)).round()
    return image.expand(-1, -1, 3)


def read_ahead(items: Iterable[Item], read: Callable[[Item], Decoded]) -> Iterator[tuple[Item, Decoded | InputError]]:
    """Each item with its pixels or its error, in order, while threads decode the next few."""

    def attempt(item: Item) -> Decoded | InputError:
        try:
            return read(item)
        except InputError as error:
            return error

    remaining, depth = iter(items), 1
    pending: deque[tuple[Item, Future[Decoded | InputError]]] = deque()
    pool = ThreadPoolExecutor(thread_count(), thread_name_prefix="dpm-decode")
    try:
        while True:
            pending.extend(
                (item, pool.submit(attempt, item)) for item in islice(remaining, max(depth - len(pending), 0))
            )
            if not pending:
                return
            item, future = pending.popleft()
            result = future.result()
            if not isinstance(result, InputError):
                depth = min(max(_READ_AHEAD_BYTES // result.nbytes, 1), 2 * depth, 128)
            yield item, result
    finally:
        pool.shutdown(cancel_futures=True)


def readable(
    items: Iterable[Item], read: Callable[[Item], Decoded], report: Callable[[str], object] = report_problem
) -> Iterator[tuple[Item, Decoded]]:
    """The items that can be read. Each of the others is reported."""
    for item, result in read_ahead(items, read):
        if isinstance(result, InputError):
            report(str(result))
        else:
            yield item, result


def read_all(images: Iterable[ImageLike]) -> Iterator[Tensor]:
    """The pixels of each image. The first that cannot be read raises InputError."""
    for _, pixels in read_ahead(images, to_pixels):
        if isinstance(pixels, InputError):
            raise pixels
        yield pixels
