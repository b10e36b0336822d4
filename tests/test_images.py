"""Image files as cameras and editors save them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import dpm
from dpm.data.folders import find_images
from dpm.data.images import read_header, read_image
from helpers import photo, save_turned

PIXELS = photo(0, (40, 56))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright(tmp_path, orientation, suffix):
    path = tmp_path / f"a.{suffix}"
    stored = save_turned(PIXELS, path, orientation)
    assert np.abs(read_image(path).numpy() - PIXELS.astype(int)).mean() < 2
    assert read_header(path) == (stored.size, orientation)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "BMP", "TIFF", "WEBP"])
@pytest.mark.parametrize("name", ["a.JPG", "a.b.png"])
def test_the_content_decides_the_format(tmp_path, form, name):
    faithful = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}
    Image.fromarray(PIXELS).save(tmp_path / name, form, **faithful.get(form, {}))
    [path] = find_images(tmp_path)
    assert np.abs(read_image(path).numpy() - PIXELS.astype(int)).mean() < 1


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "png"), ("P", "png"), ("1", "png"), ("CMYK", "tiff"), ("LA", "png")]
)
def test_pixel_modes(tmp_path, mode, suffix):
    image = Image.fromarray(PIXELS).convert(mode)
    image.save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}"), image.convert("RGB"))


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_16_bits_are_scaled(tmp_path, suffix):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}"), PIXELS[..., :1].repeat(3, 2))


def test_what_lies_under_transparency_is_hidden(tmp_path):
    alpha = np.where(np.arange(56) < 20, 0, 255).astype(np.uint8) * np.ones((40, 1), np.uint8)
    Image.fromarray(np.dstack([PIXELS, alpha])).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), np.where(alpha[..., None], PIXELS, 255))


def test_unreadable_files_are_named(tmp_path):
    Image.fromarray(photo(0)).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:3000])
    (tmp_path / "empty.png").touch()
    header = b"IHDR" + struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)
    chunks = b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in (header, b"IDAT")
    )
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    for name, cause in {"cut.jpg": "truncated", "empty.png": "not an image", "huge.png": "exceeds limit"}.items():
        with pytest.raises(dpm.InputError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)


def test_clutter_is_ignored_and_links_do_not_loop(tmp_path):
    for name in ("a [1].jpg", "sub/a.jpg", "sub/._a.jpg", ".hidden/b.jpg", "__MACOSX/c.jpg", "Thumbs.db", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / "a [1].jpg", tmp_path / "sub/a.jpg"]
    assert find_images(tmp_path / "a [1].jpg") == find_images(tmp_path / "*.jpg") == [tmp_path / "a [1].jpg"]
